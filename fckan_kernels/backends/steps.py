"""A network as a flat list of steps over numbered values and tensors. It holds structure, never values.

Value 0 is the input, step `k` makes value `k + 1`, and the last value is the output. Each is `[rows, width]`.
Each tensor belongs to one step, so a weight that two terms share is passed twice.

| Kind        | Tensors                          | Setting           | Result                                |
| ----------- | -------------------------------- | ----------------- | ------------------------------------- |
| norm        | weight, bias                     | epsilon           | `layer_norm`                          |
| batch_norm  | weight, bias, mean, variance     | epsilon, momentum | `batch_norm`; see below               |
| affine      | scale, shift                     |                   | `x · scale + shift`                   |
| contraction | weight, base_weight, bias, grid  | a `Basis`         | as the operator                       |
| edge_sum    | weight, scale, translation, bias | a `Wavelet`       | as the operator                       |
| linear      | weight (`[in, out]`), bias       |                   | `x @ weight + bias`                   |
| fixed       | numbers, frame, ends             | a `FixedWiring`   | the sums of elementary functions      |
| silu        |                                  |                   | `silu(x)`                             |
| products    |                                  |                   | the last values multiplied in pairs   |
| module      | its further arguments            | a `ModuleCall`    | what it returns; no kernel runs it    |
| activation  | weight, grid                     | a `BSpline`       | `second input + spline(first input)`  |
| add         | bias                             |                   | the sum of its inputs and the bias    |
| combine     | coefficients, bias               | a combiner's name | as the operator                       |
| concat      |                                  |                   | its inputs side by side               |

The last four take several inputs of one width. A `batch_norm` with a momentum uses the batch's statistics and
moves `mean` and `variance` towards them. With a momentum of `None` it uses `mean` and `variance`.
"""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..functions import GridBasis
from ..functions.combiners import COMBINERS
from ..functions.elementary import elementary
from ..functions.lookup import from_token

Shape = tuple[int, ...]

LAYERS = ("contraction", "edge_sum", "linear")
"""The kinds of step that have a weight for each edge."""
CONSTANTS = {"contraction": (3,), "batch_norm": (2, 3), "fixed": (1, 2), "activation": (1,)}
"""Which of a step's tensors no kernel differentiates."""
# The backward passes of these kinds do not read their inputs.
_LINEAR_IN_INPUTS = ("add", "concat")


class Step(NamedTuple):
    kind: str
    inputs: tuple[int, ...]
    tensors: tuple[int | None, ...]
    """`None` for one that is left out."""
    width: int
    setting: Any = None

    def pick(self, tensors: Sequence[Any]) -> list[Any]:
        """This step's entries of a list that has one for each of the plan's tensors."""
        return [None if k is None else tensors[k] for k in self.tensors]


class Assembly(NamedTuple):
    """How one of a plan's tensors is made from the *pieces* that the caller passes in their place.

    A `"product"` is a weight times any number of `[in, out]` factors, such as a mask. A `"stack"` has one
    piece for each row. For a small network the kernels do this in less time than one PyTorch call takes.
    """

    how: str
    pieces: tuple[int, ...]


class FixedWiring:
    """`edges` has each fixed edge's `(function, source, target)`.

    `runs` has `(function, count)` for each run of consecutive edges with the same function.
    """

    def __init__(self, edges: Iterable[Sequence[Any]]) -> None:
        self.edges = [(elementary(name), source, target) for name, source, target in edges]
        runs = itertools.groupby(function for function, _, _ in self.edges)
        self.runs = [(function, len(list(run))) for function, run in runs]
        self._token = json.dumps([(function.name, *ends) for function, *ends in self.edges])


class ModuleCall(NamedTuple):
    """A module that has to be called, because it is hooked, wrapped or not one of ours."""

    module: Any
    takes_dtype: bool


def _tensor_shapes(step: Step, inputs: int) -> list[Shape]:
    edges, outputs, setting = (inputs, step.width), (step.width,), step.setting
    match step.kind:
        case "contraction":
            columns = setting.grid_columns if isinstance(setting, GridBasis) else 0
            return [(inputs, setting.coefficients, step.width), edges, outputs, (inputs, columns)]
        case "edge_sum":
            return [edges, edges, edges, outputs]
        case "linear":
            return [edges, outputs]
        case "fixed":
            return [(len(setting.edges), columns) for columns in (4, 2, 2)]
        case "activation":
            return [(step.width, setting.coefficients), (step.width, setting.grid_columns)]
        case "combine":
            return [(COMBINERS[setting].coefficients, step.width), outputs]
    return [outputs] * len(step.tensors)


class Plan:
    """The steps, and what follows from them. `torch.compile` traces the constructor, so that does little.

    Attributes:
        assembly: One entry for each tensor, or none at all if the caller passes the tensors themselves.
        widths: Of each value.
        prepared: What backends have worked out from this plan, under keys of their own.
    """

    def __init__(self, in_features: int, steps: Sequence[Step], assembly: Sequence[Assembly] = ()) -> None:
        self.steps, self.assembly = tuple(steps), tuple(assembly)
        self.widths = (in_features, *[step.width for step in steps])
        self.in_features, self.out_features = in_features, self.widths[-1]
        self.prepared: dict[Any, Any] = {}

    @functools.cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The shape of each tensor."""
        shapes = {
            k: shape
            for step in self.steps
            for k, shape in zip(step.tensors, _tensor_shapes(step, self.widths[step.inputs[0]]), strict=True)
            if k is not None
        }
        return tuple(shapes[k] for k in range(len(shapes)))

    @functools.cached_property
    def constants(self) -> tuple[int, ...]:
        """The tensors that no kernel differentiates."""
        found = (step.tensors[n] for step in self.steps for n in CONSTANTS.get(step.kind, ()))
        return tuple(k for k in found if k is not None)

    @functools.cached_property
    def statistics(self) -> tuple[Any, ...]:
        """The tensors that a forward pass writes to."""
        training = (step for step in self.steps if step.kind == "batch_norm" and step.setting[1] is not None)
        return tuple(k for step in training for k in step.tensors[2:])

    @functools.cached_property
    def saved(self) -> dict[int, int]:
        """For each hidden value that a backward pass reads, its first column among the saved values."""
        read = {k for step in self.steps if step.kind not in _LINEAR_IN_INPUTS for k in step.inputs}
        values = sorted(read - {0})
        return dict(zip(values, itertools.accumulate([0, *(self.widths[k] for k in values)]), strict=False))

    @functools.cached_property
    def saved_width(self) -> int:
        """A forward pass keeps `rows · saved_width` numbers for the backward pass."""
        return sum(self.widths[k] for k in self.saved)

    @functools.cached_property
    def token(self) -> str:
        """The plan as a registered operator's argument."""
        steps = [(*step[:4], setting_token(step.setting)) for step in self.steps]
        return encode(self.in_features, steps, self.assembly)

    @functools.cached_property
    def assembled(self) -> "Plan":
        """The same steps, for a caller that passes the tensors themselves."""
        return decode(Plan(self.in_features, self.steps).token) if self.assembly else self

    @functools.cached_property
    def _ranks(self) -> list[int]:
        return [len(shape) for shape in self.shapes]

    def ranks(self, operands: Sequence[Any]) -> list[int]:
        """How many axes each of `operands` has without a group axis. They end with the plan's tensors."""
        return [2] * (len(operands) - len(self._ranks)) + self._ranks

    def groups(self, operands: Sequence[Any]) -> int | None:
        """The size of the group axis, if any of `operands` has one. They are as in `ranks`."""
        for operand, rank in zip(operands, self.ranks(operands), strict=True):
            if operand is not None and operand.dim() > rank:
                return operand.shape[0]
        return None

    def __repr__(self) -> str:
        return "\n".join(f"{k}: {step}" for k, step in enumerate(self.steps, 1))


def setting_token(setting: Any) -> Any:
    """A step's setting in a form that JSON can hold."""
    if setting is None or isinstance(setting, (str, float, int, tuple)):
        return setting
    return getattr(setting, "_token", None) or setting.token()


def encode(in_features: int, steps: Sequence[Sequence[Any]], assembly: Sequence[Any] = ()) -> str:
    """The token of a plan, from steps whose settings have been through `setting_token`."""
    return json.dumps([in_features, steps, assembly], separators=(",", ":"))


def _setting(kind: str, token: Any) -> Any:
    if kind in ("contraction", "edge_sum", "activation"):
        return from_token(token)
    if kind == "fixed":
        return FixedWiring(json.loads(token))
    return tuple(token) if isinstance(token, list) else token


@functools.lru_cache(maxsize=256)
def decode(token: str) -> Plan:
    """The inverse of `encode`. Networks of one structure thus share a plan, and what is prepared for it."""
    in_features, steps, assembly = json.loads(token)
    steps = [
        Step(kind, tuple(inputs), tuple(tensors), width, _setting(kind, setting))
        for kind, inputs, tensors, width, setting in steps
    ]
    plan = Plan(in_features, steps, [Assembly(how, tuple(pieces)) for how, pieces in assembly])
    plan.token = token  # compiled autograd reads it, and cannot trace a cached property's first call
    return plan

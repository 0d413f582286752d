"""A network as a flat list of steps over numbered values and tensors. It holds structure, never values.

Value 0 is the input, step `k` makes value `k + 1`, and the last value is the output. Each is `[rows, width]`.
Each tensor belongs to one step, so a weight that two terms share is passed twice.

| Kind        | Tensors                          | Setting           | Result                                |
| ----------- | -------------------------------- | ----------------- | ------------------------------------- |
| norm        | weight, bias                     | epsilon           | `layer_norm`                          |
| affine      | scale, shift                     |                   | `x · scale + shift`                   |
| contraction | weight, base_weight, bias, grid  | a `Basis`         | as the operator                       |
| edge_sum    | weight, scale, translation, bias | a `Wavelet`       | as the operator                       |
| linear      | weight (`[in, out]`), bias       |                   | `x @ weight + bias`                   |
| silu        |                                  |                   | `silu(x)`                             |
| products    |                                  |                   | the last values multiplied in pairs   |
| module      |                                  | a module          | what it returns; no kernel runs it    |
| add         | bias                             |                   | the sum of its inputs and the bias    |
| combine     | coefficients, bias               | a combiner's name | as the operator                       |
| concat      |                                  |                   | its inputs side by side               |

The last three take several inputs of one width.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..functions import Basis, Function, GridBasis
from ..functions.combiners import COMBINERS
from ..functions.lookup import from_token

Shape = tuple[int, ...]

# Their backward passes do not read their inputs.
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


def _tensor_shapes(step: Step, inputs: int) -> list[Shape]:
    edges, outputs, setting = (inputs, step.width), (step.width,), step.setting
    if isinstance(setting, Basis):
        columns = setting.grid_columns if isinstance(setting, GridBasis) else 0
        return [(inputs, setting.coefficients, step.width), edges, outputs, (inputs, columns)]
    if step.kind == "combine":
        return [(COMBINERS[setting].coefficients, step.width), outputs]
    shapes: dict[str, list[Shape]] = {"edge_sum": [edges, edges, edges, outputs], "linear": [edges, outputs]}
    return shapes.get(step.kind, [outputs] * len(step.tensors))


class Plan:
    """The steps, and what follows from them.

    Attributes:
        widths: Of each value.
        shapes: Of each tensor.
        grids: The tensors that no kernel differentiates.
        saved: For each hidden value that a backward pass reads, the sum of the widths of those before it.
        saved_width: The sum of all their widths. A forward pass keeps `rows · saved_width` numbers.
        prepared: What backends have worked out from this plan, under keys of their own.
    """

    def __init__(self, in_features: int, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)
        self.widths = (in_features, *(step.width for step in steps))
        self.in_features, self.out_features = in_features, self.widths[-1]
        shapes = {
            k: shape
            for step in steps
            for k, shape in zip(step.tensors, _tensor_shapes(step, self.widths[step.inputs[0]]), strict=True)
            if k is not None
        }
        self.shapes = tuple(shapes[k] for k in range(len(shapes)))
        self._ranks = [len(shape) for shape in self.shapes]
        grids = (step.tensors[3] for step in steps if step.kind == "contraction")
        self.grids = tuple(k for k in grids if k is not None)
        self.saved: dict[int, int] = {}
        self.saved_width = 0
        read = {k for step in steps if step.kind not in _LINEAR_IN_INPUTS for k in step.inputs}
        for value in sorted(read - {0}):
            self.saved[value] = self.saved_width
            self.saved_width += self.widths[value]
        self.prepared: dict[Any, Any] = {}

    def ranks(self, operands: Sequence[Any]) -> list[int]:
        """The axes of each of `operands` without a group axis. They are some rows, and then the tensors."""
        return [2] * (len(operands) - len(self._ranks)) + self._ranks

    def groups(self, operands: Sequence[Any]) -> int | None:
        """The size of the group axis, if any of such `operands` has one."""
        for operand, rank in zip(operands, self.ranks(operands), strict=True):
            if operand is not None and operand.dim() > rank:
                return operand.shape[0]
        return None

    @functools.cached_property
    def token(self) -> str:
        return encode(self.in_features, self.steps)

    def __repr__(self) -> str:
        return "\n".join(f"{k}: {step}" for k, step in enumerate(self.steps, 1))


def encode(in_features: int, steps: Sequence[Sequence[Any]]) -> str:
    """A plan of built-in functions as an operator's argument. A function may already be its token."""
    return json.dumps([in_features, steps], default=Function.token, separators=(",", ":"))


@functools.lru_cache(maxsize=256)
def decode(token: str) -> Plan:
    """The inverse of `encode`. Networks of one structure thus share a plan, and what is prepared for it."""
    in_features, steps = json.loads(token)
    return Plan(
        in_features,
        [
            Step(
                kind,
                tuple(inputs),
                tuple(tensors),
                width,
                from_token(setting) if kind in ("contraction", "edge_sum") else setting,
            )
            for kind, inputs, tensors, width, setting in steps
        ],
    )

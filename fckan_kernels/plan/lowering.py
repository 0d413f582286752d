"""Collecting the steps that modules contribute, and where their tensors come from.

`torch.compile` traces this code. It cannot trace a generator as an argument, hence the lists in `any([...])`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.compiler import is_compiling, is_dynamo_compiling

from .._torch import constant_when_compiled, guarded, runs_only
from ..backends.steps import CONSTANTS, Assembly, ModuleCall, Plan, Step, decode, encode, setting_token
from ..functions import Function
from ..ops import backend_name, transformed


class Source:
    """One piece of a plan. At each call it is `owner[name]`, or a recipe makes it and `owner` is `None`.

    `module` is set for a buffer. `place` is the piece's index, once a step reads it.
    """

    def __init__(self, owner: dict[str, Any] | None = None, name: str = "", module: Any = None) -> None:
        self.owner, self.name, self.module = owner, name, module
        self.place: int | None = None


class Assembled(NamedTuple):
    """An `Assembly` that names its pieces by their sources, since they have no places yet."""

    how: str
    sources: list[Source]


def times(weight: Source | None, *factors: Source | None) -> Assembled | None:
    """`weight` times the `[in, out]` factors that are not `None`."""
    return None if weight is None else Assembled("product", [weight, *[f for f in factors if f is not None]])


def stacked(rows: list[Any]) -> Assembled:
    return Assembled("stack", rows)


class Recipe(NamedTuple):
    """At each call, `function(module)` gives a list with a tensor for each of `sources`."""

    function: Callable[[Any], list[Any]]
    module: nn.Module
    sources: list[Source]


def saves_copies(device_type: str) -> bool:
    """Whether a forward pass on such a device hands autograd copies of the buffers.

    An edit of an edge or a knot writes to a buffer, and DDP rewrites all of them before each forward pass.
    With copies, a later backward pass still gets the gradients of its own forward pass. On Triton each copy
    costs a launch, so outside DDP autograd gets the buffer itself, and raises if it was written to.
    """
    return backend_name(device_type) != "triton" or (
        distributed.is_available() and distributed.is_initialized()
    )


def held(buffer: Tensor) -> Tensor:
    """What a forward pass should read of `buffer`: a copy if `saves_copies` says so, or else itself."""
    if is_compiling() or not torch.is_grad_enabled() or buffer.requires_grad or transformed():
        return buffer
    return buffer.clone() if saves_copies("cpu" if buffer.is_cpu else buffer.device.type) else buffer


def computed_parameter(name: str, module: nn.Module) -> Any:
    """A parameter that pruning, a parametrization, FSDP1 or `DataParallel` has turned into an attribute.

    A pruned one is computed here, because PyTorch only brings it up to date when its module is called.
    """
    if f"{name}_mask" not in module._buffers:
        return getattr(module, name)
    original = getattr(module, f"{name}_orig")
    return original * getattr(module, f"{name}_mask").to(original.dtype)


def _attribute(name: str, module: nn.Module) -> list[Any]:
    return [computed_parameter(name, module)]


@functools.lru_cache(maxsize=256)
def _cached_token(in_features: int, steps: tuple[Any, ...]) -> str:
    return encode(in_features, steps)


@functools.lru_cache(maxsize=256)
def _shared_plan(token: str, assembly: tuple[Assembly, ...]) -> Plan:
    plan = decode(token)
    return decode(Plan(plan.in_features, plan.steps, assembly).token) if assembly else plan


@constant_when_compiled
def _token(in_features: int, steps: tuple[Any, ...]) -> str:
    return _cached_token(in_features, steps)


def _setting_token(setting: Any) -> Any:
    if isinstance(setting, tuple):
        return tuple([_setting_token(each) for each in setting])
    return guarded(setting) if isinstance(setting, float) else setting_token(setting)


def token_of(in_features: int, steps: Sequence[Step]) -> str | None:
    """The token of a plan of `steps`, or `None` if one of them calls a module or a user's own function."""
    for step in steps:
        if step.kind == "module" or (isinstance(step.setting, Function) and not step.setting.built_in):
            return None
    return _token(in_features, tuple([(*step[:4], _setting_token(step.setting)) for step in steps]))


class Lowering:
    """A plan under construction. Each module's `lower` method appends its steps, and `finish` ends it.

    A value is named by its number, and a *piece* is a tensor that the caller passes, as in `backends.steps`.

    Attributes:
        hooks: Whether a module with hooks is called. If not, its steps are taken as any other's.
        degree: The degree of the combiner that the next steps feed, which multiplies their rounding errors.
        sources: Where each piece comes from. `buffers` are those among them that are buffers.
        constants: The places of the pieces that no kernel differentiates.
        statistics: The places of the pieces that a forward pass writes to.
        counters: The BatchNorms whose `num_batches_tracked` each forward pass raises.
        inlined: The modules whose steps stand in for a call of them.
        modal: The modules whose steps depend on their training mode.
        marks: `(module, name, value)` for values that analysis looks up, such as a block's `"sums"`.
        norms: `(module, input, output)` for each norm, so that blocks which share one share its step too.
    """

    plan: Plan
    token: str | None
    """The token of `plan.assembled`, or `None` if no kernel can run all the steps."""

    def __init__(self, in_features: int, hooks: bool = True) -> None:
        self.hooks, self.degree, self.widths = hooks, 1, [in_features]
        self.steps: list[Step] = []
        self.degrees: list[int] = []
        self.sources: list[Source] = []
        self.buffers: list[Source] = []
        self.recipes: list[Recipe] = []
        self.constants: list[int] = []
        self.statistics: list[int] = []
        self.counters: list[nn.Module] = []
        self.inlined: list[nn.Module] = []
        self.modal: list[nn.Module] = []
        self.marks: list[tuple[nn.Module, str, int]] = []
        self.norms: list[tuple[nn.Module, int, int]] = []
        self._assembly: list[Assembly] = []

    def stored(self, module: Any, name: str) -> Source | None:
        """The source of a module's parameter or buffer, or `None` if that is `None`."""
        for owner in (module._parameters, module._buffers):
            if name in owner:
                is_buffer = name not in module._parameters
                return None if owner[name] is None else Source(owner, name, module if is_buffer else None)
        if module.__dict__.get(name, module) is None:
            return None
        return self.computed(functools.partial(_attribute, name), module)[0]

    def required(self, module: Any, name: str) -> Source:
        """`stored`, for a tensor that its step cannot do without. A kernel would read a null pointer."""
        source = self.stored(module, name)
        if source is None:
            raise ValueError(f"expected the {name} of a {type(module).__name__} to be a tensor, got None")
        return source

    def computed(
        self, function: Callable[[Any], list[Any]], module: nn.Module, count: int = 1
    ) -> list[Source]:
        """The sources of the `count` tensors that `function(module)` makes at each call."""
        sources = [Source() for _ in range(count)]
        self.recipes.append(Recipe(function, module, sources))
        return sources

    def given(self, tensor: Tensor | None) -> Source | None:
        """The source of a tensor that is at hand, for a plan that serves one call."""
        return None if tensor is None else Source({"": tensor})

    def training(self, module: nn.Module) -> bool:
        """The mode of `module`. Asking here lets the cache notice when it changes."""
        self.modal.append(module)
        return module.training

    def _place(self, source: Source) -> int:
        if source.place is None:
            source.place = len(self.sources)
            self.sources.append(source)
            if source.module is not None:
                self.buffers.append(source)
        return source.place

    def emit(
        self,
        kind: str,
        inputs: Sequence[int],
        tensors: Sequence[Any] = (),
        width: int = 0,
        setting: Any = None,
    ) -> int:
        """Append a step, and return its value. By default that is as wide as its input.

        Each of `tensors` is a source, the result of `times` or `stacked`, or `None`.
        """
        numbers: list[int | None] = []
        for n, tensor in enumerate(tensors):
            numbers.append(None if tensor is None else len(self._assembly))
            if tensor is not None:
                how, sources = ("product", [tensor]) if isinstance(tensor, Source) else tensor
                self._assembly.append(Assembly(how, tuple([self._place(each) for each in sources])))
                if n in CONSTANTS.get(kind, ()):
                    self.constants.append(self._place(tensor))
        self.widths.append(width or self.widths[inputs[0]])
        self.steps.append(Step(kind, tuple(inputs), tuple(numbers), self.widths[-1], setting))
        self.degrees.append(self.degree)
        return len(self.steps)

    def add(self, values: Sequence[int], bias: Source | None = None) -> int:
        return values[0] if len(values) == 1 and bias is None else self.emit("add", values, [bias])

    def can_inline(self, module: nn.Module, forward: Any) -> bool:
        """Whether calling `module` would run `forward` and nothing else."""
        return runs_only(module, forward, self.hooks)

    def call(self, module: Any, x: int, width: int = 0, arguments: Sequence[Any] | None = None) -> int:
        """A step that calls `module(x)` or, with `arguments`, `module(x, *arguments, dtype)`."""
        return self.emit("module", [x], arguments or (), width, ModuleCall(module, arguments is not None))

    def finish(self) -> "Lowering":
        """Set `plan` and `token`."""
        as_given = all([each == ("product", (k,)) for k, each in enumerate(self._assembly)])  # noqa: C419
        assembly = () if as_given else tuple(self._assembly)
        self.token = token_of(self.widths[0], self.steps)
        if self.token is None or is_dynamo_compiling():
            self.plan = Plan(self.widths[0], self.steps, assembly)
        else:
            self.plan = _shared_plan(self.token, assembly)
        return self

    def marked(self, name: str) -> dict[Any, int]:
        """For each module that marked a value with `name`, that value."""
        return {module: value for module, mark, value in self.marks if mark == name}

    def pieces(self, stored: list[Any] | None = None, copied: bool = False) -> list[Tensor]:
        """The plan's pieces as they now are. `stored` has those that no recipe makes, if already fetched.

        With `copied`, the caller is going to copy every piece, so no buffer needs `held`.
        """
        pieces = stored or [None if each.owner is None else each.owner[each.name] for each in self.sources]
        for source in self.buffers:
            k: Any = source.place
            buffer: Any = pieces[k]
            if k in self.statistics:
                pieces[k] = writable(buffer)
            elif buffer.dtype.itemsize < 4 and source.name in getattr(type(source.module), "EXACT", ()):
                pieces[k] = source.module.read(source.name)  # undoes FSDP's cast to half precision
            elif not copied:
                pieces[k] = held(buffer)
        for function, module, sources in self.recipes:
            for source, tensor in zip(sources, function(module), strict=True):
                if source.place is not None:
                    pieces[source.place] = tensor
        return pieces  # type: ignore[return-value]


def writable(buffer: Tensor) -> Tensor:
    """What a forward pass should use of a running statistic, which it writes to and so cannot copy.

    `buffer.data` has the same memory but its own version counter, so a second forward pass does not make
    autograd refuse the backward pass of the first.
    """
    return buffer if is_compiling() or transformed() else buffer.data

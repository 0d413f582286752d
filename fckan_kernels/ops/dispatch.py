"""How a call reaches a kernel: directly, through autograd, through the dispatcher, or not at all.

`torch.library.custom_op` and `register_autograd` give a silently wrong `jvp` and raise under `jacrev`, so
the operators are registered by hand.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing
from torch.overrides import has_torch_function_unary

from .._torch import (
    allow_inductor_fallback,
    below_autograd,
    dispatch_mode_stack,
    dispatch_modes,
    in_forward_ad,
    in_func_transform,
    is_lazy,
    profiling,
    register_decomposition,
)
from ..backends import reference
from ..functions import Function
from ..functions.lookup import from_token
from .autograd import DualKAN, FusedKAN, reading
from .backend import resolve, uses_reference
from .transforms import Dims, for_each, transform, with_batch

Tensors = Sequence[Any]
"""An operator's tensors, some of them `None`. The first is `[rows, features]`, or groups of those."""
Settings = tuple[Any, ...]
"""An operator's other arguments. The first is its function, or the name of its combiner."""
Gradients = Sequence[Tensor | None]
AnyFunction = TypeVar("AnyFunction", bound=Function)

MAX_DERIVATIVE = 4  # the highest that the kernels are compiled for

_LIBRARY = torch.library.Library("fckan", "DEF")
_PLAIN = (Tensor, nn.Parameter)


def prepare(function: AnyFunction) -> AnyFunction:
    """Have `function` carry its token, since `torch.compile` cannot trace the making of one."""
    if function.built_in:
        vars(function)["_token"] = function.token()
    return function


def transformed() -> bool:
    """Whether `torch.func`, forward-mode AD or `torch.jit.trace` has to see each operator."""
    return in_func_transform() or in_forward_ad() or is_tracing()


def serves(backend: Any, operator: str, function: Any, derivative: int, grouped: bool) -> bool:
    """Whether `backend` has kernels for more than an operator's plain forward and backward passes."""
    if backend is reference:
        return True
    return derivative <= MAX_DERIVATIVE and backend.serves(operator, function, derivative, grouped)


class Operator:
    """One pass of one operator, registered as `torch.ops.fckan.<name>`."""

    name: ClassVar[str]
    settings_schema: ClassVar[str]
    returns: ClassVar[str] = "Tensor"
    constant: ClassVar[int | None] = None
    """Where its tensors hold a grid, for which only the reference has derivatives."""

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Any:
        """Call `backend`."""
        raise NotImplementedError

    def fake(self, tensors: Tensors, settings: Settings) -> Any:
        """The result, uninitialised."""
        raise NotImplementedError

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        """For `FlopCounterMode`, which counts products and no element-wise work."""
        return 0

    def derivative(self, settings: Settings) -> int:
        """The order of the derivative that this pass is taken of."""
        return 0

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        """How many of the first tensors have a row for each sample. With 0, transforms take the reference."""
        return 0

    def sums_rows(self, settings: Settings) -> bool:
        """Whether some result is a sum over the rows."""
        return False

    def saved(self, tensors: Tensors) -> Tensors:
        """What `gradients` gets for `tensors`."""
        return tensors

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        """Whether `gradients` can serve. If not, autograd follows the reference."""
        return (
            self.constant is None
            or tensors[self.constant] is None
            or not tensors[self.constant].requires_grad
        )

    def has_tangent(self, tangents: Tensors, settings: Settings) -> bool:
        return self.constant is None or tangents[self.constant] is None

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """The result's, made of operators too. Some of `tangents` are `None`, but not all."""
        raise NotImplementedError

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        """One for each of `tensors`, made of operators so that it can be differentiated in turn."""
        raise NotImplementedError

    def batched(
        self, tensors: Tensors, dims: Dims, size: int, settings: Settings, forced: str | None
    ) -> tuple[Any, int]:
        """The result for a `vmap`'s batch, and its axis there.

        A batch of samples is more rows. A batch of weights, or of their gradients, is more groups.
        """
        count, grouped = self.row_tensors(tensors, settings), tensors[0].dim() - (dims[0] is not None) == 3
        as_rows = all(dim is None for dim in dims[count:]) and not self.sums_rows(settings)
        # The batch is joined to the rows, or to the groups that there are, or else it is the groups.
        axis = int(as_rows and grouped)
        moved = [with_batch(tensors[k], dims[k], size, axis) for k in range(count if as_rows else len(dims))]
        if not (as_rows or grouped):
            return self(moved, settings, forced), axis
        joined = [None if each is None else each.flatten(axis, axis + 1) for each in moved]
        result = self([*joined, *tensors[len(moved) :]], settings, forced)
        return for_each(lambda each: each.unflatten(axis, moved[0].shape[axis : axis + 2]), result), axis

    def __init__(self) -> None:
        self._family = self.name.removesuffix("_backward").removesuffix("_derivative")
        arguments = f"Tensor?[] tensors, {self.settings_schema}, str? backend"
        _LIBRARY.define(f"{self.name}({arguments}) -> {self.returns}", tags=(torch.Tag.pt2_compliant_tag,))
        self.registered = getattr(torch.ops.fckan, self.name).default
        _LIBRARY.impl(self.name, self._on_device, "CompositeExplicitAutograd")
        _LIBRARY.impl(self.name, self._on_autograd, "Autograd")
        _LIBRARY.impl(self.name, self._on_reference, "FuncTorchDynamicLayerFrontMode")
        torch.library.register_fake(self.registered, self._on_fake, lib=_LIBRARY)
        # The first turns an exported program into ONNX's standard operators. Without the second, fake
        # tensors of dynamic shapes would trace it too.
        register_decomposition(self.registered, unsafe=True)(self._on_reference)
        register_decomposition(self.registered, type="meta", unsafe=True)(self._on_fake)

    def __call__(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """The result on the `forced` backend, or on the device's own."""
        first = tensors[0]
        if is_dynamo_compiling():
            if uses_reference(forced, first.device.type):
                return self.run_reference(tensors, settings)
            return self.dispatch(tensors, settings, forced)
        backend = resolve(forced, "cpu" if first.is_cpu else first.device.type)
        if backend is reference or first.is_neg() or not self._is_served(backend, tensors, settings):
            return self.run_reference(tensors, settings)
        dual = False
        if transformed():
            if is_tracing() or not self.row_tensors(tensors, settings):
                return self.run_reference(tensors, settings)
            if in_func_transform():
                return transform(self, tensors, settings, forced)
            tangents = [None if tensor is None else unpack_dual(tensor).tangent for tensor in tensors]
            dual = any(tangent is not None for tangent in tangents)
            if reading(tangents, None) or not self.has_tangent(tangents, settings):
                return self.run_reference(tensors, settings)
        # The dispatcher costs more than a small layer's kernel, so only what needs it goes through it.
        plain = not (dispatch_modes() or has_torch_function_unary(first) or profiling())
        tracked = False
        for tensor in tensors:
            if tensor is not None:
                plain = plain and type(tensor) in _PLAIN
                tracked = tracked or tensor.requires_grad
        if not plain:
            self._join_flop_counters()
            return self.dispatch(tensors, settings, forced)
        if not (dual or (tracked and torch.is_grad_enabled())):
            return self.run(backend, tensors, settings)
        if not self.has_gradients(tensors, settings):
            return self.run_reference(tensors, settings)
        return (DualKAN if dual else FusedKAN).apply((self, backend, settings, forced), *tensors)

    def _is_served(self, backend: Any, tensors: Tensors, settings: Settings) -> bool:
        derivative, grouped = self.derivative(settings), tensors[0].dim() == 3
        return not (derivative or grouped) or serves(backend, self._family, settings[0], derivative, grouped)

    def run_reference(self, tensors: Tensors, settings: Settings) -> Any:
        return self.run(reference, tensors, settings)

    def dispatch(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """Call the registered operator."""
        first = settings[0]
        token = first if isinstance(first, str) else getattr(first, "_token", None) or first.token()
        return self._unpack(self.registered(list(tensors), token, *settings[1:], forced), tensors, settings)

    def _join_flop_counters(self) -> None:
        """Importing `FlopCounterMode` would load Triton, so each counter gets our formula as it meets us."""
        for mode in dispatch_mode_stack():
            formulas = getattr(getattr(mode, "counter", None), "flop_registry", {})
            formulas.setdefault(self.registered.overloadpacket, self._on_count)

    def _on_count(self, tensors: Tensors, *arguments: Any, **_: Any) -> int:
        return self.flops(tensors, self._parse(arguments))

    def _parse(self, arguments: Sequence[Any]) -> Settings:
        """The settings among a registered call's `arguments`, which end with the backend."""
        first = from_token(arguments[0]) if self.settings_schema.startswith("str function") else arguments[0]
        return (first, *arguments[1:-1])

    def _pack(self, result: Any) -> Any:
        """`result` as a registered operator may return it."""
        return result

    def _unpack(self, result: Any, tensors: Tensors, settings: Settings) -> Any:
        return result

    def _on_device(self, tensors: Tensors, *arguments: Any) -> Any:
        backend, settings = resolve(arguments[-1], tensors[0].device.type), self._parse(arguments)
        if not self._is_served(backend, tensors, settings):
            return self._on_reference(tensors, *arguments)
        return self._pack(self.run(backend, tensors, settings))

    def _on_reference(self, tensors: Tensors, *arguments: Any) -> Any:
        return self._pack(self.run_reference(tensors, self._parse(arguments)))

    def _on_fake(self, tensors: Tensors, *arguments: Any) -> Any:
        allow_inductor_fallback(f"fckan::{self.name}")  # Inductor is loaded by now, if it is to run
        return self._pack(self.fake(tensors, self._parse(arguments)))

    def _on_autograd(self, tensors: Tensors, *arguments: Any) -> Any:
        settings = self._parse(arguments)
        tracked = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
        if in_forward_ad() or (tracked and not self.has_gradients(tensors, settings)):
            return self._on_reference(tensors, *arguments)
        if tracked:
            return self._pack(FusedKAN.apply((self, None, settings, arguments[-1]), *tensors))
        plain = all(t is None or type(t) in _PLAIN for t in tensors) and not is_lazy(tensors[0])
        if plain and not dispatch_modes():  # compiled code, spared a second trip
            return self._on_device(tensors, *arguments)
        self._join_flop_counters()
        with below_autograd():
            return self.registered(tensors, *arguments)


class BackwardOperator(Operator):
    """A backward pass. Its first tensor is the incoming gradient, and its result a tuple of gradients."""

    returns = "Tensor[]"

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        """What each result is the gradient of, or `None` where it is left out."""
        raise NotImplementedError

    def fake(self, tensors: Tensors, settings: Settings) -> Any:
        return [None if t is None else t.new_empty(t.shape) for t in self.sources(tensors, settings)]

    def _pack(self, result: Any) -> Any:
        return [gradient.contiguous() for gradient in result if gradient is not None]

    def _unpack(self, result: Any, tensors: Tensors, settings: Settings) -> Any:
        found = iter(result)
        return tuple(None if source is None else next(found) for source in self.sources(tensors, settings))

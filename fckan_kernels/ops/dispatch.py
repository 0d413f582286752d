"""How a call reaches a kernel: directly, through autograd, through the dispatcher, or not at all.

`torch.library.custom_op` and `register_autograd` give a silently wrong `jvp` and raise under `jacrev`, so
the operators are registered by hand.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing
from torch.overrides import has_torch_function_unary

from .._torch import (
    PLAIN,
    FunctionalTensorMode,
    allow_inductor_fallback,
    below_autograd,
    compiles_ahead_of_time,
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
from ..integrations.flops import join_flop_counters
from .autograd import DualKAN, FusedKAN, backend_for
from .backend import resolve, uses_reference
from .rules import Rules, Settings, Tensors
from .transforms import transform

AnyFunction = TypeVar("AnyFunction", bound=Function)

MAX_DERIVATIVE = 4  # the highest order of derivative that the kernels are compiled for

_LIBRARY = torch.library.Library("fckan", "DEF")


def prepare(function: AnyFunction) -> AnyFunction:
    """Store `function`'s token on it in advance, since `torch.compile` cannot trace `token()`."""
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


class Operator(Rules):
    """One pass of one operator, registered as `torch.ops.fckan.<name>`."""

    name: ClassVar[str]
    settings_schema: ClassVar[str]
    returns: ClassVar[str] = "Tensor"

    def __init__(self) -> None:
        self._family = self.name.removesuffix("_backward").removesuffix("_derivative")
        arguments = f"Tensor?[] tensors, {self.settings_schema}, str? backend"
        _LIBRARY.define(f"{self.name}({arguments}) -> {self.returns}", tags=(torch.Tag.pt2_compliant_tag,))
        self.registered = getattr(torch.ops.fckan, self.name).default
        _LIBRARY.impl(self.name, self._on_device, "CompositeExplicitAutograd")
        _LIBRARY.impl(self.name, self._on_autograd, "Autograd")
        _LIBRARY.impl(self.name, self._on_reference, "FuncTorchDynamicLayerFrontMode")
        torch.library.register_fake(self.registered, self._on_fake, lib=_LIBRARY)
        if FunctionalTensorMode is not None:
            torch.library.register_torch_dispatch(
                self.registered, FunctionalTensorMode, self._on_compile, lib=_LIBRARY
            )
        # The first decomposition turns an exported program into ONNX's standard operators. The second keeps
        # fake tensors with dynamic shapes from tracing through the first.
        register_decomposition(self.registered, unsafe=True)(self._on_reference)
        register_decomposition(self.registered, type="meta", unsafe=True)(self._on_fake)

    def __call__(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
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
            if backend_for(tangents, None) or not self.has_tangent(tangents, settings):
                return self.run_reference(tensors, settings)
        # The dispatcher costs more than a small layer's kernel, so a call goes through it only for a tensor
        # subclass, a mode or the profiler.
        plain = not (dispatch_modes() or has_torch_function_unary(first) or profiling())
        tracked = False
        for tensor in tensors:
            if tensor is not None:
                plain = plain and type(tensor) in PLAIN
                tracked = tracked or tensor.requires_grad
        if not plain:
            join_flop_counters(self.registered, self._on_count)
            return self.dispatch(tensors, settings, forced)
        if not (dual or (tracked and torch.is_grad_enabled())):
            return self.run(backend, tensors, settings)
        if not self.has_gradients(tensors, settings):
            return self.run_reference(tensors, settings)
        return (DualKAN if dual else FusedKAN).apply((self, backend, settings, forced), *tensors)

    def _is_served(self, backend: Any, tensors: Tensors, settings: Settings) -> bool:
        derivative, grouped = self.derivative(settings), tensors[0].dim() == 3
        return not (derivative or grouped) or serves(backend, self._family, settings[0], derivative, grouped)

    def dispatch(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        first = settings[0]
        token = first if isinstance(first, str) else getattr(first, "_token", None) or first.token()
        return self._unpack(self.registered(list(tensors), token, *settings[1:], forced), tensors, settings)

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

    def _on_compile(self, mode: Any, operator: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """AOTInductor gets the reference, since its package may run in C++, which lacks our operators."""
        if not compiles_ahead_of_time():
            return mode.__torch_dispatch__(operator, types, arguments, keywords)
        with mode:
            return self._on_reference(*arguments)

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
        plain = all(t is None or type(t) in PLAIN for t in tensors) and not is_lazy(tensors[0])
        if plain and not dispatch_modes():  # compiled code skips a second trip through the dispatcher
            return self._on_device(tensors, *arguments)
        join_flop_counters(self.registered, self._on_count)
        with below_autograd():
            return self.registered(tensors, *arguments)


class BackwardOperator(Operator):
    """A backward pass. Its first tensor is the incoming gradient, and its result a tuple of gradients."""

    returns = "Tensor[]"

    def fake(self, tensors: Tensors, settings: Settings) -> Any:
        return [None if t is None else t.new_empty(t.shape) for t in self.sources(tensors, settings)]

    def _pack(self, result: Any) -> Any:
        return [gradient.contiguous() for gradient in result if gradient is not None]

    def _unpack(self, result: Any, tensors: Tensors, settings: Settings) -> Any:
        found = iter(result)
        return tuple(None if source is None else next(found) for source in self.sources(tensors, settings))

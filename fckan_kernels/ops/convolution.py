"""The front end of a contraction or an edge sum on each patch of an image.

Plain forward and backward passes read the image in place. A backward pass that has to be differentiable runs
the layer's own operator on tiles of patches.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import constant_when_compiled
from ..backends.reference.convolution import any_weight, trained
from ..backends.window import Window, from_token, to_token
from ..functions import Basis, Wavelet
from .arithmetic import bias_gradient
from .backend import choice
from .contraction import contract
from .dispatch import BackwardOperator, Operator, serves, transformed
from .edge_sum import edge_sum
from .patches import Rows, on_patches
from .rules import Gradients, Settings, Tensors
from .tiles import gradient_of


def _positions(image: Tensor, window: str) -> int:
    return math.prod(from_token(window).positions(image.shape))


def _flops(image: Tensor, tensors: Tensors, settings: Settings) -> int:
    weights = tensors[: 1 if isinstance(settings[0], Wavelet) else 2]
    return 2 * _positions(image, settings[1]) * sum(each.numel() for each in weights if each is not None)


def _serves(backend: Any, tensors: Tensors, function: Basis | Wavelet) -> bool:
    operator = "edge_sum" if isinstance(function, Wavelet) else "contraction"
    return len(any_weight(tensors)) == 1 or serves(backend, operator, function, 0, True)


def _as_rows(tensors: Tensors, function: Any, dtype: torch.dtype) -> Rows:
    """The layer, as a function of those of its `tensors` that are not `None`."""

    def apply(x: Tensor, inside: Tensor | None, *present: Tensor) -> Tensor:
        given = iter(present)
        weight, second, third = [None if each is None else next(given) for each in tensors]
        if isinstance(function, Wavelet):
            return edge_sum(x, weight, second, third, None, function, dtype, inside)  # type: ignore[arg-type]
        return contract(x, weight, second, None, third, function, dtype, inside)

    groups, *_, outputs = any_weight(tensors).shape
    return Rows(apply, [each for each in tensors if each is not None], groups, outputs)


class _Forward(Operator):
    """Its tensors are the image, the three `tensors` of `reference.convolution` and the bias."""

    name = "convolution"
    settings_schema = "str function, str window, ScalarType dtype"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        function, window, dtype = settings
        return backend.convolution.forward(
            tensors[0], tensors[1:4], tensors[4], function, from_token(window), dtype
        )

    def _is_served(self, backend: Any, tensors: Tensors, settings: Settings) -> bool:
        return _serves(backend, tensors[1:], settings[0])

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        shape = any_weight(tensors[1:]).shape
        return tensors[0].new_empty(
            shape[0], _positions(tensors[0], settings[1]), shape[-1], dtype=settings[2]
        )

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return _flops(tensors[0], tensors[1:], settings)

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return isinstance(settings[0], Wavelet) or tensors[3] is None or not tensors[3].requires_grad

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        (grad,), (function, window, dtype) = grads, settings
        grad_bias, found = bias_gradient(grad, tensors[4], needed[4]), [None] * 4
        if not any(needed[:4]):
            return *found, grad_bias
        if not (torch.is_grad_enabled() or transformed() or forced == "reference"):
            return *_backward(
                (grad, *tensors[:4]), (function, window, needed[0], any(needed[1:4])), forced
            ), grad_bias

        def again(image: Tensor, *own: Tensor) -> tuple[Tensor]:
            return (on_patches(_as_rows(own, function, dtype), from_token(window), image, forced),)

        with torch.enable_grad():  # each view has a gradient of its own, even if two are of one tensor
            views = [
                each.view_as(each) if need else each for each, need in zip(tensors, needed[:4], strict=False)
            ]
        wanted = iter(gradient_of(again, needed[:4], *views, grad))
        return *(next(wanted) if need else None for need in needed[:4]), grad_bias


class _Backward(BackwardOperator):
    """Its tensors are the output's gradient, the image and the three `tensors`."""

    name = "convolution_backward"
    settings_schema = "str function, str window, bool need_input, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        function, window, *needs = settings
        return tuple(
            backend.convolution.backward(*tensors[:2], tensors[2:], function, from_token(window), *needs)
        )

    def _is_served(self, backend: Any, tensors: Tensors, settings: Settings) -> bool:
        return _serves(backend, tensors[2:], settings[0])

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return _flops(tensors[1], tensors[2:], settings) * sum(settings[2:])

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return False

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        function, _, need_input, need_weights = settings
        return tensors[1] if need_input else None, *trained(tensors[2:], function, need_weights)


_forward, _backward = _Forward(), _Backward()


def convolve(
    image: Tensor,
    tensors: Tensors,
    bias: Tensor | None,
    function: Basis | Wavelet,
    window: Window,
    dtype: torch.dtype,
) -> Tensor:
    """`[batch, channels, *axes]` to `[groups, batch · positions, out]`, as in `reference.convolution`."""
    token = _token(window.size, window.stride, window.dilation, window.margins, window.skip)
    return _forward((image, *tensors, bias), (function, token, dtype), choice.forced)


@constant_when_compiled
def _token(*window: Any) -> str:
    return to_token(window)

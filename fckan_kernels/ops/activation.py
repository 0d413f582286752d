"""The front end of an element-wise curve for each group of features.

The operator equals a grouped contraction with one input and one output in each group. Plain forward and
backward passes have kernels of their own, which need not copy the features into groups.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import constant_when_compiled
from ..functions import BSpline
from .backend import choice, resolve
from .contraction import contract, contraction_gradients
from .dispatch import BackwardOperator, Operator, serves, transformed
from .rules import Gradients, Settings, Tensors

_ANY_SPLINE = BSpline()


@constant_when_compiled
def _has_kernels(forced: str | None, device_type: str) -> bool:
    return serves(resolve(forced, device_type), "activation", _ANY_SPLINE, 0, False)


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """`[rows, features]` to `[groups, rows · width, 1]`."""
    rows, width = x.shape[0], x.shape[1] // groups
    return x.reshape(rows, groups, width).transpose(0, 1).reshape(groups, rows * width, 1)


def _in_rows(grouped: Tensor, like: Tensor) -> Tensor:
    groups, (rows, features) = grouped.shape[0], like.shape
    return grouped.reshape(groups, rows, features // groups).transpose(0, 1).reshape(rows, features)


class _Forward(Operator):
    """Its tensors are `x, offset, weight, grid`."""

    name = "activation"
    settings_schema = "str function"
    constant = 3

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.activation.forward(*tensors, *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[1].new_empty(tensors[1].shape)

    def saved(self, tensors: Tensors) -> Tensors:
        # The backward pass does not read the offset, so the grid is saved in its place.
        return tensors[0], tensors[3], *tensors[2:]

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        (grad,), (x, _, weight, grid), needs = grads, tensors, (needed[0], needed[2])
        grad_x = grad_weight = None
        if any(needs) and not (torch.is_grad_enabled() or transformed()):
            grad_x, grad_weight = _backward((grad, x, weight, grid), (*settings, *needs), forced)
        elif any(needs):
            grouped = (_in_groups(grad, len(weight)), _in_groups(x, len(weight)), weight[:, None, :, None])
            grad_x, grad_weight = contraction_gradients(*grouped, grid[:, None], settings[0], needs, forced)
            grad_x = None if grad_x is None else _in_rows(grad_x, x)
            grad_weight = None if grad_weight is None else grad_weight.reshape(weight.shape)
        return grad_x, grad, grad_weight, None


class _Backward(BackwardOperator):
    """Its tensors are `grad, x, weight, grid`."""

    name = "activation_backward"
    settings_schema = "str function, bool need_input, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return tuple(backend.activation.backward(*tensors, *settings))

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return False

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[1] if settings[1] else None, tensors[2] if settings[2] else None


_forward, _backward = _Forward(), _Backward()


def add_curves(x: Tensor, offset: Tensor, weight: Tensor, grid: Tensor, function: BSpline) -> Tensor:
    """`offset + curve(x)`, both `[rows, features]`, in `offset`'s dtype.

    `weight` is `[groups, coefficients]`, and each of its curves serves a run of neighbouring features.
    """
    fused = not function.uneven and _has_kernels(choice.forced, x.device.type)
    if fused and (is_dynamo_compiling() or not transformed()):
        return _forward((x, offset, weight, grid), (function,), choice.forced)
    dtype = torch.promote_types(offset.dtype, torch.float32)
    curves = contract(
        _in_groups(x, len(weight)), weight[:, None, :, None], None, None, grid[:, None], function, dtype
    )
    return (offset + _in_rows(curves, x)).to(offset.dtype)

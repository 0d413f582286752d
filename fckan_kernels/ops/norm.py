"""The norms on PyTorch's kernels as far as those are right, and on `reference.norm` from there on."""

from typing import Any

import torch
from torch import Tensor

from .._torch import needs_operators
from ..backends.reference import norm as reference
from ..backends.reference.common import gradients

_ROWS, _FEATURES = 0, -1


class _FirstOrder(torch.autograd.Function):
    """A LayerNorm or, given the `running` mean, variance and momentum, a BatchNorm in training mode."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, running: Any) -> Tensor:
        if running is None:
            y, *moments = torch.native_layer_norm(x, x.shape[-1:], weight, bias, epsilon)
        else:
            mean, variance, momentum = running
            y, *moments = torch.native_batch_norm(x, weight, bias, mean, variance, True, momentum, epsilon)
        ctx.epsilon, ctx.axis = epsilon, _FEATURES if running is None else _ROWS
        ctx.save_for_backward(x, weight, bias, *moments)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (x, weight, bias, *moments), needed, aten = ctx.saved_tensors, ctx.needs_input_grad, torch.ops.aten
        if torch.is_grad_enabled() or (not torch.compiler.is_dynamo_compiling() and needs_operators(grad)):
            return tuple(
                gradients(reference.standardized, grad, (x, weight, bias, ctx.epsilon, ctx.axis), needed)
            )
        if ctx.axis == _FEATURES:
            found = aten.native_layer_norm_backward.default(
                grad, x, x.shape[-1:], *moments, weight, bias, needed[:3]
            )
        else:
            found = aten.native_batch_norm_backward.default(
                grad, x, weight, None, None, *moments, True, ctx.epsilon, needed[:3]
            )
        return *found, None, None


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Over the last axis."""
    if torch.compiler.is_compiling() or needs_operators(x):
        return reference.layer_norm(x, weight, bias, epsilon)
    if not torch.is_grad_enabled():
        return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, epsilon)
    return _FirstOrder.apply(x, weight, bias, epsilon, None)


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float | None,
) -> Tensor:
    """Over the rows. With a `momentum` it uses the batch's statistics, and updates `mean` and `variance`."""
    if torch.compiler.is_compiling() or needs_operators(x) or mean.dtype is not x.dtype or len(x) < 2:
        return reference.batch_norm(x, weight, bias, mean, variance, epsilon, momentum)
    if momentum is None:
        return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=epsilon)
    return _FirstOrder.apply(x, weight, bias, epsilon, (mean, variance, momentum))

"""LayerNorm on PyTorch's kernels as far as they are right, and on `reference.norm` from there on."""

from typing import Any

import torch
from torch import Tensor

from .._torch import needs_operators
from ..backends.reference import norm as reference
from ..backends.reference.common import gradients


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        y, *moments = torch.native_layer_norm(x, x.shape[-1:], weight, bias, epsilon)
        ctx.epsilon = epsilon
        ctx.save_for_backward(x, weight, bias, *moments)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (x, weight, bias, *moments), needed = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled() or (not torch.compiler.is_dynamo_compiling() and needs_operators(grad)):
            return tuple(gradients(reference.layer_norm, grad, (x, weight, bias, ctx.epsilon), needed))
        kernel = torch.ops.aten.native_layer_norm_backward.default
        return *kernel(grad, x, x.shape[-1:], *moments, weight, bias, needed[:3]), None


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Over the last axis."""
    if torch.compiler.is_compiling() or needs_operators(x):
        return reference.layer_norm(x, weight, bias, epsilon)
    if not torch.is_grad_enabled():
        return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, epsilon)
    return _FirstOrder.apply(x, weight, bias, epsilon)

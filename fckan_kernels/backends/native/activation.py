"""An element-wise spline for each group of features; `reference.activation` defines it."""

import torch
from torch import Tensor

from ...functions import BSpline
from .launch import gradients, narrowed, output, select


def _settings(x: Tensor, weight: Tensor, function: BSpline) -> tuple[int, ...]:
    return *x.shape, weight.shape[0], torch.get_num_threads(), function.coefficients, function.spline_order


def forward(x: Tensor, offset: Tensor, weight: Tensor, grid: Tensor, function: BSpline) -> Tensor:
    kernels, precision = select(offset.dtype)
    y = output(x.shape[0], x.shape[1], precision)
    kernels.activation(*_settings(x, weight, function), x, offset, weight, grid, None, [y])
    return y if offset.dtype is precision else y.to(offset.dtype)


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    grid: Tensor,
    function: BSpline,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources = (x if need_input else None, weight if need_weights else None)
    found = gradients(sources, x.shape[0], precision)
    kernels.activation(*_settings(x, weight, function), x, None, weight, grid, grad_output, found)
    return narrowed(found, sources)

"""The contraction; `reference.contraction` defines it."""

from typing import Any

import torch
from torch import Tensor

from ...functions import Basis
from . import expanded
from .launch import basis_settings, gradients, narrowed, output, select, sizes


def _expands(x: Tensor, factor: Tensor | None, derivative: int) -> bool:
    return x.dim() == 2 and x.shape[0] >= expanded.MIN_ROWS and factor is None and not derivative


def forward(
    x: Tensor,
    factor: Tensor | None,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    dtype: torch.dtype,
) -> Tensor:
    kernels, precision = select(dtype)
    either: Any = base_weight if weight is None else weight
    (groups, rows, inputs), outputs = sizes(x), either.shape[-1]
    if expanded.suits(function, outputs, dtype) and _expands(x, factor, derivative):
        return expanded.forward(x, weight, base_weight, bias, grid, function)
    y = output(rows, outputs, precision, groups)
    kernels.contraction(
        groups,
        rows,
        inputs,
        outputs,
        torch.get_num_threads(),
        *basis_settings(function),
        derivative,
        x,
        factor,
        weight,
        base_weight,
        grid,
        bias,
        None,
        [y],
    )
    return y if dtype is precision else y.to(dtype)


def backward(
    grad_output: Tensor,
    x: Tensor,
    factor: Tensor | None,
    weight: Tensor | None,
    base_weight: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources = (x if need_input else None, *((weight, base_weight) if need_weights else (None, None)))
    (groups, rows, inputs), outputs = sizes(x), grad_output.shape[-1]
    if expanded.suits(function, outputs, grad_output.dtype) and _expands(x, factor, derivative):
        tensors = grad_output, x, weight, base_weight, grid
        return expanded.backward(*tensors, function, need_input, need_weights)
    found = gradients(sources, rows, precision)
    kernels.contraction(
        groups,
        rows,
        inputs,
        outputs,
        torch.get_num_threads(),
        *basis_settings(function),
        derivative,
        x,
        factor,
        weight,
        base_weight,
        grid,
        None,
        grad_output,
        found,
    )
    return narrowed(found, sources)

"""The contraction; `reference.contraction` defines it."""

from typing import Any

import torch
from torch import Tensor

from ...functions import Basis
from ._kernels import BASES
from .launch import gradients, narrowed, output, select, sizes


def _settings(function: Basis, derivative: int) -> tuple[int, ...]:
    return (
        torch.get_num_threads(),
        BASES[function.name],
        function.coefficients,
        getattr(function, "spline_order", 0),
        getattr(function, "uneven", False),
        getattr(function, "grid_columns", 0),
        derivative,
    )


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
    y = output(rows, outputs, precision, groups)
    kernels.contraction(
        groups,
        rows,
        inputs,
        outputs,
        *_settings(function, derivative),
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
    found = gradients(sources, rows, precision)
    kernels.contraction(
        groups,
        rows,
        inputs,
        outputs,
        *_settings(function, derivative),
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

"""The wavelet edge sum; `reference.edge_sum` defines it."""

import torch
from torch import Tensor

from ...functions import Wavelet
from ...functions.base import MIN_SCALE
from ._kernels import WAVELETS
from .launch import gradients, narrowed, output, select, sizes


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
    factor: Tensor | None = None,
    derivative: tuple[int, int] = (0, 0),
) -> Tensor:
    kernels, precision = select(dtype)
    (groups, rows, inputs), outputs = sizes(x), weight.shape[-1]
    y = output(rows, outputs, precision, groups)
    settings = torch.get_num_threads(), WAVELETS[function.name], MIN_SCALE, *derivative
    kernels.edge_sum(
        groups, rows, inputs, outputs, *settings, x, factor, weight, scale, translation, bias, None, [y]
    )
    return y if dtype is precision else y.to(dtype)


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    function: Wavelet,
    need_input: bool,
    need_weights: bool,
    factor: Tensor | None = None,
    derivative: tuple[int, int] = (0, 0),
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources = (x if need_input else None, *((weight, scale, translation) if need_weights else (None,) * 3))
    (groups, rows, inputs), outputs = sizes(x), weight.shape[-1]
    found = gradients(sources, rows, precision)
    settings = torch.get_num_threads(), WAVELETS[function.name], MIN_SCALE, *derivative
    kernels.edge_sum(
        groups,
        rows,
        inputs,
        outputs,
        *settings,
        x,
        factor,
        weight,
        scale,
        translation,
        None,
        grad_output,
        found,
    )
    return narrowed(found, sources)

"""The wavelet edge sum; `reference.edge_sum` defines it."""

import torch
from torch import Tensor

from ...functions import Wavelet
from ...functions.base import MIN_SCALE
from ._kernels import WAVELETS
from .launch import gradients, narrowed, output, select


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    kernels, precision = select(dtype)
    (rows, inputs), outputs = x.shape, weight.shape[-1]
    y = output(rows, outputs, precision)
    settings = torch.get_num_threads(), WAVELETS[function.name], MIN_SCALE
    kernels.edge_sum(rows, inputs, outputs, *settings, x, weight, scale, translation, bias, None, [y])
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
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources = (x if need_input else None, *((weight, scale, translation) if need_weights else (None,) * 3))
    (rows, inputs), outputs = x.shape, weight.shape[-1]
    found = gradients(sources, rows, precision)
    settings = torch.get_num_threads(), WAVELETS[function.name], MIN_SCALE
    kernels.edge_sum(
        rows, inputs, outputs, *settings, x, weight, scale, translation, None, grad_output, found
    )
    return narrowed(found, sources)

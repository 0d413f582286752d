"""A sum of wavelets, each edge with its own weight, scale and translation."""

import torch
from torch import Tensor

from ...functions import Wavelet
from .common import gradients, widened


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    """`y[b,o] = bias[o] + Σ_i weight[i,o] · ψ((x[b,i] - translation[i,o]) / scale[i,o])`."""
    x, weight, scale, translation = (widened(tensor, dtype) for tensor in (x, weight, scale, translation))
    y = (weight * function.evaluate(x[..., None], scale, translation)).sum(1)
    return (y if bias is None else y + bias).to(dtype)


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
    """`[grad_x, grad_weight, grad_scale, grad_translation]`."""

    def run(x: Tensor, weight: Tensor, scale: Tensor, translation: Tensor) -> Tensor:
        return forward(x, weight, scale, translation, None, function, grad_output.dtype)

    return gradients(run, grad_output, (x, weight, scale, translation), (need_input, *[need_weights] * 3))

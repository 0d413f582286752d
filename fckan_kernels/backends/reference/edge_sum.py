"""A sum of wavelets, each edge with its own weight, scale and translation."""

import torch
from torch import Tensor

from ...functions import Wavelet
from .common import differentiated, gradients, plus_bias, widened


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
    """`y[b,o] = bias[o] + Σ_i factor[b,i] · weight[i,o] · ψ((x[b,i] - translation[i,o]) / scale[i,o])`.

    `derivative` differentiates each ψ so many times by `x`, and so many by `scale`.
    """
    weight, scale, translation = (widened(each, dtype).unsqueeze(-3) for each in (weight, scale, translation))

    def curves(x: Tensor) -> Tensor:
        return differentiated(lambda s: function.evaluate(x, s, translation), derivative[1])(scale)

    values = differentiated(curves, derivative[0])(widened(x, dtype)[..., None])
    if factor is not None:
        values = values * widened(factor, dtype)[..., None]
    return plus_bias((weight * values).sum(-2), bias, dtype)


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
    """`[grad_x, grad_weight, grad_scale, grad_translation]`, the first as if `factor` were 1."""

    def run(x: Tensor, factor: Tensor | None, weight: Tensor, scale: Tensor, translation: Tensor) -> Tensor:
        return forward(x, weight, scale, translation, None, function, grad_output.dtype, factor, derivative)

    edges = (weight, scale, translation)
    grad_x = gradients(run, grad_output, (x, None, *edges), (need_input, *[False] * 4))[0]
    return [
        grad_x,
        *gradients(run, grad_output, (x, factor, *edges), (False, False, *[need_weights] * 3))[2:],
    ]

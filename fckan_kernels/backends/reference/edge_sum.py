"""A sum of wavelets, each edge with its own weight, scale and translation."""

import torch
from torch import Tensor

from ...functions import Wavelet
from .common import differentiated, gradients, plus_bias, widened, without_autocast


def _by_column(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    return widened(matrix, dtype).transpose(-1, -2).contiguous()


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

    `derivative` is `(n, m)`: each ψ is differentiated `n` times by `x` and `m` times by `scale`.
    """
    # Values are `[out, in, rows]`, so that broadcasts run along the rows and the sum is a matrix product.
    weight, scale, translation = (_by_column(each, dtype) for each in (weight, scale, translation))

    def curves(x: Tensor) -> Tensor:
        by_scale = differentiated(lambda s: function.evaluate(x, s, translation[..., None]), derivative[1])
        return by_scale(scale[..., None])

    values = differentiated(curves, derivative[0])(_by_column(x, dtype).unsqueeze(-3))
    if factor is not None:
        values = values * _by_column(factor, dtype).unsqueeze(-3)
    with without_autocast(x):
        y = (weight.unsqueeze(-2) @ values).squeeze(-2)
    return plus_bias(_by_column(y, dtype), bias, dtype)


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
    """`[grad_x, grad_weight, grad_scale, grad_translation]`. `grad_x` is computed as if `factor` were 1."""

    def run(x: Tensor, factor: Tensor | None, weight: Tensor, scale: Tensor, translation: Tensor) -> Tensor:
        return forward(x, weight, scale, translation, None, function, grad_output.dtype, factor, derivative)

    edges = (weight, scale, translation)
    grad_x = gradients(run, grad_output, (x, None, *edges), (need_input, *[False] * 4))[0]
    return [
        grad_x,
        *gradients(run, grad_output, (x, factor, *edges), (False, False, *[need_weights] * 3))[2:],
    ]

"""A linear map of a basis expansion, with its SiLU term."""

from contextlib import nullcontext

import torch
from torch import Tensor

from ...functions import Basis, SiLU
from .common import gradients, widened

_SILU = SiLU()


def _expand(function: Basis, x: Tensor, grid: Tensor | None, derivative: int) -> Tensor:
    if derivative == 0:
        return function.evaluate(x, grid)
    return torch.func.jvp(lambda z: _expand(function, z, grid, derivative - 1), (x,), (torch.ones_like(x),))[
        1
    ]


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
    """With `n = derivative`, and each part that is `None` left out:

    `y[o] = bias[o] + Σ_i factor[i] · (Σ_g φ_g⁽ⁿ⁾(x[i]) weight[i,g,o] + silu⁽ⁿ⁾(x[i]) base_weight[i,o])`

    `weight` is `None` just when `function` is `base`. `factor` and `derivative` make the operator closed
    under differentiation; kernels see them only for functions that have `any_derivative`.
    """
    x, device = widened(x, dtype), x.device.type
    products = []
    with torch.autocast(device, enabled=False) if device != "meta" else nullcontext():
        for basis, weights in ((function, weight), (_SILU, base_weight)):
            if weights is not None:
                values = _expand(basis, x.contiguous(), widened(grid, dtype), derivative)
                if factor is not None:
                    values = values * widened(factor, dtype)[..., None]
                matrix = widened(weights, dtype).reshape(-1, weights.shape[-1])
                products.append(values.reshape(x.shape[0], matrix.shape[0]) @ matrix)
    y = sum(products[1:], products[0])
    return (y if bias is None else y + bias).to(dtype)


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
    """`[slope, grad_weight, grad_base_weight]`. `slope` is the gradient for `x` as if `factor` were 1."""

    def run(x: Tensor, factor: Tensor | None, weight: Tensor | None, base_weight: Tensor | None) -> Tensor:
        return forward(x, factor, weight, base_weight, None, grid, function, derivative, grad_output.dtype)

    for_weights = (False, False, need_weights, need_weights)
    slope = gradients(run, grad_output, (x, None, weight, base_weight), (need_input, False, False, False))[0]
    return [slope, *gradients(run, grad_output, (x, factor, weight, base_weight), for_weights)[2:]]

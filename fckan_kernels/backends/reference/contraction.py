"""A linear map of a basis expansion, with its base term."""

from functools import partial

import torch
from torch import Tensor

from ...functions import Basis
from ...functions.series import BASE_CURVES
from .common import differentiated, gradients, plus_bias, widened, without_autocast


def _expand(function: Basis, grid: Tensor | None, x: Tensor) -> Tensor:
    if grid is None or x.dim() == 2:
        return function.evaluate(x, grid)
    side_by_side = function.evaluate(x.transpose(0, 1).flatten(1), grid.flatten(0, 1))
    return side_by_side.unflatten(1, grid.shape[:2]).transpose(0, 1)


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

    `y[o] = bias[o] + Σ_i factor[i] · (Σ_g φ_g⁽ⁿ⁾(x[i]) weight[i,g,o] + base⁽ⁿ⁾(x[i]) base_weight[i,o])`

    `function.base_name` says which curve `base` is. `weight` is `None` exactly when `function` is that curve.
    With `factor` and `derivative`, every derivative of the operator can be computed by the operator itself.
    """
    x, base, products = widened(x, dtype), BASE_CURVES[function.base_name], []
    with without_autocast(x):
        for basis, points, weights in ((function, grid, weight), (base, None, base_weight)):
            if weights is not None:
                values = differentiated(partial(_expand, basis, widened(points, dtype)), derivative)(x)
                if factor is not None:
                    values = values * widened(factor, dtype)[..., None]
                depth = x.shape[-1] * basis.coefficients
                matrix = widened(weights, dtype).reshape(*x.shape[:-2], depth, weights.shape[-1])
                products.append(values.reshape(*x.shape[:-1], depth) @ matrix)
    return plus_bias(sum(products[1:], products[0]), bias, dtype)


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
    """`[grad_x, grad_weight, grad_base_weight]`. `grad_x` is computed as if `factor` were 1."""

    def run(x: Tensor, factor: Tensor | None, weight: Tensor | None, base_weight: Tensor | None) -> Tensor:
        return forward(x, factor, weight, base_weight, None, grid, function, derivative, grad_output.dtype)

    for_weights = (False, False, need_weights, need_weights)
    grad_x = gradients(run, grad_output, (x, None, weight, base_weight), (need_input, False, False, False))[0]
    return [grad_x, *gradients(run, grad_output, (x, factor, weight, base_weight), for_weights)[2:]]

"""An element-wise spline for each group of neighbouring features, added to an offset."""

from torch import Tensor

from ...functions import BSpline
from .common import gradients, widened


def forward(x: Tensor, offset: Tensor, weight: Tensor, grid: Tensor, function: BSpline) -> Tensor:
    """`y[b,f] = offset[b,f] + Σ_c weight[g,c] · φ_c(x[b,f])`, on the grid of `f`'s group `g`."""
    x, weight, grid = (widened(tensor, offset.dtype) for tensor in (x, weight, grid))
    groups, width = weight.shape[0], x.shape[1] // weight.shape[0]
    values = function.evaluate(x, grid[:, None].expand(-1, width, -1).flatten(0, 1))
    curves = (values.unflatten(1, (groups, width)) * weight[:, None]).sum(-1).flatten(1)
    return (offset + curves).to(offset.dtype).contiguous()


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    grid: Tensor,
    function: BSpline,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    """`[grad_x, grad_weight]`."""

    def run(x: Tensor, weight: Tensor) -> Tensor:
        return forward(x, grad_output.new_zeros(()), weight, grid, function)

    return gradients(run, grad_output, (x, weight), (need_input, need_weights))

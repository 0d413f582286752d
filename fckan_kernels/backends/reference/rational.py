"""KAT's rational curve on each element, with a denominator for each group of neighbouring features."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .common import gradients, widened

# Past this size the curve goes on along the line through the origin, which it has all but reached by then.
# The fifth power of an input would overflow float32 from about 5e7 on.
REACH = 2.0**22


def _polynomial(coefficients: Sequence[Tensor], x: Tensor) -> Tensor:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def forward(x: Tensor, numerator: Tensor, denominator: Tensor, signed: bool) -> Tensor:
    """`y = Σ_k a[k] xᵏ / (1 + Σ_k |b[k]| vᵏ⁺¹)`, from `[..., features]` to the same shape and dtype.

    `a` is the one row of `numerator` (`[1, 6]`), and `b` the group's row of `denominator` (`[groups, 4]`).
    `v` is `|x|`, or `x` if `signed`. As in PyTorch, the derivative of an absolute value is 0 at 0.
    """
    at, a, b = (widened(tensor, x.dtype) for tensor in (x, numerator, denominator))
    at = at.unflatten(-1, (b.shape[0], x.shape[-1] // b.shape[0]))
    u, stretch = at.clamp(-REACH, REACH), torch.where(at.abs() > REACH, at.abs() / REACH, 1)
    v = u if signed else u.abs()
    below = 1 + v * _polynomial(b.abs().T[..., None].unbind(), v)
    return (_polynomial(a.T[..., None].unbind(), u) / below * stretch).flatten(-2).to(x.dtype).contiguous()


def backward(
    grad_output: Tensor,
    x: Tensor,
    numerator: Tensor,
    denominator: Tensor,
    signed: bool,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    """`[grad_x, grad_numerator, grad_denominator]`."""
    needed = need_input, need_weights, need_weights
    return gradients(partial(forward, signed=signed), grad_output, (x, numerator, denominator), needed)

# mypy: allow-untyped-defs
"""The rational curve on each element, as a formula for the kernels of `activation`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import rational as reference
from .activation import launches
from .elementary import limited
from .launch import compute_dtype, contiguous
from .sums import run_split

REACH = tl.constexpr(reference.REACH)
ABOVE, BELOW = tl.constexpr(6), tl.constexpr(4)  # the weights of the numerator and of a denominator


@triton.jit
def _sign(x):
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@triton.jit
def _parts(at, i, numerator, denominator, LAYER: tl.constexpr):
    """`u`, which is `at` clamped to `±REACH`, and the factor `at / u`.

    They are followed by three values at `u`: the curve, its slope, and the inverse of its denominator.
    """
    u, stretch = limited(at, REACH), tl.where(tl.abs(at) > REACH, tl.abs(at) * (1 / REACH), 1.0)
    v, above, above_slope = u if LAYER.signed else tl.abs(u), tl.zeros_like(u), tl.zeros_like(u)
    for k in tl.static_range(ABOVE - 1, -1, -1):
        above, above_slope = above * u + tl.load(numerator + k).to(u.dtype), above_slope * u + above
    below, below_slope = tl.zeros_like(u), tl.zeros_like(u)
    for k in tl.static_range(BELOW - 1, -1, -1):
        below += tl.abs(tl.load(denominator + i * BELOW + k).to(u.dtype))
        below, below_slope = below * v, below_slope * v + below
    if not LAYER.signed:
        below_slope *= _sign(u)
    inverse = 1 / (1 + below)
    value = above * inverse
    return u, stretch, value, (above_slope - value * below_slope) * inverse, inverse


@triton.jit
def _curve(at, i, weights, N: tl.constexpr, LAYER: tl.constexpr):
    u, stretch, value, slope, _ = _parts(at, i, weights[0], weights[1], LAYER)
    return tl.where(stretch > 1, value * _sign(u) * (1 / REACH), slope) if N else value * stretch


@triton.jit
def _by_weight(at, i, g, weights, LAYER: tl.constexpr):
    """`g` counts the numerator's weights and then the denominator's."""
    u, stretch, value, _, inverse = _parts(at, i, weights[0], weights[1], LAYER)
    is_below = g >= ABOVE
    b = tl.load(weights[1] + i * BELOW + g - ABOVE, is_below & (g < ABOVE + BELOW), other=0.0).to(u.dtype)
    exponent, base = (
        tl.where(is_below, g - ABOVE + 1, g),
        tl.where(is_below, u if LAYER.signed else tl.abs(u), u),
    )
    result = tl.where(is_below, -value * _sign(b), 1.0) * (stretch * inverse)
    for k in tl.static_range(ABOVE - 1):
        result *= tl.where(exponent > k, base, 1.0)
    return result


def _launches(x: Tensor, groups: int, signed: bool):
    features, count = x.shape[-1], ABOVE.value + BELOW.value
    shape = x.numel() // features, features
    return launches(_curve, _by_weight, shape, (groups, count), 0, compute_dtype(x.dtype), signed)


def forward(x: Tensor, numerator: Tensor, denominator: Tensor, signed: bool) -> Tensor:
    y = x.new_empty(x.shape)
    if y.numel():
        _launches(x, len(denominator), signed)[0](
            x.contiguous(), None, tuple(contiguous(numerator, denominator)), y
        )
    return y


def backward(
    grad_output: Tensor,
    x: Tensor,
    numerator: Tensor,
    denominator: Tensor,
    signed: bool,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    (grad_output, x), weights = contiguous(grad_output, x), tuple(contiguous(numerator, denominator))
    groups, dtype = len(denominator), compute_dtype(x.dtype)
    grad_input = torch.empty_like(x) if need_input else None
    if need_input and x.numel():
        _launches(x, groups, signed)[1](x, grad_output, weights, grad_input)
    if not need_weights:
        return [grad_input, None, None]
    each_group = x.new_empty((groups, ABOVE.value + BELOW.value), dtype=dtype)
    if x.numel():
        run_split(_launches(x, groups, signed)[2], (grad_output, x, weights), (each_group,), dtype)
    else:
        each_group.zero_()
    above, below = each_group.split([ABOVE.value, BELOW.value], 1)
    # With one group `below` is already contiguous, but a compiled graph expects a result with no offset.
    grad_denominator = denominator.new_empty(denominator.shape).copy_(below)
    return [grad_input, above.sum(0, keepdim=True).to(numerator.dtype), grad_denominator]

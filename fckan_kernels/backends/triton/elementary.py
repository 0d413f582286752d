# mypy: allow-untyped-defs
"""Elementary functions for the formulas, in float32 or float64. All of them pass a NaN on.

A Python number keeps its precision beside a float64 tensor in arithmetic and in `tl.where`, but is
rounded to float32 by `tl.maximum` and by an assignment that is not marked `tl.constexpr`.
"""

import math

import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))
PI = tl.constexpr(math.pi)


@triton.constexpr_function
def factorial(n):
    return math.factorial(n)


@triton.jit
def relu(x):
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def limited(x, BOUND: tl.constexpr):
    """`x` clamped to `±BOUND`."""
    if x.dtype == tl.float64:
        return tl.where(tl.abs(x) > BOUND, tl.where(x < 0, -1.0, 1.0).to(x.dtype) * BOUND, x)
    else:
        return tl.clamp(x, -BOUND, BOUND, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def logistic(x):
    """The sigmoid of `x` and its slope, neither of which overflows."""
    small = tl.exp2(tl.abs(x) * -LOG2_E)
    large = 1 / (1 + small)
    return tl.where(x < 0, small * large, large), small * large * large


@triton.jit
def tanh(x):
    """`tanh(x)` and its slope."""
    tail, slope = logistic(-2 * tl.abs(x))
    # Polynomials of high degree magnify every rounding of it, so a Padé approximant takes over near 0.
    near, square = tl.abs(x) < (0.1 if x.dtype == tl.float64 else 0.8), x * x
    pade = x - x * square * (315 + 14 * square) / (945 + square * (420 + 15 * square))
    return tl.where(near, pade, tl.where(x < 0, 2 * tail - 1, 1 - 2 * tail)), 4 * slope


@triton.jit
def sinc_series(square, DERIVATIVE: tl.constexpr):
    """`sin(u) / u` (or its slope over `u`) from `u²`, by Taylor's series, for `|u|` up to π/2."""
    TERMS: tl.constexpr = 11 if square.dtype == tl.float64 else 7
    total = tl.zeros_like(square)
    for n in tl.static_range(TERMS - 1, DERIVATIVE - 1, -1):
        total = total * square + (-1) ** n * (2 * n) ** DERIVATIVE / factorial(2 * n + 1)
    return total


@triton.jit
def sin_cos_pi(t):
    """`sin(πt)` and `cos(πt)`, without the branches that `tl.sin` needs for huge angles."""
    t -= 2 * tl.floor(0.5 * t + 0.5)
    a = tl.where(tl.abs(t) > 0.5, tl.where(t < 0, -1.0, 1.0) - t, t) * PI
    b = (0.5 - tl.abs(t)) * PI
    return a * sinc_series(a * a, 0), b * sinc_series(b * b, 0)

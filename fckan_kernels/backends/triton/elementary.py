# mypy: allow-untyped-defs
"""Elementary functions for the formulas, in float32 or float64. All of them propagate a NaN.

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


@triton.constexpr_function
def binomial(n, k):
    return math.comb(n, k)


@triton.jit
def times_power(value, base, EXPONENT: tl.constexpr):
    for _ in tl.static_range(EXPONENT):
        value *= base
    return value


@triton.jit
def leibniz(a, b, N: tl.constexpr):
    """Derivative `N` of a product, from the derivatives of its factors."""
    total = a[0] * b[N]
    for k in tl.static_range(1, N + 1):
        total += a[k] * b[N - k] * binomial(N, k)
    return total


@triton.jit
def hermite(u, N: tl.constexpr, RATE: tl.constexpr):
    """Derivative `N` of `exp(-RATE · u² / 2)`, divided by that function."""
    previous, current = tl.zeros_like(u) + 1, u * -RATE
    for k in tl.static_range(1, N):
        previous, current = current, u * -RATE * current - (k * RATE) * previous
    return previous if N == 0 else current


@triton.jit
def cosine_derivative(sine, cosine, N: tl.constexpr):
    """Derivative `N` of the cosine. The sine is its third derivative, so `N + 3` gives the sine's."""
    return (cosine, -sine, -cosine, sine)[N % 4]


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
    """The sigmoid of `x` and its derivative, neither of which overflows."""
    small = tl.exp2(tl.abs(x) * -LOG2_E)
    large = 1 / (1 + small)
    return tl.where(x < 0, small * large, large), small * large * large


@triton.jit
def tanh(x):
    """`tanh(x)` and its derivative."""
    tail, bell = logistic(-2 * tl.abs(x))
    # Polynomials of high degree magnify every rounding error in `tanh`, so a Padé approximant takes over near
    # 0.
    near, square = tl.abs(x) < (0.1 if x.dtype == tl.float64 else 0.8), x * x
    pade = x - x * square * (315 + 14 * square) / (945 + square * (420 + 15 * square))
    return tl.where(near, pade, tl.where(x < 0, 2 * tail - 1, 1 - 2 * tail)), 4 * bell


@triton.jit
def tanh_derivative(t, s, N: tl.constexpr):
    """Derivative `N` of `tanh`, up to the sixth, from the two results of `tanh(x)`."""
    if N <= 2:
        return (t, s, -2 * t * s)[N]
    else:
        higher = (4 - 6 * s, t * (24 * s - 8), 16 + 120 * s * (s - 1), t * (s * (480 - 720 * s) - 32))
        return s * higher[N - 3]


@triton.jit
def sinc_series(square, N: tl.constexpr):
    """Derivative `N` of `sin(u) / u`, divided by `u` if `N` is odd, from `u²` by Taylor's series.

    It holds for `|u|` up to π/2 and, from the second derivative on, up to 3.
    """
    TERMS: tl.constexpr = (11 if square.dtype == tl.float64 else 7) + (7 if N > 1 else 0)
    total = tl.zeros_like(square)
    for n in tl.static_range(TERMS - 1, (N + 1) // 2 - 1, -1):
        total = total * square + (-1) ** n / (factorial(2 * n - N) * (2 * n + 1))
    return total


@triton.jit
def sin_cos_pi(t):
    """`sin(πt)` and `cos(πt)`, without the branches that `tl.sin` needs for huge angles."""
    t -= 2 * tl.floor(0.5 * t + 0.5)
    a = tl.where(tl.abs(t) > 0.5, tl.where(t < 0, -1.0, 1.0) - t, t) * PI
    b = (0.5 - tl.abs(t)) * PI
    return a * sinc_series(a * a, 0), b * sinc_series(b * b, 0)

# mypy: allow-untyped-defs, disable-error-code="assignment, misc"
"""Each basis as one formula: derivative `N` of curve `g` at `x`.

`x`, `g` and `grid`, which points at the input's row of the grid, broadcast against each other.
"""

import math
from typing import Any

import triton
import triton.language as tl

from ...functions import splines
from .elementary import LOG2_E, limited, logistic, relu, tanh

MIN_GAP = tl.constexpr(splines.MIN_GAP)


@triton.jit
def silu(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    tl.static_assert(N <= 5)
    s, p = logistic(x)
    q = 1 - 2 * s
    sigmoid = (s, p, p * q, p * (1 - 6 * p), p * q * (1 - 12 * p), p * (1 - 30 * p + 120 * p * p))
    if N == 0:
        return x * s
    else:
        return x * sigmoid[N] + N * sigmoid[N - 1]


@triton.jit
def _distance(x, g, grid):
    """From centre `g` to `x` in widths, and the slope of that."""
    per_width = tl.load(grid).to(x.dtype)
    return (x - tl.load(grid + 1 + g).to(x.dtype)) * per_width, per_width


@triton.jit
def rbf(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    u, per_width = _distance(x, g, grid)
    value = tl.exp2(u * u * -LOG2_E)
    return value if N == 0 else limited(u, 32.0) * value * (-2 * per_width)


@triton.jit
def rswaf(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    u, per_width = _distance(x, g, grid)
    t, value = tanh(u)
    return value if N == 0 else t * value * (-2 * per_width)


@triton.jit
def fourier(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    frequency = (g // 2 + 1).to(x.dtype)
    sine, cosine = tl.sin(x * frequency), tl.cos(x * frequency)
    if N == 0:
        return tl.where(g % 2 == 0, cosine, sine)
    else:
        return tl.where(g % 2 == 0, -sine, cosine) * frequency


@triton.jit
def _polynomial(x, g, FOLLOWING: tl.constexpr, DEGREE: tl.constexpr, N: tl.constexpr):
    t, chain = tanh(x)
    previous, current = 0 * t + 1, t
    previous_slope, slope = 0 * t, 0 * t + 1
    chosen = tl.where(g == 0, previous, current) if N == 0 else tl.where(g == 0, previous_slope, slope)
    for n in tl.range(1, DEGREE, loop_unroll_factor=max(DEGREE - 1, 1) if DEGREE <= 8 else 1):
        previous_slope, slope = slope, FOLLOWING(n, current + t * slope, previous_slope)
        previous, current = current, FOLLOWING(n, t * current, previous)
        chosen = tl.where(g == n + 1, current if N == 0 else slope, chosen)
    return chosen if N == 0 else chosen * chain


@triton.jit
def _following_chebyshev(n, raised, previous):
    return 2 * raised - previous


@triton.jit
def _following_legendre(n, raised, previous):
    return raised + (raised - previous) * (n / tl.cast(n + 1, raised.dtype))


@triton.jit
def chebyshev(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    return _polynomial(x, g, _following_chebyshev, ORDER, N)


@triton.jit
def legendre(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    return _polynomial(x, g, _following_legendre, ORDER, N)


@triton.jit
def _in_steps(x, grid):
    """`x` in intervals of an even grid from its low end, and the slope of that."""
    density = tl.load(grid + 1).to(x.dtype)
    return limited((x - tl.load(grid).to(x.dtype)) * density, 65536.0), density


@triton.jit
def _reciprocal(gap):
    return tl.where(gap > MIN_GAP, 1 / gap, 0.0)


@triton.jit
def _cox_de_boor(x, knots, EVEN: tl.constexpr, ORDER: tl.constexpr, N: tl.constexpr):
    """Derivative `N` of the one B-spline on `ORDER + 2` knots."""
    values = ()
    for j in tl.static_range(ORDER + 1):
        values += (((x >= knots[j]) & (x < knots[j + 1]) & (N <= ORDER)).to(x.dtype),)
    x = tl.where((x < knots[0]) | (x >= knots[ORDER + 1]), knots[0], x)
    for degree in tl.static_range(1, ORDER + 1):
        shares = ()
        for j in tl.static_range(ORDER + 2 - degree):
            shares += (values[j] * (1 / degree if EVEN else _reciprocal(knots[j + degree] - knots[j])),)
        values = ()
        for j in tl.static_range(ORDER + 1 - degree):
            if degree > ORDER - N:
                values += (degree * (shares[j] - shares[j + 1]),)
            else:
                values += ((x - knots[j]) * shares[j] + (knots[j + degree + 1] - x) * shares[j + 1],)
    return values[0]


@triton.constexpr_function
def _power_weight(order, n, j):
    return (-1) ** j * math.comb(order + 1, j) / math.factorial(order - n)


@triton.jit
def _times_power(value, base, EXPONENT: tl.constexpr):
    for _ in tl.static_range(EXPONENT):
        value *= base
    return value


@triton.jit
def even_spline(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    t, density = _in_steps(x, grid)
    start = (g - ORDER).to(x.dtype)
    if N < ORDER and ORDER <= 5:
        # Truncated powers from the nearer end take a third of the work, but cancel at higher orders.
        u = t - (start + (ORDER + 1) / 2)
        value = tl.zeros_like(u)
        for j in tl.static_range(ORDER // 2 + 1):
            depth = relu(((ORDER + 1) / 2 - j) - tl.abs(u))
            value += _times_power(depth * _power_weight(ORDER, N, j), depth, ORDER - N - 1)
        if N % 2:
            value = tl.where(u > 0, -value, value)
    else:
        knots = ()
        for j in tl.static_range(ORDER + 2):
            knots += (start + j,)
        value = _cox_de_boor(t, knots, True, ORDER, N)
    return _times_power(value, density, N if N <= ORDER else 0)


@triton.jit
def uneven_spline(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    knots = ()
    for j in tl.static_range(ORDER + 2):
        knots += (tl.load(grid + g + j).to(x.dtype),)
    return _cox_de_boor(x, knots, False, ORDER, N)


@triton.jit
def _bump(along, chain, N: tl.constexpr):
    """ReLU-KAN's bump at a fraction `along` of its support."""
    along = limited(along, 2.0)
    root = relu(4 * along * (1 - along))
    return root * root if N == 0 else root * (8 - 16 * along) * chain


@triton.jit
def even_bump(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    t, density = _in_steps(x, grid)
    return _bump((t - (g - ORDER).to(x.dtype)) * (1 / (ORDER + 1)), density * (1 / (ORDER + 1)), N)


@triton.jit
def uneven_bump(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    start = tl.load(grid + g).to(x.dtype)
    chain = _reciprocal(tl.load(grid + g + ORDER + 1).to(x.dtype) - start)
    return _bump((x - start) * chain, chain, N)


@triton.jit
def even_interval(x, grid, LAYER: tl.constexpr):
    """The last knot at or below `x`: -1 if there is none, and past the last curve for a NaN."""
    t = tl.floor(_in_steps(x, grid)[0])
    return tl.maximum(tl.where(t == t, t, 65536.0).to(tl.int32) + LAYER.order, -1)


@triton.jit
def uneven_interval(x, grid, LAYER: tl.constexpr):
    """As `even_interval`, by bisection."""
    found = tl.full(x.shape, -1, tl.int32)
    for bit in tl.static_range(_bits(LAYER.grid_columns) - 1, -1, -1):
        probe = tl.minimum(found + (1 << bit), LAYER.grid_columns - 1)
        found = tl.where(x < tl.load(grid + probe).to(x.dtype), found, probe)
    return found


@triton.constexpr_function
def _bits(number):
    return number.bit_length()


_CURVES = {
    "base": silu,
    "rbf": rbf,
    "rswaf": rswaf,
    "fourier": fourier,
    "chebyshev": chebyshev,
    "legendre": legendre,
}
_LOCAL_CURVES = {"bs": (even_spline, uneven_spline), "relu": (even_bump, uneven_bump)}


def formulas(name: str, uneven: bool) -> tuple[Any, Any]:
    """A function's curve and, if it is local, how to find the interval that a value is in."""
    if name in _LOCAL_CURVES:
        return _LOCAL_CURVES[name][uneven], uneven_interval if uneven else even_interval
    return _CURVES[name], None

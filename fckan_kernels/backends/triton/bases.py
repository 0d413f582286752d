# mypy: allow-untyped-defs, disable-error-code="assignment, misc"
"""Each basis as one formula: derivative `N` of curve `g` at `x`.

`x`, `g` and `grid`, which points at the input's row of the grid, broadcast against each other.
"""

import math
from typing import Any

import triton
import triton.language as tl

from ...functions import splines
from .elementary import (
    LOG2_E,
    cosine_derivative,
    hermite,
    leibniz,
    limited,
    logistic,
    relu,
    tanh,
    tanh_derivative,
    times_power,
)

MIN_GAP = tl.constexpr(splines.MIN_GAP)
SQRT_HALF = tl.constexpr(math.sqrt(0.5))
NORMAL_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))


@triton.jit
def _sigmoid(s, bell, N: tl.constexpr):
    """Derivative `N` of the sigmoid, which is a shifted and scaled `tanh`, from the results of `logistic`."""
    return (s, bell)[N] if N < 2 else tanh_derivative(2 * s - 1, 4 * bell, N) / 2 ** (N + 1)


@triton.jit
def silu(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    s, bell = logistic(x)
    return x * s if N == 0 else x * _sigmoid(s, bell, N) + N * _sigmoid(s, bell, N - 1)


@triton.jit
def _normal(u, density, N: tl.constexpr):
    """Derivative `N` of the standard normal distribution at `u`, given its density there."""
    return 0.5 + 0.5 * tl.erf(u * SQRT_HALF) if N == 0 else density * hermite(u, N - 1, 1)


@triton.jit
def gelu(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    u = limited(x, 64.0)
    density = tl.exp2(u * u * (-0.5 * LOG2_E)) * NORMAL_PEAK
    return (
        x * _normal(u, density, 0) if N == 0 else u * _normal(u, density, N) + N * _normal(u, density, N - 1)
    )


@triton.constexpr_function
def base_curve(layer):
    """The formula of `layer`'s base term."""
    return gelu if layer.base == "gelu" else silu


@triton.jit
def linear(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    return x if N == 0 else tl.zeros_like(x) + (1 if N == 1 else 0)


@triton.jit
def _distance(x, g, grid):
    """The distance from centre `g` to `x` in widths, and its derivative by `x`."""
    per_width = tl.load(grid).to(x.dtype)
    return (x - tl.load(grid + 1 + g).to(x.dtype)) * per_width, per_width


@triton.jit
def rbf(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    u, per_width = _distance(x, g, grid)
    value = tl.exp2(u * u * -LOG2_E)
    return times_power(value * hermite(limited(u, 32.0), N, 2), per_width, N)


@triton.jit
def rswaf(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    u, per_width = _distance(x, g, grid)
    t, s = tanh(u)
    return times_power(tanh_derivative(t, s, N + 1), per_width, N)


@triton.jit
def fourier(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    frequency = (g // 2 + 1).to(x.dtype)
    sine, cosine = tl.sin(x * frequency), tl.cos(x * frequency)
    value = tl.where(g % 2 == 0, cosine_derivative(sine, cosine, N), cosine_derivative(sine, cosine, N + 3))
    return times_power(value, frequency, N)


@triton.jit
def _polynomial(x, g, FOLLOWING: tl.constexpr, DEGREE: tl.constexpr, N: tl.constexpr):
    """Derivative `N` of polynomial `g` of `tanh(x)`, by the recurrence `FOLLOWING`.

    `t`, `previous` and `current` each hold a value and its derivatives up to `N`.
    """
    value, s = tanh(x)
    t, previous = (value,), (0 * value + 1,)
    for k in tl.static_range(1, N + 1):
        t, previous = t + (tanh_derivative(value, s, k),), previous + (0 * value,)  # noqa: RUF005
    current, chosen = t, tl.where(g == 0, previous[N], t[N])
    for n in tl.range(1, DEGREE, loop_unroll_factor=max(DEGREE - 1, 1) if DEGREE <= 8 else 1):
        following = ()
        for k in tl.static_range(N + 1):
            following += (FOLLOWING(n, leibniz(t, current, k), previous[k]),)
        previous, current = current, following
        chosen = tl.where(g == n + 1, current[N], chosen)
    return chosen


@triton.jit
def _following_chebyshev(n, t_times_current, previous):
    return 2 * t_times_current - previous


@triton.jit
def _following_legendre(n, t_times_current, previous):
    return t_times_current + (t_times_current - previous) * (n / tl.cast(n + 1, t_times_current.dtype))


@triton.jit
def chebyshev(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    return _polynomial(x, g, _following_chebyshev, ORDER, N)


@triton.jit
def legendre(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    return _polynomial(x, g, _following_legendre, ORDER, N)


@triton.jit
def _in_steps(x, grid):
    """How many intervals `x` is above the low end of an even grid, and the derivative of that by `x`."""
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
def even_spline(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    t, density = _in_steps(x, grid)
    start = (g - ORDER).to(x.dtype)
    if N < ORDER and ORDER <= 5:
        # Truncated powers from the nearer end take a third of the work, but cancel at higher orders.
        u = t - (start + (ORDER + 1) / 2)
        value = tl.zeros_like(u)
        for j in tl.static_range(ORDER // 2 + 1):
            depth = relu(((ORDER + 1) / 2 - j) - tl.abs(u))
            value += times_power(depth * _power_weight(ORDER, N, j), depth, ORDER - N - 1)
        if N % 2:
            value = tl.where(u > 0, -value, value)
    else:
        knots = ()
        for j in tl.static_range(ORDER + 2):
            knots += (start + j,)
        value = _cox_de_boor(t, knots, True, ORDER, N)
    return times_power(value, density, N if N <= ORDER else 0)


@triton.jit
def uneven_spline(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    knots = ()
    for j in tl.static_range(ORDER + 2):
        knots += (tl.load(grid + g + j).to(x.dtype),)
    return _cox_de_boor(x, knots, False, ORDER, N)


@triton.jit
def _bump(x, start, end, per_length, N: tl.constexpr):
    """ReLU-KAN's bump on `[start, end)`, and its derivatives along that support."""
    along = limited((x - start) * per_length, 2.0)
    root = relu(4 * along * (1 - along))
    if N < 2:
        return root * root if N == 0 else root * (8 - 16 * along)
    else:
        higher = (32 - 48 * root, 384 * along - 192, 0 * along + 384, 0 * along)
        return tl.where((x < start) | (x >= end), 0.0, higher[N - 2])


@triton.jit
def even_bump(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    t, density = _in_steps(x, grid)
    start = (g - ORDER).to(x.dtype)
    value = _bump(t, start, start + (ORDER + 1), 1 / (ORDER + 1), N)
    return times_power(value, density * (1 / (ORDER + 1)), N)


@triton.jit
def uneven_bump(x, g, grid, ORDER: tl.constexpr, N: tl.constexpr):
    start, end = tl.load(grid + g).to(x.dtype), tl.load(grid + g + ORDER + 1).to(x.dtype)
    per_length = _reciprocal(end - start)
    return times_power(_bump(x, start, end, per_length, N), per_length, N)


@triton.jit
def even_interval(x, grid, LAYER: tl.constexpr):
    """The index of the last knot at or below `x`: -1 if there is none, and past the last curve for a NaN."""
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
    "gelu": gelu,
    "linear": linear,
    "rbf": rbf,
    "rswaf": rswaf,
    "fourier": fourier,
    "chebyshev": chebyshev,
    "legendre": legendre,
}
_LOCAL_CURVES = {"bs": (even_spline, uneven_spline), "relu": (even_bump, uneven_bump)}


def formulas(name: str, uneven: bool) -> tuple[Any, Any]:
    """A function's curve and, if it is local, the function that finds the interval that a value is in."""
    if name in _LOCAL_CURVES:
        return _LOCAL_CURVES[name][uneven], uneven_interval if uneven else even_interval
    return _CURVES[name], None

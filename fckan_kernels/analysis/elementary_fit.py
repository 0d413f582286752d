"""The four numbers of `a · f(b · t + c) + d` that come nearest to a curve."""

import math

import torch
from torch import Tensor

from ..functions.elementary import Elementary
from ..training.least_squares.levenberg import Local, minimize
from ..training.output_units import spreads_of

# How many of the points the search sees, how many of its starts are then fitted, and for how many steps.
POINTS, DESCENTS, STEPS = 400, 4, 40
# The penalty on a². Without it, a sine fitted to a parabola lets `a` grow until rounding spoils the result.
RIDGE = 1e-11
# The error counts this much more for each unit of `b`. On few distinct inputs many frequencies fit equally
# well, and the lowest should win.
SPEED_COST = 1e-3
# The argument stays this far inside its domain, so that rounding cannot take it out.
MARGIN = 1e-6


def _steps(low: float, high: float, count: int) -> Tensor:
    return torch.linspace(low, high, count, dtype=torch.float64)


def _signed(values: Tensor) -> Tensor:
    return torch.cat([values, -values])


def _domain(function: Elementary) -> tuple[float, float]:
    """The range that the argument must stay in. It has no pole, since the curve to fit is finite."""
    if function.exponent is not None and function.exponent < 0:
        return 0.0, math.inf
    return (-math.pi / 2, math.pi / 2) if function.name == "tan" else function.domain


def _starts(function: Elementary) -> Tensor:
    """Rows of `(b, c)` to search, for inputs from -1 to 1."""
    low, high = _domain(function)
    one, rates = _steps(1, 1, 1), _steps(-2, 4, 25).exp()
    if function.exponent == 1:
        return torch.cartesian_prod(one, 0 * one)
    if math.isfinite(high):  # map the inputs to many parts of the domain, most of them near its ends
        first, last = torch.combinations(high * _steps(-4, 4, 25).tanh()).unbind(1)
        return torch.stack([last - first, last + first], dim=1) / 2
    if low == 0:
        return torch.cartesian_prod(_signed(one), 1 + _steps(-12, 4, 49).exp())
    if function.exponent is not None or function.name == "abs":
        return torch.cartesian_prod(one, _steps(-3.5, 3.5, 71).sinh())
    if function.name == "exp":
        return torch.cartesian_prod(_signed(rates), 0 * one)
    if function.name in ("sin", "cos"):
        return torch.cartesian_prod(_steps(0.5, 100, 200), math.pi / 8 * _steps(-4, 3, 8))
    rate, centre = torch.cartesian_prod(rates, _steps(-1.8, 1.8, 41).sinh()).unbind(1)
    return torch.stack([rate, -rate * centre], dim=1)


def _search(function: Elementary, t: Tensor, y: Tensor) -> Tensor:
    """The best of `_starts`, each with the `a` and `d` that suit it, as rows of `(a, b, c, d)`."""
    b, c = _starts(function).unbind(1)
    values = function(b[:, None] * t + c[:, None])
    means = values.mean(1)
    values = values - means[:, None]
    a = (values @ y / len(y)) / (values.square().mean(1) + RIDGE)
    errors = (a[:, None] * values - y).square().mean(1) + RIDGE * a**2
    best = (errors.nan_to_num(math.inf) * (1 + SPEED_COST * b.abs())).argsort(stable=True)[:DESCENTS]
    return torch.stack([a, b, c, -a * means], dim=1)[best]


def _descend(function: Elementary, t: Tensor, y: Tensor, start: Tensor) -> tuple[float, Tensor]:
    low, high = _domain(function)

    def loss(numbers: Tensor) -> float:
        a, b, c, d = numbers.tolist()
        if not low < c - abs(b) * (1 + MARGIN) <= c + abs(b) * (1 + MARGIN) < high:
            return math.inf
        return float((a * function(b * t + c) + d - y).square().mean()) + RIDGE * a * a

    def linearize(numbers: Tensor) -> Local:
        a, b, c, d = numbers.tolist()
        with torch.enable_grad():
            u = (b * t + c).requires_grad_()
            values = function(u)
            derivatives = a * torch.autograd.grad(values.sum(), u)[0]
        values = values.detach()
        jacobian = torch.stack([values, derivatives * t, derivatives, torch.ones_like(t)])
        gradient, curvature = jacobian @ (a * values + d - y) / len(t), jacobian @ jacobian.T / len(t)
        gradient[0] += RIDGE * a
        curvature[0, 0] += RIDGE
        return Local(loss(numbers), gradient, curvature, loss)

    numbers = minimize(linearize, start, STEPS, scaled=True)[0]
    return (loss(numbers) + RIDGE) * (1 + SPEED_COST * abs(float(numbers[1]))), numbers


def fit_elementary(function: Elementary, t: Tensor, y: Tensor) -> tuple[float, float, float, float]:
    """`(a, b, c, d)` for the points `(t, y)`, which are float64 vectors on the CPU in any units."""
    with torch.device("cpu"):
        order = t.argsort()
        if len(t) > POINTS:  # thin them unevenly: on evenly spaced ones a fast wave can look like a slow one
            along = _steps(0, 1, POINTS)
            order = order[((along + along * (1 - along) / 4) * (len(t) - 1)).round().long()]
        t, y = t[order], y[order]
        centre, half_range = float(t[0] + t[-1]) / 2, float(t[-1] - t[0]) / 2 or 1.0
        mean, spread = float(y.mean()), float(spreads_of(y[:, None]))
        t, y = (t - centre) / half_range, (y - mean) / spread
        found = (_descend(function, t, y, start) for start in _search(function, t, y))
        a, b, c, d = min(found, key=lambda each: each[0])[1].tolist()
    return a * spread, b / half_range, c - b * centre / half_range, d * spread + mean

"""Whether a small residual means a right answer.

The residuals are taken for noise, and the curvature turns them into a standard error of the solution, as in
`fit`. That is large where a growing mode costs almost no residual, where the model is too coarse, and where
the conditions leave something open.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..least_squares.jacobian import add_gram, jacobian, trained
from ..least_squares.neighbours import misfit_share
from ..least_squares.posterior import covariance_root, standard_errors
from .between import in_unit_box, midpoints, residuals_between
from .condition import Condition

# The largest standard error that passes at any point, as a share of the solution's spread. On some 45
# solves of seven equations, answers within 1 % had at most 0.05, and those off by over 15 % at least 0.28.
MAX_ERROR = 0.1
# A residual that is `BETWEEN` times as large between the points as on them must meet this stricter limit.
BETWEEN, MAX_ERROR_BETWEEN = 30.0, 0.003
# Residuals average out over at most this many rows: more points on a wrong answer do not make it right.
MAX_ROWS = 400
# The noise of measurements is no fault of the solver's, so only this share of its variance counts.
NOISE_SHARE = 0.05
# A constant is undetermined if its error is over this share of its size, or if the other unknowns multiply
# its variance by more than `MAX_INFLATION`, which only rounding keeps finite.
MAX_CONSTANT_ERROR, MAX_INFLATION = 0.5, 1e12
# Before the equations are seen, the solution may be off by this many spreads, and a constant by this many
# times its size.
SOLUTION_PRIOR, CONSTANT_PRIOR = 100.0, 1e3
# The solution is examined on at most this many points.
POINTS = 500


class Verdict(NamedTuple):
    """`fault` is empty if the answer has passed. `error` is the solution's, and `errors` the constants'."""

    fault: str
    error: float
    errors: Tensor


def _variances(condition: Condition, residuals: Tensor, others: Tensor) -> tuple[float, float]:
    """The variance of the condition's mean residual, by its own points and by the `others` between them."""
    squares, rows = residuals.square(), min(len(residuals), MAX_ROWS)
    if (between := residuals_between(condition, residuals, others)) is not None:
        return float(squares.mean()) / rows, float(squares.mean().maximum(between.square().mean())) / rows
    share = misfit_share(in_unit_box(condition.points), residuals, doubt=2.5)
    variance = float((squares * (share / rows + NOISE_SHARE / len(residuals))).mean())
    return variance, variance


def _solution_derivatives(model: nn.Module, points: Tensor, columns: int) -> Tensor:
    """`[points, out, columns]`: the derivatives of the outputs, each as a share of its spread."""
    if not trained(model):
        return points.new_zeros(1, 1, columns)
    outputs, derivatives = jacobian(model, points[:: 1 + len(points) // POINTS])
    spreads = outputs.std(0, correction=0).maximum(1e-2 * outputs.abs().amax(0))
    spreads = spreads.clamp(min=1e-6 * float(spreads.max()) + 1e-100)
    return nn.functional.pad(derivatives / spreads[:, None], (0, columns - derivatives.shape[2]))


def judge(
    model: nn.Module, conditions: list[Condition], units: Tensor, constants: list[Tensor], in_time: bool
) -> Verdict:
    """`constants` holds the indices of each constant among the trained values."""
    curvature, scatter, variances = units.new_zeros(len(units), len(units)), [], []
    others = [midpoints(each.points, max(len(each.points) for each in conditions)) for each in conditions]
    for condition, points in zip(conditions, others, strict=True):
        residuals, derivatives = condition.jacobian()
        add_gram(curvature, derivatives.mul_(units / math.sqrt(len(residuals))))
        scatter.append((derivatives, float(residuals.square().mean()) / len(residuals)))
        variances.append(_variances(condition, residuals.view(len(points), -1), points))
    on, between = (sum(each) for each in zip(*variances, strict=True))
    solution = _solution_derivatives(model, torch.cat(others), len(units)) * units
    prior = torch.full_like(units, float(solution.square().sum(2).mean()) / SOLUTION_PRIOR**2)
    for index in constants:
        prior[index] = CONSTANT_PRIOR**-2
    root = covariance_root(curvature + (between * prior).diag())
    error = math.sqrt(between) * float(standard_errors(solution, root).max())

    # Each condition has a noise of its own, but the loss counts them alike: hence the sandwich estimate.
    errors, undetermined = torch.full_like(units, math.nan), []
    values = torch.cat([each.detach().flatten() for each in conditions[0].trained]) / units
    for k, index in enumerate(constants):
        columns = root.T @ root[:, index]
        sandwich = sum(noise * (derivatives @ columns).square().sum(0) for derivatives, noise in scatter)
        own = root[:, index].square().sum(0)
        limit = (MAX_CONSTANT_ERROR * values[index].abs().clamp(min=1)).square()
        is_open = (between * own > limit) | (own * curvature.diagonal()[index] > MAX_INFLATION)
        errors[index] = torch.where(is_open, math.inf, sandwich**0.5 * units[index])
        undetermined += [f"constants[{k}]"] * bool((is_open | (sandwich > limit)).any())

    worst = max(zip(conditions, variances, strict=True), key=lambda each: each[1][1])[0].name
    try_time = "" if in_time else " If an input is time, pass its index as time=."
    if undetermined and error <= MAX_ERROR:
        fault = (
            f"The conditions do not determine {' and '.join(undetermined)}: other values fit as well. Fix "
            "one constant, merge those that only act together, or add measurements."
        )
    elif between > BETWEEN**2 * on and error > MAX_ERROR_BETWEEN:
        fault = (
            f"The residual of {worst} is {math.sqrt(between / max(on, 1e-300)):,.0f} times as large between "
            "the points as on them. Use more points, above all where the solution changes fast, or a "
            f"smaller model.{try_time}"
        )
    elif not error <= MAX_ERROR:
        amount = f"{error:.0%} of its spread" if error < 1 else "its whole size"
        fault = (
            f"The solution may be off by {amount}: the residual, largest in {worst}, does not pin it down. "
            "Try a finer grid, more points or more steps, and check that no initial or boundary condition is "
            f"missing.{try_time}"
        )
    else:
        fault = ""
    return Verdict(fault, error, errors)

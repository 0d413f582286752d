"""Whether a small residual means a right answer.

The curvature of the loss says how far each residual can move the solution. That is far where a growing mode
costs almost no residual, where the model is too coarse, and where the conditions leave something open.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..least_squares.jacobian import add_gram, jacobian, trained
from ..least_squares.neighbours import misfit_share
from ..least_squares.posterior import covariance_root, standard_errors
from .between import in_unit_box, midpoints, residuals_between
from .condition import Condition, differ

# The largest possible error that passes, as a share of the solution's spread. On about 100 solves, smooth
# answers within 1 % had at most 0.09, and those that were off by 25 % or more at least 0.13.
MAX_ERROR = 0.1
# A residual that is `BETWEEN` times as large between the points as on them must meet this stricter limit.
BETWEEN, MAX_ERROR_BETWEEN = 30.0, 0.01
# Against the priors below, a condition counts for at most this many rows.
MAX_ROWS = 400
# The noise of measurements is no fault of the solver's, so only this share of its variance counts.
NOISE_SHARE = 0.05
# A constant is undetermined if its error is over this share of its size, or if the other unknowns multiply
# its variance by more than `MAX_INFLATION`, which only rounding keeps finite.
MAX_CONSTANT_ERROR, MAX_INFLATION = 0.5, 1e12
# Before the equations are seen, the solution may be off by this many spreads, and a constant by this many
# times its size.
SOLUTION_PRIOR, CONSTANT_PRIOR = 100.0, 1e3
# A change of the weights is free if its curvature is below `ROUNDING` of the average. The solution is left
# open if free changes give it over `MAX_FREE_SHARE` of the movement that all changes give it.
ROUNDING, MAX_FREE_SHARE = 1e-14, 0.01
# The solution is examined on at most this many points.
POINTS = 500


class Verdict(NamedTuple):
    """`fault` is empty if the answer has passed. `error` is the solution's, and `errors` the constants'."""

    fault: str
    error: float
    errors: Tensor


class _Examined(NamedTuple):
    """One condition at the answer.

    Attributes:
        residuals: `[rows, k]`.
        derivatives: Theirs, `[rows · k, columns]`, divided by the root of their number as in the loss.
        on, between: The variance of the mean residual, judged on the points and between them.
        systematic: The part of the mean squared residual that does not average out over the rows.
    """

    residuals: Tensor
    derivatives: Tensor
    on: float
    between: float
    systematic: float


def _examine(condition: Condition, others: Tensor, units: Tensor) -> _Examined:
    """`others` are points between the condition's own."""
    residuals, derivatives = condition.jacobian()
    derivatives.mul_(units / math.sqrt(len(residuals)))
    residuals = residuals.view(len(others), -1)
    squares, rows = residuals.square(), min(len(residuals), MAX_ROWS)
    if (between := residuals_between(condition, residuals, others)) is not None:
        larger = float(squares.mean().maximum(between.square().mean()))
        return _Examined(residuals, derivatives, float(squares.mean()) / rows, larger / rows, larger)
    misfit = float((squares * misfit_share(in_unit_box(condition.points), residuals, doubt=2.5)).mean())
    noise = NOISE_SHARE * float(squares.mean()) / len(residuals)
    return _Examined(residuals, derivatives, misfit / rows + noise, misfit / rows + noise, misfit + noise)


def _solution_derivatives(model: nn.Module, points: Tensor, columns: int) -> Tensor:
    """`[points, out, columns]`: the derivatives of the outputs, each as a share of its spread."""
    if not trained(model):
        return points.new_zeros(1, 1, columns)
    outputs, derivatives = jacobian(model, points[:: 1 + len(points) // POINTS])
    spreads = outputs.std(0, correction=0).maximum(1e-2 * outputs.abs().amax(0))
    spreads = spreads.clamp(min=1e-5 * float(spreads.max()) + 1e-100)
    return nn.functional.pad(derivatives / spreads[:, None], (0, columns - derivatives.shape[2]))


def _curvature(examined: list[_Examined], weights: list[float]) -> Tensor:
    columns = examined[0].derivatives.shape[1]
    total = examined[0].derivatives.new_zeros(columns, columns)
    for each, weight in zip(examined, weights, strict=True):
        add_gram(total, each.derivatives, weight)
    return total


def _possible_error(examined: list[_Examined], solution: Tensor, root: Tensor, prior: Tensor) -> float:
    """The root mean square error of the worst output, if all residuals push the solution the same way.

    They often do: a pendulum on a coarse grid loses a little energy in every swing. `prior` is each value's
    prior precision times the squared variance of the residuals, and covers what they do not decide.
    """
    influence = solution @ root.T @ root
    pushes = _curvature(examined, [each.systematic for each in examined])
    pushed = ((influence @ pushes) * influence).sum(2).abs().mean(0).max()
    return math.sqrt(pushed + (influence.square() @ prior).max())


def _is_left_open(examined: list[_Examined], solution: Tensor) -> bool:
    """Whether the solution can move with no change in any residual, however small the residuals are."""
    # The conditions count alike here, so that a boundary is not lost in the rounding of a stiff equation.
    curvature = _curvature(examined, [float(each.derivatives.norm() + 1e-100) ** -2 for each in examined])
    least = ROUNDING / len(curvature)
    curvature.diagonal().add_(least)
    free = standard_errors(solution, covariance_root(curvature)) * math.sqrt(least)
    return bool((free.norm(dim=0) > MAX_FREE_SHARE * solution.norm(dim=(0, 2))).any())


def _only_in_ratios(examined: list[_Examined], values: Tensor, is_constant: Tensor) -> Tensor:
    """Which constants multiply every term of their equations, as `m` and `k` do in `m u'' + k u`.

    Only their ratios are determined, and the loss is least where all are 0.
    """
    proportional, anchored = [], torch.zeros_like(is_constant)
    for each in examined:
        derivatives = each.derivatives.view(*each.residuals.shape, -1).unbind(1)
        for residual, own in zip(each.residuals.T / each.residuals.numel() ** 0.5, derivatives, strict=True):
            read = own.any(0) & is_constant
            # A proportional residual equals the sum of each constant times the derivative in it.
            if differ(own[:, read] @ values[read], residual):
                anchored |= read
            else:
                proportional.append(read)
    found = [read for read in proportional if not (read & anchored).any()]
    return torch.stack([torch.zeros_like(anchored), *found]).any(0)


def judge(
    model: nn.Module, conditions: list[Condition], units: Tensor, constants: list[Tensor], in_time: bool
) -> Verdict:
    """`constants` holds the indices of each constant among the trained values."""
    others = [midpoints(each.points, max(len(each.points) for each in conditions)) for each in conditions]
    examined = [_examine(each, points, units) for each, points in zip(conditions, others, strict=True)]
    on, between = sum(each.on for each in examined), sum(each.between for each in examined)
    solution = _solution_derivatives(model, torch.cat(others), len(units)) * units
    prior = torch.full_like(units, float(solution.square().sum(2).mean()) / SOLUTION_PRIOR**2)
    is_constant = torch.zeros_like(units, dtype=torch.bool)
    for index in constants:
        prior[index], is_constant[index] = CONSTANT_PRIOR**-2, True
    curvature = _curvature(examined, [1.0] * len(examined))
    root = covariance_root(curvature + (between * prior).diag())
    error = _possible_error(examined, solution, root, between**2 * prior)

    # Each condition has a noise of its own, but the loss counts them alike: hence the sandwich estimate.
    errors, undetermined = torch.full_like(units, math.nan), []
    values = torch.cat([each.detach().flatten() for each in conditions[0].trained]) / units
    in_ratios = _only_in_ratios(examined, values, is_constant)
    for k, index in enumerate(constants):
        columns = root.T @ root[:, index]
        sandwich = sum(
            (each.derivatives @ columns).square().mean(0) * each.residuals.square().mean()
            for each in examined
        )
        own = root[:, index].square().sum(0)
        limit = (MAX_CONSTANT_ERROR * values[index].abs().clamp(min=1)).square()
        inflation = own * curvature.diagonal()[index]
        is_open = (between * own > limit) | (inflation > MAX_INFLATION) | in_ratios[index]
        errors[index] = torch.where(is_open, math.inf, sandwich**0.5 * units[index])
        undetermined += [f"constants[{k}]"] * bool((is_open | (sandwich > limit)).any())

    worst = max(zip(conditions, examined, strict=True), key=lambda each: each[1].between)[0].name
    try_time = "" if in_time else " If an input is time, pass its index as time=."
    if undetermined and (error <= MAX_ERROR or in_ratios.any()):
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
    elif _is_left_open(examined, solution):
        fault = (
            "Other solutions satisfy the conditions as well. Check that no initial or boundary condition is "
            "missing, and use more points than the model has parameters."
        )
    else:
        fault = ""
    return Verdict(fault, error, errors)

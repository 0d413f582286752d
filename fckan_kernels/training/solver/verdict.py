"""Whether a small residual means a right answer.

An answer is right if a richer model, fitted on more points, would give the same one and be sure of it. It
would give another where the model is too coarse or the points too few. It would not be sure where a growing
mode costs almost no residual, or where the model has followed the noise.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..least_squares.error_bars import WIDENING
from ..least_squares.jacobian import add_gram, jacobian, trained
from ..least_squares.posterior import covariance_root, standard_errors
from .between import midpoints, reads_row_data, usable_points
from .condition import Condition, differ
from .richer import Linearized, RicherFit, Waves

# The largest error or standard error that passes, as a share of an output's spread. With measurements the
# standard error may reach `MAX_UNCERTAINTY`, since their noise is no fault of the solver's.
MAX_ERROR, MAX_UNCERTAINTY = 0.02, 0.1
# An output's spread counts as at least this share of its size.
MIN_SPREAD = 0.01
# An output may be meant to be zero if the richer model would leave less than this share of it, or if it is
# below `LOST` of the largest output. Its size is then that of the largest other output, or else 1.
VANISHING, LOST = 0.3, 1e-12
# The points get the blame for a fault if a residual is this many times as large between them as on them.
BETWEEN = 10.0
# In deciding whether a constant is determined, a condition counts for at most this many rows.
MAX_ROWS = 400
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
        on, between: The mean squared residual on the points, and between them if it can be taken there.
        parts: The condition for the richer model, on both sets of points.
        is_measured: Whether the condition reads data for each row, and so may have noise. Two rows do not
            count, since they are usually the two ends of an interval.
    """

    residuals: Tensor
    derivatives: Tensor
    on: float
    between: float
    parts: list[Linearized]
    is_measured: bool


def _examine(condition: Condition, others: Tensor, units: Tensor, waves: Waves) -> _Examined:
    """`others` are points between the condition's own."""

    def linearized(points: Tensor) -> Linearized:
        residuals, derivatives = condition.jacobian(points)
        share = len(residuals) ** -0.5
        derivatives = derivatives.nan_to_num_(0, 0, 0).mul_(units * share)
        return Linearized(points, residuals * share, derivatives, waves.jacobian(condition, points) * share)

    own, residuals = linearized(condition.points), condition.residuals().detach()
    is_measured = len(residuals) > 2 and reads_row_data(condition, residuals)
    between = None if is_measured or others.equal(condition.points) else usable_points(condition, others)
    # Where there are no new points, the own ones count twice, so that the conditions still count alike.
    doubled = (each * 2**0.5 for each in own[1:])
    parts = [Linearized(own.points, *doubled)] if between is None else [own, linearized(between)]
    squares = [float(each.residuals.square().sum()) for each in (own, own if between is None else parts[1])]
    return _Examined(residuals, own.in_weights, squares[0], squares[1], parts, is_measured)


def _spreads(outputs: Tensor) -> Tensor:
    return outputs.std(0, correction=0).maximum(MIN_SPREAD * outputs.abs().amax(0))


def _may_be_zero(conditions: list[Condition], chosen: Tensor) -> bool:
    """Whether setting the `chosen` outputs to zero satisfies every residual that reads no other output.

    A start of 1e-9 does not allow it, and may grow to any size.
    """

    def residuals(others: float) -> Tensor:
        def scale(model: nn.Module, arguments: object, output: Tensor) -> Tensor:
            return (output.reshape(-1, len(chosen)) * others * ~chosen).view_as(output)

        with conditions[0].model.register_forward_hook(scale):
            return torch.cat([each.residuals().detach().norm(dim=0) for each in conditions])

    plain = residuals(1.0)
    return bool(((plain == 0) | (plain != residuals(1.5))).all())


def _final_spreads(conditions: list[Condition], outputs: Tensor, moved: Tensor) -> Tensor:
    """What each output's errors are measured against."""
    sizes, left = outputs.abs().amax(0), (outputs + moved).abs().amax(0)
    is_zero = (left <= VANISHING * sizes) | (sizes <= LOST * sizes.max())
    if not (is_zero.any() and _may_be_zero(conditions, is_zero)):
        return _spreads(outputs)
    largest = 1.0 if is_zero.all() else float(sizes[~is_zero].max())
    return torch.where(is_zero, MIN_SPREAD * largest, _spreads(outputs))


def _worst_share(errors: Tensor, spreads: Tensor) -> float:
    return float((errors / spreads).square().mean(0).max().sqrt())


def _solution(model: nn.Module, points: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs, `[points, out]`, and their derivatives in all trained values."""
    if not trained(model):
        return points.new_ones(len(points), 1), points.new_zeros(len(points), 1, len(units))
    outputs, derivatives = jacobian(model, points)
    return outputs, nn.functional.pad(derivatives, (0, len(units) - derivatives.shape[2])) * units


def _left_out_errors(
    condition: Condition, part: Linearized, richer: RicherFit, waves: Waves, units: Tensor
) -> Tensor:
    """The outputs' standard errors on each point of `condition`, had that point been left out.

    Measurements have no residual between their points, and this stands in for it.
    """
    rows = len(condition.points)
    kept = (1 - richer.leverages(part).view(rows, -1).amax(1, keepdim=True)).clamp(min=1 / rows)
    points, kept = (each[:: 1 + rows // POINTS] for each in (condition.points, kept))
    errors = richer.at(_solution(condition.model, points, units)[1], waves(points))[1]
    return errors / kept.sqrt() * (1 + WIDENING * richer.used_up)


def _curvature(examined: list[_Examined], weights: list[float]) -> Tensor:
    columns = examined[0].derivatives.shape[1]
    total = examined[0].derivatives.new_zeros(columns, columns)
    for each, weight in zip(examined, weights, strict=True):
        add_gram(total, each.derivatives, weight)
    return total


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


def _constant_errors(
    examined: list[_Examined], values: Tensor, prior: Tensor, constants: list[Tensor]
) -> tuple[Tensor, Tensor, bool]:
    """For each trained value that is a constant, its standard error, and whether it is undetermined. And
    whether some constants are determined only in their ratios.
    """
    errors, is_constant = torch.full_like(values, math.nan), torch.zeros_like(values, dtype=torch.bool)
    if not constants:
        return errors, is_constant, False
    index = torch.cat(constants)
    is_constant[index] = True
    in_ratios = _only_in_ratios(examined, values, is_constant)
    variance = sum(max(each.on, each.between) / min(len(each.residuals), MAX_ROWS) for each in examined)
    curvature = _curvature(examined, [1.0] * len(examined))
    root = covariance_root(curvature + (variance * prior).diag())
    columns, own = root.T @ root[:, index], root[:, index].square().sum(0)
    # Each condition has a noise of its own, but the loss counts them alike: hence the sandwich estimate.
    sandwich = sum((each.derivatives @ columns).square().mean(0) * each.on for each in examined)
    limit = (MAX_CONSTANT_ERROR * values[index].abs().clamp(min=1)).square()
    is_open = (
        (variance * own > limit) | (own * curvature.diagonal()[index] > MAX_INFLATION) | in_ratios[index]
    )
    errors[index] = torch.where(is_open, math.inf, sandwich**0.5)
    return errors, is_constant.index_put((index,), is_open | (sandwich > limit)), bool(in_ratios.any())


def _amount(share: float) -> str:
    return f"{share:.0%} of its spread" if share < 1 else "its whole size"


def judge(
    model: nn.Module, conditions: list[Condition], units: Tensor, constants: list[Tensor], in_time: bool
) -> Verdict:
    """`constants` holds the indices of each constant among the trained values."""
    rows = max(len(each.points) for each in conditions)
    others = [midpoints(each.points, rows) for each in conditions]
    points = torch.cat(others)[:: 1 + sum(map(len, others)) // POINTS]
    outputs, solution = _solution(model, points, units)
    everywhere, width = torch.cat([*others, *(each.points for each in conditions)]), model(points).numel()
    waves = Waves(everywhere, width // len(points), len(units), rows)
    examined = [_examine(each, at, units, waves) for each, at in zip(conditions, others, strict=True)]

    # The prior is wide enough for the output that is the hardest to move by its spread.
    mobility = solution.square().sum(2).mean(0) / _spreads(outputs).clamp(min=1e-100).square()
    prior = torch.full_like(units, float(mobility.min()) / SOLUTION_PRIOR**2)
    for index in constants:
        prior[index] = CONSTANT_PRIOR**-2
    error = uncertainty = 0.0
    if trained(model):
        richer = RicherFit([part for each in examined for part in each.parts], prior)
        moved, errors = richer.at(solution, waves(points))
        spreads = _final_spreads(conditions, outputs, moved)
        error, uncertainty = _worst_share(moved, spreads), _worst_share(errors, spreads)
        for condition, each, at in zip(conditions, examined, others, strict=True):
            # These are measurements that fill the region, and not only a boundary.
            if each.is_measured and 2 * len(at) >= rows and not at.equal(condition.points):
                errors = _left_out_errors(condition, each.parts[0], richer, waves, units)
                uncertainty = max(uncertainty, _worst_share(errors, spreads))
    allowed = MAX_UNCERTAINTY if any(each.is_measured for each in examined) else MAX_ERROR
    passes = error <= MAX_ERROR and uncertainty <= allowed

    values = torch.cat([each.detach().flatten() for each in conditions[0].trained]) / units
    errors, is_undetermined, in_ratios = _constant_errors(examined, values, prior, constants)
    undetermined = [f"constants[{k}]" for k, index in enumerate(constants) if is_undetermined[index].any()]
    condition, worst = max(zip(conditions, examined, strict=True), key=lambda each: each[1].between)
    try_time = "" if in_time else " If an input is time, pass its index as time=."
    if undetermined and (passes or in_ratios):
        fault = (
            f"The conditions do not determine {' and '.join(undetermined)}: other values fit as well. Fix "
            "one constant, merge those that only act together, or add measurements."
        )
    elif not passes and worst.between > BETWEEN**2 * worst.on:
        fault = (
            f"The residual of {condition.name} is {math.sqrt(worst.between / max(worst.on, 1e-300)):,.0f} "
            "times as large between the points as on them. Use more points, above all where the solution "
            f"changes fast, or a smaller model.{try_time}"
        )
    elif not uncertainty <= max(allowed, error):
        fault = (
            f"The solution may be off by {_amount(uncertainty)}: the conditions do not pin it down at this "
            "residual. Check that no initial or boundary condition is missing. For measurements, use more "
            f"points or a smaller model; for an equation, a finer grid or more steps.{try_time}"
        )
    elif not passes:
        fault = (
            f"The solution may be off by {_amount(error)}: that is how far it would move to remove the "
            f"residual, largest in {condition.name}. Try a finer grid, a larger model or more "
            f"steps.{try_time}"
        )
    elif _is_left_open(examined, solution):
        fault = (
            "Other solutions satisfy the conditions as well. Check that no initial or boundary condition is "
            "missing, and use more points than the model has parameters."
        )
    else:
        fault = ""
    return Verdict(fault, math.hypot(error, uncertainty), errors * units)

"""The Levenberg-Marquardt iteration, for networks and for the constants of formulas alike."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# Damping is relative to the largest curvature. Below the first it is lost in rounding; past the second no
# step lowers the loss, so this is a minimum.
MIN_DAMPING, MAX_DAMPING = 1e-15, 1e4

Remainder = Callable[[Tensor], tuple[float, Tensor]]


class Local(NamedTuple):
    """The loss near a point: `loss(point + step) ≈ value + 2 · gradient · step + step · curvature · step`."""

    value: float
    gradient: Tensor
    curvature: Tensor
    loss: Callable[[Tensor], float]


def _bent(straight: Tensor, factor: Tensor, remainder: Remainder, corrections: int) -> tuple[Tensor, float]:
    """Geodesic acceleration, repeated while it helps: a step that comes nearer to the residuals that
    `straight` promised, and its loss."""
    step, (value, pull) = straight, remainder(straight)
    for _ in range(corrections):
        trial = straight - torch.cholesky_solve(pull[:, None], factor)[:, 0]
        reached, pull = remainder(trial)
        if not reached < value:
            break
        step, value = trial, reached
    return step, value


def minimize(
    linearize: Callable[[Tensor], Local],
    point: Tensor,
    steps: int,
    *,
    damping: float = 1e-3,
    scaled: bool = False,
    patience: int = 5,
    min_gain: float = 1e-3,
    remainder: Remainder | None = None,
    corrections: int = 4,
) -> tuple[Tensor, int]:
    """The best point within `steps` steps of `point`, and the number of steps taken.

    It ends once `patience` steps together took less than `min_gain` of the loss away. `scaled` damps each
    coordinate by its own curvature, which suits constants in any units; a network's weights are better
    damped alike, so that those which few rows reach stay put.

    `remainder` lets steps bend along a curved valley. For residuals `r` and the point last linearized, it
    maps a step to the loss there and `Jᵀ (r(point + step) - r(point) - J · step)`. Each of the
    `corrections` calls it once. On Poisson's equation, 1 leaves five times the error of 4 after 40 steps.
    """
    gains: collections.deque[float] = collections.deque(maxlen=patience)
    for taken in range(steps):
        value, gradient, curvature, loss = linearize(point)
        diagonal = curvature.diagonal()
        metric = torch.where(diagonal > 0, diagonal, 1) if scaled else diagonal.max().expand_as(diagonal)
        growth = 2.0
        while True:
            damped = curvature.clone()
            damped.diagonal().add_(metric, alpha=damping)
            factor, failed = torch.linalg.cholesky_ex(damped)
            if not failed:
                straight = -torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                if remainder is None:
                    step, reached = straight, loss(point + straight)
                else:
                    step, reached = _bent(straight, factor, remainder, corrections)
                gain = value - reached
                if gain > 0:  # and so not NaN
                    break
            damping, growth = damping * growth, growth * 2
            if damping > MAX_DAMPING:
                return point, taken
        # Nielsen's rule: the nearer the gain is to the predicted one, the less damping.
        predicted = float(straight @ (damping * metric * straight - gradient))
        agreement = gain / max(predicted, gain)
        damping = max(damping * max(0.1, 1 - (2 * agreement - 1) ** 3), MIN_DAMPING)
        point = point + step
        gains.append(gain / value)
        if len(gains) == patience and sum(gains) < min_gain:
            return point, taken + 1
    return point, steps

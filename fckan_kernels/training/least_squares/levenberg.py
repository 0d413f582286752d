"""The Levenberg-Marquardt iteration, for networks and for the constants of formulas alike."""

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Damping is relative to the largest curvature. Below `MIN_DAMPING` it is lost in rounding. If no step lowers
# the loss at `MAX_DAMPING`, the point is a minimum.
MIN_DAMPING, MAX_DAMPING = 1e-15, 1e4

Remainder = Callable[[Tensor], tuple[float, Tensor]]


class Local(NamedTuple):
    """The loss near a point: `loss(point + step) ≈ value + 2 · gradient · step + step · curvature · step`."""

    value: float
    gradient: Tensor
    curvature: Tensor
    loss: Callable[[Tensor], float]


@dataclass
class Stepper:
    """Takes one step at a time, and adapts its `damping`. The loss may change between steps.

    `scaled` damps each coordinate by its own curvature, which suits constants in any units. A network's
    weights are better damped alike, so that those which few rows reach stay put.

    `remainder` lets steps bend along a curved valley. For residuals `r` and the point last linearized, it
    maps a step to the loss there and `Jᵀ (r(point + step) - r(point) - J · step)`. Each of the
    `corrections` calls it once. On Poisson's equation, 1 leaves five times the error of 4 after 40 steps.

    `minimize` ends once `patience` steps together took less than `min_gain` of the loss away.
    """

    damping: float = 1e-3
    scaled: bool = False
    remainder: Remainder | None = None
    corrections: int = 4
    patience: int = 5
    min_gain: float = 1e-3

    def step(self, local: Local, point: Tensor, metric: Tensor | None = None) -> tuple[Tensor, float]:
        """A step from `point` that lowers the loss, and by how much. At a minimum both are zero.

        `metric` is what the damping multiplies in each coordinate, if the caller knows better.
        """
        value, gradient, curvature, loss = local
        if metric is None:
            diagonal = curvature.diagonal()
            metric = (
                torch.where(diagonal > 0, diagonal, 1) if self.scaled else diagonal.max().expand_as(point)
            )
        damping, growth = self.damping, 2.0
        while damping <= MAX_DAMPING:
            damped = curvature.clone()
            damped.diagonal().add_(metric, alpha=damping)
            factor, failed = torch.linalg.cholesky_ex(damped)
            if not failed:
                straight = -torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                step, reached = self._bent(straight, factor) or (straight, loss(point + straight))
                if (gain := value - reached) > 0:  # and so not NaN
                    # Nielsen's rule: the nearer the gain is to the predicted one, the less damping.
                    predicted = float(straight @ (damping * metric * straight - gradient))
                    agreement = gain / max(predicted, gain)
                    self.damping = max(damping * max(0.1, 1 - (2 * agreement - 1) ** 3), MIN_DAMPING)
                    return step, gain
            damping, growth = damping * growth, growth * 2
        return torch.zeros_like(point), 0.0

    def _bent(self, straight: Tensor, factor: Tensor) -> tuple[Tensor, float] | None:
        """Geodesic acceleration: a step nearer to the residuals that `straight` promised, and its loss."""
        if self.remainder is None:
            return None
        step, (value, pull) = straight, self.remainder(straight)
        for _ in range(self.corrections):
            trial = straight - torch.cholesky_solve(pull[:, None], factor)[:, 0]
            reached, pull = self.remainder(trial)
            if not reached < value:
                break
            step, value = trial, reached
        return step, value

    def minimize(self, linearize: Callable[[Tensor], Local], point: Tensor, steps: int) -> tuple[Tensor, int]:
        """The best point within `steps` steps of `point`, and the number of steps taken."""
        gains = collections.deque[float](maxlen=self.patience)
        for taken in range(steps):
            local = linearize(point)
            step, gain = self.step(local, point)
            if not gain:
                return point, taken
            point = point + step
            gains.append(gain / local.value)
            if len(gains) == self.patience and sum(gains) < self.min_gain:
                return point, taken + 1
        return point, steps


def minimize(
    linearize: Callable[[Tensor], Local], point: Tensor, steps: int, **options: Any
) -> tuple[Tensor, int]:
    """`Stepper.minimize`, for a new stepper with these `options`."""
    return Stepper(**options).minimize(linearize, point, steps)

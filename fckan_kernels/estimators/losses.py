"""What differs between kinds of target. The rest of a fit is the same for all of them."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit
from torch import Tensor, nn

from ..models.pipeline import linked
from ..tables.columns import Array

Criterion = Callable[[Tensor, Tensor], Tensor]

# What the linear part leaves of a target is scaled up to a spread of 1, by at most this factor.
MAX_ZOOM = 1e5
# The linear part is calibrated as if this many rows had no clear class. Classes that separate perfectly
# would otherwise give it an infinite slope.
DOUBTFUL_ROWS = 1.0
# Huber's loss is linear for errors above this many median errors. That is the usual 1.345 standard deviations
# of normal noise, at which it keeps 95 % of the squared error's efficiency.
HUBER_MEDIANS = 2.0
# That limit is at least this, since the median error is 0 for a target that mostly has one value.
MIN_LIMIT = 0.02
# A mean is taken to be within e to this power of the targets' mean, so that no loss overflows in float32.
MAX_LOG = 25.0
TINY = 1e-12


class Calibration(NamedTuple):
    """From a least-squares fit to the network's units. Each field has a value for each output."""

    factor: Array
    shift: Array
    """The linear part's outputs are multiplied by `factor`, and then `shift` is added."""
    zoom: Array
    """The targets are multiplied by this."""


class Loss(ABC):
    """How outputs are scored against targets. `y` is `[rows, outputs]`, and `weights` is `[rows]`."""

    link = "identity"
    """As in a `Pipeline`."""
    least_alpha = 0.1
    """The least value of an automatic `alpha`."""
    solves = 1
    """How many least-squares problems are solved in turn for the linear part."""

    def least_squares(self, outputs: Array | None, y: Array, weights: Array) -> tuple[Array, Array]:
        """The targets and weights of the next of those problems, given the `outputs` of the last."""
        return y, weights

    def derivatives(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """For each row and output, how steeply the weighted loss falls along it, and its curvature."""
        targets, weights = self.least_squares(outputs, y, weights)
        return weights[:, None] * (targets - outputs), np.broadcast_to(weights[:, None], y.shape)

    @abstractmethod
    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        """`left_out` is what the linear part predicts for each row when it is fitted without that row."""

    def network_targets(self, y: Array, start: Array) -> Array:
        """The `targets` of the next three methods, given the linear part's outputs `start`."""
        return np.stack([start, y], axis=1)

    @abstractmethod
    def criterion(self, reduction: str) -> Criterion:
        """What training lowers, as a function of the network's outputs and the `targets`."""

    def adapt(self, model: nn.Module, x: Tensor, targets: Tensor) -> None:  # noqa: B027 (most losses are fixed)
        """Called at each check of a network in training, with some of its training rows."""

    @abstractmethod
    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """What early stopping judges by, for each row. It is near 1 for a model that knows nothing."""

    @abstractmethod
    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        """What to add to the whole model's `outputs` so that the predictions have the targets' mean."""


class SquaredError(Loss):
    """For targets with a spread of about 1."""

    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        misses = np.sqrt(np.average(np.square(y - left_out), axis=0, weights=weights))
        zoom = 1 / misses.clip(1 / MAX_ZOOM, 1)
        return Calibration(zoom, np.zeros_like(zoom), zoom)

    def network_targets(self, y: Array, start: Array) -> Array:
        return y - start

    def criterion(self, reduction: str) -> Criterion:
        return nn.MSELoss(reduction=reduction)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        return np.average(y - outputs, axis=0, weights=weights)


class Huber(SquaredError):
    """The squared error for usual rows, and the absolute error for those that the model misses by far."""

    solves = 5

    def __init__(self) -> None:
        self._module = nn.SmoothL1Loss()

    def least_squares(self, outputs: Array | None, y: Array, weights: Array) -> tuple[Array, Array]:
        misses = abs(y - (np.median(y, axis=0) if outputs is None else outputs)) + TINY
        limits = np.maximum(HUBER_MEDIANS * np.median(misses, axis=0), MIN_LIMIT)
        return y, weights * np.minimum(limits / misses, 1).min(1)

    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        zoom = 1 / (1.5 * np.median(abs(y - left_out), axis=0)).clip(MIN_LIMIT, 1)
        return Calibration(zoom, np.zeros_like(zoom), zoom)

    def criterion(self, reduction: str) -> Criterion:
        self._module.reduction = reduction
        return self._module

    @staticmethod
    def _limit(misses: Tensor) -> float:
        return max(HUBER_MEDIANS * float(misses.abs().median()), MIN_LIMIT)

    @torch.no_grad()
    def adapt(self, model: nn.Module, x: Tensor, targets: Tensor) -> None:
        self._module.beta = self._limit(model(x) - targets)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        misses = outputs - targets
        return misses.abs().clamp(max=2 * self._limit(misses)).square().mean(1)

    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        """Nothing, since the far rows that this loss discounts are part of the mean."""
        return np.zeros(y.shape[1])


class Tweedie(Loss):
    """For targets `y` with a mean of 1, whose variance grows as their mean to the `power`, from 1 to 2.

    Outputs are the logarithms of the means. Power 1 is the Poisson loss, and 2 the gamma loss.
    """

    link, solves = "exp", 4
    # Where a few rows are all 0, only the prior keeps their logarithm from falling without end. At 0.1 a
    # rate came out 700 times too low.
    least_alpha = 3.0

    def __init__(self, power: float, y: Array, weights: Array) -> None:
        self.power = power
        self._of_the_mean = self._mean_deviances(np.zeros_like(y), y, weights).mean() + TINY

    def _costs(self, logs: Tensor, y: Tensor) -> Tensor:
        """Half of the deviance, less a term in `y` alone."""

        def box_cox(power: float) -> Tensor:
            return (power * logs).expm1() / power if power else logs

        logs = logs.clamp(-MAX_LOG, MAX_LOG)
        return box_cox(2 - self.power) - y * box_cox(1 - self.power)

    def _deviances(self, logs: Tensor, y: Tensor) -> Tensor:
        return self._costs(logs, y) - self._costs(y.log(), y)

    def _mean_deviances(self, logs: Array, y: Array, weights: Array) -> Array:
        return np.average(self._deviances(torch.from_numpy(logs), torch.from_numpy(y)).numpy(), 0, weights)

    def least_squares(self, outputs: Array | None, y: Array, weights: Array) -> tuple[Array, Array]:
        """A step of Newton's method, or of Fisher scoring for the rows where that is shorter.

        Either alone overshoots by far for a row whose target is many times its mean, or a small part of it.
        """
        top = np.log(y.max(0) + 1)
        means = (y + 1) / 2 if outputs is None else np.exp(outputs.clip(top - MAX_LOG, top))
        excess, expected = y / means - 1, means ** (2 - self.power)
        curvature = (expected * (1 + (self.power - 1) * excess.clip(min=0))).max(1, keepdims=True)
        return np.log(means) + expected * excess / curvature, weights * curvature[:, 0]

    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        """The linear part is damped where that fits the left-out rows better."""
        factors = np.linspace(1, 0, 6)
        shifts = np.array([self.mean_shift(factor * left_out, y, weights) for factor in factors])
        trials = (factor * left_out + shift for factor, shift in zip(factors, shifts, strict=True))
        best = np.argmin([self._mean_deviances(logs, y, weights) for logs in trials], axis=0)
        return Calibration(factors[best], shifts[best, np.arange(len(best))], np.ones(len(best)))

    def _loss(self, outputs: Tensor, targets: Tensor, reduction: str) -> Tensor:
        start, y = targets.unbind(1)
        costs = self._costs(outputs + start, y)
        return costs if reduction == "none" else costs.mean()

    def criterion(self, reduction: str) -> Criterion:
        return functools.partial(self._loss, reduction=reduction)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        start, y = targets.unbind(1)
        return self._deviances(outputs + start, y).mean(1).clamp(min=0) / self._of_the_mean

    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        return np.log(weights @ y / (weights @ np.exp(outputs.clip(-MAX_LOG, MAX_LOG))))


class LogLoss(Loss):
    """For targets of zeros and ones."""

    def __init__(self, link: str) -> None:
        self.link = link

    @property
    def _exclusive(self) -> bool:
        """Whether the outputs compete for one class. If not, each is the log-odds of its own question."""
        return self.link == "softmax"

    def _logits(self, chances: Array) -> Array:
        return np.log(chances) if self._exclusive else logit(chances)

    def derivatives(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        chances = linked(self.link, outputs)
        return weights[:, None] * (y - chances), weights[:, None] * chances * (1 - chances)

    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        """A logistic regression on `left_out`, with one slope for all outputs and a shift for each."""
        shares, outputs = weights / weights.sum(), y.shape[1]
        even = 1 / (outputs if self._exclusive else 2)
        soft, mean = y + (even - y) * DOUBTFUL_ROWS / (len(y) + DOUBTFUL_ROWS), shares @ left_out
        spread = np.sqrt(shares @ np.square(left_out - mean).mean(1)) + TINY
        scores = (left_out - mean) / spread

        def loss(point: Array) -> tuple[float, Array]:
            logits = point[0] * scores + point[1:]
            if self._exclusive:
                logs = soft * log_softmax(logits, axis=1)
            else:
                logs = soft * log_expit(logits) + (1 - soft) * log_expit(-logits)
            misses = linked(self.link, logits) - soft
            return -shares @ logs.sum(1), np.append(shares @ (misses * scores).sum(1), shares @ misses)

        first = np.append(0, self._logits(shares @ soft))
        bounds = [(0, None), *[(None, None)] * outputs]
        slope, *shifts = minimize(loss, first, jac=True, bounds=bounds, options={"maxiter": 30}).x
        factor = np.full(outputs, slope / spread)
        return Calibration(factor, shifts - factor * mean, np.ones(outputs))

    def criterion(self, reduction: str) -> Criterion:
        return functools.partial(self._loss, reduction=reduction)

    def _loss(self, outputs: Tensor, targets: Tensor, reduction: str) -> Tensor:
        start, truth = targets.unbind(1)
        if self._exclusive:
            return nn.functional.cross_entropy(outputs + start, truth, reduction=reduction)
        return nn.functional.binary_cross_entropy_with_logits(outputs + start, truth, reduction=reduction)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Brier's score. A few confident misses raise the log loss while the other rows still improve."""
        start, truth = targets.unbind(1)
        if self._exclusive:
            return 1.5 * ((outputs + start).softmax(1) - truth).square().sum(1)
        return 3 * ((outputs + start).sigmoid() - truth).square().mean(1)

    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        def mean_logits(chances: Array) -> Array:
            return self._logits(np.average(chances, axis=0, weights=weights).clip(TINY, 1 - TINY))

        shift = np.zeros(y.shape[1])
        for _ in range(5):
            shift += mean_logits(y) - mean_logits(linked(self.link, outputs + shift))
        return shift

"""What differs between kinds of target. The rest of a fit is the same for all of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit
from torch import Tensor, nn

from ..models.pipeline import linked
from ..tables.columns import Array

# What the linear part leaves of a target is scaled up to a spread of 1, by at most this factor.
MAX_ZOOM = 1e5
# The linear part is calibrated as if this many rows had no clear class. Classes that separate perfectly
# would otherwise give it an infinite slope.
DOUBTFUL_ROWS = 1.0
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

    @abstractmethod
    def calibrate(self, left_out: Array, y: Array, weights: Array) -> Calibration:
        """`left_out` is what the linear part predicts for each row when it is fitted without that row."""

    @abstractmethod
    def network_targets(self, y: Array, start: Array) -> Array:
        """The `targets` of the next two methods, given the linear part's outputs `start`."""

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        """What training lowers. `outputs` are the network's alone."""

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

    def __call__(self, outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        return nn.functional.mse_loss(outputs, targets, reduction=reduction)

    def errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        return np.average(y - outputs, axis=0, weights=weights)


@dataclass(frozen=True)
class LogLoss(Loss):
    """For targets of zeros and ones. `link` is a `Pipeline`'s."""

    link: str

    @property
    def _exclusive(self) -> bool:
        """Whether the outputs compete for one class. If not, each is the log-odds of its own question."""
        return self.link == "softmax"

    def _logits(self, chances: Array) -> Array:
        return np.log(chances) if self._exclusive else logit(chances)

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

    def network_targets(self, y: Array, start: Array) -> Array:
        return np.stack([start, y], axis=1)

    def __call__(self, outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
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

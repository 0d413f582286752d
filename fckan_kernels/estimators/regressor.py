"""Regression on one target or several."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array
from torch import Tensor

from ..symbolic import Formulas
from ..training import predict
from ..training.arguments import as_rows
from .estimator import FCKANEstimator, weighted_rows
from .fitting import Fitting, Rows
from .scaling import Array, Bulk

# Errors count in squares up to this many standard deviations of the target, and in proportion past it.
HUBER = 2.0
# The same for an outlying target: a real one is still reached, and a wrong one is outvoted.
OUTLIER_HUBER = 0.1
# Targets are cut here, in standard deviations, far past what a network reaches, to keep float32's digits.
LARGEST_TARGET = 1e3
# A fit that takes outlying targets at their word is kept if it cuts the absolute error to this share.
CLEARLY_CLOSER = 0.7
TINY = np.finfo(np.float64).tiny


def _usual(y: Array, bulks: list[Bulk]) -> Any:
    return (y >= [bulk.low for bulk in bulks]) & (y <= [bulk.high for bulk in bulks])


def _units(bulks: list[Bulk]) -> tuple[Array, Array]:
    return np.array([bulk.mean for bulk in bulks]), np.array([bulk.std for bulk in bulks])


def _with_targets(rows: Rows, y: Array, bulks: list[Bulk]) -> Rows:
    """Targets are `[rows, 2, outputs]`: the scaled values, and where the loss of each turns linear."""
    offset, unit = _units(bulks)
    scaled = ((y - offset) / np.where(unit > 0, unit, np.inf)).clip(-LARGEST_TARGET, LARGEST_TARGET)
    usual = _usual(y, bulks)
    # Where most targets are one value, such as 0, all the others are far off and yet make the mean.
    bend = np.where((y == np.median(y, axis=0)).mean(0) > 0.5, LARGEST_TARGET, HUBER)
    targets = np.stack([scaled, np.where(usual, bend, OUTLIER_HUBER)], axis=1)
    return rows._replace(y=torch.from_numpy(targets).float(), usual=torch.from_numpy(usual.all(1)))


def _misses(fitting: Fitting, bulks: list[Bulk], y: Array) -> Array:
    """The weighted absolute error of each output on the held-out rows, whose targets are `y`."""
    offset, unit = _units(bulks)
    rows = fitting.rows.where(fitting.rows.held)
    return rows.weights.cpu().numpy() @ abs(offset + unit * predict(fitting.model, rows.x).cpu().numpy() - y)


class FCKANRegressor(RegressorMixin, MultiOutputMixin, FCKANEstimator):
    """An FC-KAN for regression, on raw columns and targets. `FCKANEstimator` lists the arguments.

    Example:
        >>> X = np.random.default_rng(0).uniform(0, 100, (200, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> FCKANRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
        True
    """

    _SMALL_LOSS = 0.003

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is `[rows]` or `[rows, targets]`."""
        X, y, weights = self._validated(X, y, sample_weight, y_numeric=True)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self._target_shape = y.shape[1:]
        weights, X, y = weighted_rows(weights, X, y.reshape(len(y), -1))
        bulks = [Bulk.of(column) for column in y.T]
        usual = _usual(y, bulks).all(1)
        rows, seed = self._split(X, weights, usual.astype(np.intp))
        fitting = self._search(_with_targets(rows, y, bulks), len(bulks), seed)
        # Outlying targets may be errors or rare large values. Only the second kind can be predicted.
        held = rows.held.numpy()
        if not usual[held].all():
            whole = [Bulk.of(column, fence=np.inf) for column in y.T]
            other = self._search(_with_targets(rows, y, whole), len(bulks), seed)
            misses = [_misses(*pair, y[held]) for pair in ((fitting, bulks), (other, whole))]
            if np.log((misses[1] + TINY) / (misses[0] + TINY)).mean() < np.log(CLEARLY_CLOSER):
                fitting, bulks = other, whole
        self.target_offset_, self.target_unit_ = _units(bulks)
        self._adopt(fitting)
        return self

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        values, bend = targets.unbind(1)
        error = outputs - values
        slope = error.detach().clamp(-bend, bend)
        return slope * (error - slope / 2)

    def predict(self, X: Any) -> Array:
        """The targets, in their own units and in the shape that `fit` was given."""
        y = self._outputs(X) * self.target_unit_ + self.target_offset_
        return y.reshape(-1, *self._target_shape)

    def _output_units(self) -> tuple[Array, Array]:
        return self.target_offset_, self.target_unit_

    def formula(
        self, X: Any = None, y: Any = None, *, method: str = "auto", tolerance: float = 0.01
    ) -> Formulas:
        """As `FCKANEstimator.formula`. Given `y`, the formula is fitted to it and measured against it."""
        if y is not None:
            if X is None:
                raise ValueError("expected the rows X that y belongs to, got None")
            rows = len(self._table(X))
            y = as_rows(y, "y", self.model_.out_features, rows).numpy()
        return self._formula(X, y, method, tolerance)

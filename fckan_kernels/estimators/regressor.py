"""Regression on one target or several."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array
from torch import Tensor

from ..analysis import Formulas
from ..analysis.least_squares import as_rows
from .base import FCKANEstimator, weighted_rows
from .scaling import Array, Bulk

# Errors count in squares up to this many standard deviations of the target, and in proportion past it.
HUBER = 2.0
# The same for an outlying target: a real one is still reached, and a wrong one is outvoted.
OUTLIER_HUBER = 0.1
# Targets are cut here, in standard deviations, far past what a network reaches, to keep float32's digits.
LARGEST_TARGET = 1e3


class FCKANRegressor(RegressorMixin, MultiOutputMixin, FCKANEstimator):
    """An FC-KAN for regression, on raw columns and targets. `FCKANEstimator` lists the arguments.

    Example:
        >>> X = np.random.default_rng(0).uniform(0, 100, (200, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> FCKANRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
        True
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is `[rows]` or `[rows, targets]`."""
        X, y, weights = self._validated(X, y, sample_weight, y_numeric=True)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self._target_shape = y.shape[1:]
        weights, X, y = weighted_rows(weights, X, y.reshape(len(y), -1))
        bulks = [Bulk.of(column) for column in y.T]
        self.target_offset_ = np.array([bulk.mean for bulk in bulks])
        self.target_unit_ = np.array([bulk.std for bulk in bulks])
        scaled = (y - self.target_offset_) / np.where(self.target_unit_ > 0, self.target_unit_, np.inf)
        usual = (y >= [bulk.low for bulk in bulks]) & (y <= [bulk.high for bulk in bulks])
        targets = np.stack(
            [scaled.clip(-LARGEST_TARGET, LARGEST_TARGET), np.where(usual, HUBER, OUTLIER_HUBER)], 1
        )
        self._train(X, torch.from_numpy(targets).float(), weights, y.shape[1], usual=usual.all(1))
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

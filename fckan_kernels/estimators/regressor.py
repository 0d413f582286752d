"""Regression on one target or several."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin

from ..symbolic import Formulas
from ..tables.columns import Array, listed, warn
from .arguments import as_targets, numeric_targets
from .estimator import FCKANEstimator
from .losses import SquaredError
from .outliers import cap_far_targets
from .scaling import moments
from .stages import TrainingTable
from .table_formula import table_formula


class FCKANRegressor(RegressorMixin, MultiOutputMixin, FCKANEstimator):
    """An FC-KAN for regression, on raw columns and targets. `FCKANEstimator` lists the arguments.

    Example:
        >>> X = np.random.default_rng(0).uniform(0, 100, (200, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> FCKANRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
        True
    """

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` is `[rows]` or `[rows, targets]`."""
        cells, targets, weights = self._validated(X, y, sample_weight)
        self._target_shape = np.asarray(y).shape[1:]
        targets, weights = targets[weights > 0], weights[weights > 0]
        y = numeric_targets(targets)
        capped = np.stack([cap_far_targets(column, cells) for column in y.T], axis=1)
        for k in np.flatnonzero((far := capped != y).any(0)):
            warn(
                f"column {targets.columns[k]!r}: rows {listed(targets.index[far[:, k]].tolist())} have "
                f"values such as {y[far[:, k], k][0]:g}, far from all others and unexplained by X. They "
                "count in full toward the mean of the predictions; correct them if they are mistakes"
            )
        offset, unit = np.array([moments(column) for column in capped.T]).T
        scaled = (capped - offset) / np.where(unit > 0, unit, np.inf)
        table = TrainingTable(self.columns_, cells, scaled, weights, np.zeros(len(y), dtype=np.intp))
        zoom = self._fit(table, SquaredError())
        # No column explains what the cap took off, so every row gets an equal part of it.
        excess = weights / weights.sum() @ (y - capped)
        self.target_offset_, self.target_unit_ = offset + excess, unit / zoom
        return self

    def _output_units(self) -> tuple[Array, Array]:
        return self.target_offset_, self.target_unit_

    def predict(self, X: Any) -> Array:
        """The mean of each target, in its own units and in the shape that `fit` was given."""
        return self.as_pipeline()(self._cells(X)).reshape(-1, *self._target_shape)

    def formula(
        self, X: Any = None, y: Any = None, *, method: str = "auto", tolerance: float = 0.01
    ) -> Formulas:
        """As `FCKANEstimator.formula`. Given `y`, the formula is fitted to it and measured against it."""
        cells = self._cells_or_drawn(X)
        if y is not None:
            if X is None:
                raise ValueError("expected the rows X that y belongs to, got None")
            y = numeric_targets(as_targets(y, len(cells)))
            if y.shape[1] != self.model_.out_features:
                raise ValueError(f"expected y to have {self.model_.out_features} columns, got {y.shape[1]}")
        return table_formula(self.as_pipeline(), cells, y, method, tolerance)

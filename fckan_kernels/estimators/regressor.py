"""Regression on one target or several."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin

from ..models.pipeline import linked, unbounded
from ..nn.spec import one_of
from ..symbolic import Formulas
from ..tables.cells import cell_error
from ..tables.columns import Array, listed, warn
from .arguments import as_targets, numeric_targets
from .estimator import FCKANEstimator
from .intervals import Residuals
from .losses import Huber, Loss, SquaredError, Tweedie
from .outliers import cap_far_targets
from .scaling import moments, usual_moments
from .stages import Fitted
from .table import TrainingTable
from .table_formula import table_formula

LOSSES = ("squared_error", "huber", "poisson", "gamma", "tweedie")
# Under a logarithm, predictions stay within this factor of those for the training rows. With no bound, one
# misplaced decimal point multiplied a diamond's price by 1e14.
MAX_FACTOR = 4.0


def _capped(table: TrainingTable, targets: pd.DataFrame) -> Array:
    """The table's targets through `cap_far_targets`. A warning names the rows, as `targets` labels them."""
    y = table.y
    capped = np.stack([cap_far_targets(column, table.cells, table.weights) for column in y.T], axis=1)
    for k in np.flatnonzero((far := capped != y).any(0)):
        warn(
            f"column {targets.columns[k]!r}: rows {listed(targets.index[far[:, k]].tolist())} have "
            f"values such as {y[far[:, k], k][0]:g}, far from all others and unexplained by X. They "
            "count in full toward the mean of the predictions; correct them if they are mistakes"
        )
    return capped


def _level(outputs: Array, floor: Array, y: Array, shares: Array) -> Array:
    """What to add to `outputs` so that they have the mean of `y` once they are raised to the `floor`."""
    shift = shares @ (y - outputs)
    for _ in range(8):  # Newton's method
        lifted = shares @ np.maximum(floor - outputs - shift, 0)
        excess = shift - shares @ (y - outputs) + lifted
        shift -= excess / np.maximum(shares @ (outputs + shift > floor), 0.01)
    return shift


def _log_bounds(outputs: Array) -> Array:
    """`[2, targets]`: the least and the greatest logarithm that is predicted, given the training rows'."""
    return np.stack([outputs.min(0) - math.log(MAX_FACTOR), outputs.max(0) + math.log(MAX_FACTOR)])


@dataclass(eq=False, repr=False, kw_only=True)
class FCKANRegressor(RegressorMixin, MultiOutputMixin, FCKANEstimator):
    """An FC-KAN for regression, on raw columns and targets. `FCKANEstimator` lists the other arguments.

    Args:
        loss: `"squared_error"`; `"huber"`, which discounts rows that lie far from the others' curve; or one
            that models the logarithm of the mean: `"poisson"` for counts and rates, `"gamma"` for positive
            amounts, and `"tweedie"` for amounts that are often 0.
        power: For `"tweedie"`, from 1 (Poisson) to 2 (gamma).

    Example:
        >>> X = np.random.default_rng(0).uniform(0, 100, (200, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> FCKANRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
        True
    """

    loss: str = "squared_error"
    power: float = 1.5

    # Estimators from earlier releases lack these fitted attributes.
    _log_bounds = None
    _never_negative = np.False_
    _residuals = None

    def tweedie_power(self) -> float | None:
        """The power of the deviance that `loss` stands for, or `None` for a loss without a logarithm."""
        one_of("loss", self.loss, LOSSES)
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ValueError(f"expected the 'power' parameter to be from 1 to 2, got {self.power!r}")
        return {"poisson": 1.0, "gamma": 2.0, "tweedie": float(self.power)}.get(self.loss)

    def _check_signs(self, targets: pd.DataFrame, y: Array, power: float) -> None:
        for (name, cells), values in zip(targets.items(), y.T, strict=True):
            if (bad := values <= 0 if power == 2 else values < 0).any():
                expected = f"a target {'above' if power == 2 else 'of at least'} 0 for the {self.loss} loss"
                advice = "the tweedie loss takes zeros" if values.min() == 0 else ""
                raise cell_error(str(name), cells, bad, expected, advice)
            if not values.any():
                raise ValueError(
                    f"column {name!r}: expected a target above 0 for the {self.loss} loss, got none"
                )

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        """Fit to `y`, which is `[rows]` or `[rows, targets]`.

        Args:
            sample_weight: How much each row counts. For a rate, such as claims a year, it is the exposure.
            groups: What rows belong to, such as a person. Early stopping then holds out whole groups.
            time: Each row's date or time. Early stopping then holds out whole spans of time, and intervals
                are sized for a forecast. Both are the name of a column of `X`, or have a value for each row.
        """
        examples = self._validated(X, y, sample_weight, groups, time)
        power, targets = self.tweedie_power(), examples.targets[examples.weights > 0]
        self._target_shape = np.asarray(y).shape[1:]
        y = np.zeros(examples.targets.shape)
        y[examples.weights > 0] = numeric_targets(targets)
        table = self._table(examples, y)
        y, shares = table.y, table.weights / table.weights.sum()
        self._never_negative = (y.min(0) >= 0) & (power is None)
        if power is not None:
            self._check_signs(targets, y, power)
        capped = y if self.loss == "huber" else _capped(table, targets)

        loss: Loss
        if power is None:
            offset, unit = np.array(
                [(usual_moments if self.loss == "huber" else moments)(column) for column in capped.T]
            ).T
            scaled = (capped - offset) / np.where(unit > 0, unit, np.inf)
            loss = Huber() if self.loss == "huber" else SquaredError()
        else:
            # The loss is fitted to the capped targets, and the level is that of the real ones.
            offset, unit, scaled = np.log(shares @ y), np.ones(y.shape[1]), capped / (shares @ capped)
            loss = Tweedie(power, scaled, shares)
        fitted = self._fit(table._replace(y=scaled), loss)
        self.target_offset_, self.target_unit_ = offset, unit / fitted.zoom
        outputs = offset + self.target_unit_ * fitted.outputs
        self._log_bounds = None if power is None else _log_bounds(outputs)
        if self.loss == "squared_error":
            self.target_offset_ = offset + _level(outputs, self._output_units()[2], y, shares)
        self._residuals = self._measured_residuals(table, fitted)
        return self

    def _measured_residuals(self, table: TrainingTable, fitted: Fitted) -> Residuals:
        pipeline, y, outputs = self.as_pipeline(), table.y, fitted.outputs
        if (further := fitted.further_misses) is not None:
            y, outputs = np.concatenate(y + pipeline.unit * further), np.tile(outputs, (len(further), 1))
        elif not fitted.trials:  # only the linear part's error on new rows is known
            outputs = fitted.left_out
        return Residuals.of(
            y,
            outputs,
            fitted.trials,
            lambda sums: linked(pipeline.link, pipeline.in_units(sums)),
            table.holdout,
        )

    def _link(self) -> tuple[list[str], str]:
        return self.target_names_, "exp" if self._log_link else "identity"

    def _output_units(self) -> tuple[Array, Array, Array, Array]:
        floor, ceiling = unbounded(len(self.target_unit_)) if self._log_bounds is None else self._log_bounds
        return self.target_offset_, self.target_unit_, np.where(self._never_negative, 0, floor), ceiling

    @property
    def _log_link(self) -> bool:
        return self._log_bounds is not None

    def predict(self, X: Any) -> Array:
        """The mean of each target, in its own units and in the shape that `fit` was given."""
        return self._means(self._cells(X)).reshape(-1, *self._target_shape)

    def _means(self, cells: Array) -> Array:
        pipeline = self.as_pipeline()
        return linked(pipeline.link, pipeline(cells))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """The ends of an interval that holds this share of new rows' targets, `[rows, 2]`.

        Several targets give `[rows, targets, 2]`. As many targets are expected below it as above it.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"expected coverage to be between 0 and 1, such as 0.9, got {coverage!r}")
        means = self._means(self._cells(X))
        if self._residuals is None:
            raise ValueError(
                "this estimator is from a release that kept no residuals; fit it again for intervals"
            )
        floor = 0 if self._log_link else self._output_units()[2]
        ends = [
            np.maximum(self._residuals.quantile(means, (1 + side * coverage) / 2), floor) for side in (-1, 1)
        ]
        return np.stack(ends, -1).reshape(-1, *self._target_shape, 2)

    def _deviations(self, predicted: Array) -> Array:
        assert self._residuals is not None
        return self._residuals.deviation(predicted)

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
        if self._log_link and method != "edges":
            y = self._means(cells) if y is None else y
        elif self._log_link and y is not None:
            raise ValueError(
                f"expected no y with method='edges', which gives the logarithm for the {self.loss} loss"
            )
        return table_formula(self.as_pipeline(), cells, y, method, tolerance)

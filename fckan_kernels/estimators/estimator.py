"""What the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from .. import analysis
from ..models.pipeline import Pipeline
from ..models.stored import Stored
from ..nn import Network
from ..nn.layers import Functions
from ..nn.layout import Width
from ..symbolic import Formulas
from ..tables.columns import Array, describe_columns, listed, read_columns, warn
from . import saving
from .arguments import as_table, as_targets, as_weights
from .effects import importances
from .features import feature_names
from .losses import Loss
from .settings import Settings, check_settings
from .stages import TrainingTable, fit_stages
from .table_formula import table_formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FCKANEstimator(BaseEstimator):
    """Reads and scales a table, solves a linear model, and trains an `FCKAN` on what that leaves.

    Args:
        hidden_layer_sizes: The hidden widths; `()` gives one curve for each column and function. `"auto"`
            trains up to three layers of 16 nodes (32 from 20,000 rows on), and joins them into one.
        functions, combine, spline_order: As for `FCKAN`. Only `"sum"` and `"mean"` let layers be joined.
        grid_size: As for `FCKAN`; `"auto"` is 14.
        learning_rate: Adam's rate. It falls to 0 in the last epochs.
        alpha: The preference for straight curves on few columns. It fades with more rows and less noise.
            `"auto"` moves between 0.1 and 3, with the gap between the training and the held-out loss.
        sparsity: The penalty of `fckan_kernels.fit` on each edge in use. Try 1e-3 before `prune`.
        batch_size: `"auto"` grows with the table.
        max_iter: The most epochs.
        early_stopping: Judge progress on `validation_fraction` of the rows, not on the training loss.
        n_iter_no_change, tol: Training ends once this many checks together gain less than the share `tol`.
        device: Where to train. The fitted model is on the CPU.
        random_state: As everywhere in scikit-learn.

    Attributes:
        columns_: How each column is read: its `name`, `kind` and `categories`.
        model_: The network, in float64. It reads `network_inputs(X)`.
        linear_: The linear model that is added to its outputs.
        n_iter_, loss_curve_, alpha_: The epochs, the error at each check and the last `alpha` of the
            network, or of its first part.
    """

    model_: Network

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[Width] | str = "auto",
        *,
        functions: Functions = ("dog", "bs"),
        combine: str = "sum",
        grid_size: int | Sequence[int] | str = "auto",
        spline_order: int = 3,
        learning_rate: float = 0.03,
        alpha: float | str = "auto",
        sparsity: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 1000,
        early_stopping: bool = True,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 8,
        tol: float = 0.01,
        device: str | torch.device = "cpu",
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.functions = functions
        self.combine = combine
        self.grid_size = grid_size
        self.spline_order = spline_order
        self.learning_rate = learning_rate
        self.alpha = alpha
        self.sparsity = sparsity
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.device = device
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(saving.migrated(state))

    def to_stored(self) -> Stored:
        """The parts that `fckan_kernels.save` writes."""
        check_is_fitted(self)
        return saving.to_stored(self.get_params(), vars(self))

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        estimator = cls()
        estimator.__dict__.update(saving.from_stored(stored, estimator.get_params()))
        return estimator

    def as_pipeline(self) -> Pipeline:
        """The fitted model, from cells to predictions. `fckan_kernels.export_c` writes it out."""
        check_is_fitted(self)
        steps = self.model_, self.columns_, self.features_, self.scales_, self.linear_
        return Pipeline(*steps, *self._output_units(), *self._link())

    def _link(self) -> tuple[list[str], str]:
        """A `Pipeline`'s `outputs` and `link`."""
        return self.target_names_, "identity"

    def _output_units(self) -> tuple[Array, Array]:
        """A `Pipeline`'s `offset` and `unit`."""
        return np.zeros(self.model_.out_features), np.ones(self.model_.out_features)

    def _validated(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, pd.DataFrame, Array]:
        """`fit`'s arguments, checked: the cells of the rows with a weight, and all targets and weights."""
        self.__dict__.pop("model_", None)  # a failed fit must not leave an old model with new columns
        check_settings(self.get_params())
        frame = as_table(X)
        validate_data(self, frame, y, skip_check_array=True)
        targets, weights = as_targets(y, len(frame)), as_weights(sample_weight, len(frame))
        frame = frame if weights.all() else frame[weights > 0]  # such rows must not even move a scale
        self.columns_, self.target_names_ = describe_columns(frame), list(targets.columns)
        return read_columns(self.columns_, frame), targets, weights

    def _fit(self, table: TrainingTable, loss: Loss) -> Array:
        """Sets the fitted attributes, and returns `Fitted.zoom`."""
        settings = Settings.of(self.get_params(), *table.cells.shape)
        fitted = fit_stages(table, loss, settings, check_random_state(self.random_state))
        self.features_, self.scales_, self.linear_ = fitted.features, fitted.scales, fitted.linear
        history = fitted.history
        self.loss_curve_, self.n_iter_, self.alpha_ = history.curve, history.epochs, history.alpha
        self._distribution, self.model_ = fitted.distribution, fitted.network
        return fitted.zoom

    def _cells(self, X: Any) -> Array:
        check_is_fitted(self)
        frame = as_table(X)
        validate_data(self, frame, reset=False, skip_check_array=True)
        cells = read_columns(self.columns_, frame)
        whole = {each.column for each in self.features_} - {
            each.column for each in self.features_ if each.missing
        }
        if gaps := [self.columns_[k].name for k in np.flatnonzero(np.isnan(cells).any(0)) if k in whole]:
            warn(
                f"a typical value stands in for the empty cells of {listed(gaps)}, which had none in training"
            )
        return cells

    def _cells_or_drawn(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._distribution.draw() if X is None else self._cells(X)

    def _inputs(self, cells: Array) -> Tensor:
        pipeline = self.as_pipeline()
        return pipeline.network_inputs(pipeline.encode(cells)[1])

    def network_inputs(self, X: Any) -> Tensor:
        """`X` scaled as `model_` reads it."""
        return self._inputs(self._cells(X))

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of how far the predictions move when it is shuffled. They sum to 1."""
        return importances(self.as_pipeline(), self._cells_or_drawn(None))

    def formula(self, X: Any = None, *, method: str = "auto", tolerance: float = 0.01) -> Formulas:
        """A sympy expression for each target or logit, in the columns' own names and units.

        The result is a list that also holds its own `rmse` against the estimator.

        Args:
            X: The rows on which the formula is to hold. By default, rows drawn like the training rows.
            method: `"auto"` and `"short"` give what `discover` finds in the estimator's outputs. `"edges"`
                reads the estimator edge by edge, which is close, and long unless the network is small.
            tolerance: As for `fckan_kernels.formula`.
        """
        return table_formula(self.as_pipeline(), self._cells_or_drawn(X), None, method, tolerance)

    def plot(self, X: Any = None, **options: Any) -> "Figure":
        """Each column's effect on the prediction, in its own units and over its density.

        Args:
            X: The rows to average over. By default, rows drawn like the training rows.
            columns: The names of those to show. By default the 20 that matter most.
            output: Which of several targets to show, counted from 0.
            feature_names, output_names, figure: As for `fckan_kernels.plot`.
        """
        from .effects_plot import plot_effects

        return plot_effects(self.as_pipeline(), self._cells_or_drawn(X), **options)

    def plot_network(self, X: Any = None, **options: Any) -> "Figure":
        """`fckan_kernels.plot` of `model_`, with the columns' names."""
        x = self._inputs(self._cells_or_drawn(X))
        names = feature_names(self.features_[: x.shape[1]], [column.name for column in self.columns_])
        return analysis.plot(self.model_, x, **{"feature_names": names, **options})

    def prune(self, X: Any = None, threshold: float = 1e-2) -> Self:
        """A copy of this estimator with `fckan_kernels.prune`'s narrower network."""
        x = self._inputs(self._cells_or_drawn(X))
        pruned = copy.copy(self)
        pruned.model_ = analysis.prune(self.model_, x, threshold)
        return pruned

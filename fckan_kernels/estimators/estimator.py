"""What the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from .. import analysis
from ..models.export import Pipeline
from ..models.stored import Stored
from ..nn import Network
from ..nn.layers import Functions
from ..nn.layout import Width
from ..symbolic import Formulas
from ..tables.columns import Array, describe_columns, listed, read_columns, warn
from ..training import predict
from . import saving, screening
from .arguments import as_table, as_targets, as_weights, check_settings
from .distribution import Distribution
from .effects import importances
from .features import choose_features, feature_names, feature_values
from .fitting import Objective
from .linear import LinearPath, fit_linear
from .network_training import Problem, train
from .scaling import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The linear model is solved on this many rows at most, and predictions are made on this many at a time.
SOLVED_ROWS = 100_000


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
        return saving.to_stored(self)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        return saving.from_stored(cls(), stored)

    def as_pipeline(self) -> Pipeline:
        """The steps from columns to predictions, which `fckan_kernels.export_c` writes out."""
        check_is_fitted(self)
        steps = self.model_, self.columns_, self.features_, self.scales_, self.linear_
        return Pipeline(*steps, *self._link(), *self._output_units())

    def _link(self) -> tuple[list[str], str]:
        """The names of the predictions, and the function that makes them of the outputs."""
        return self.target_names_, "identity"

    def _objective(self, left_out: Array, y: Array, weights: Array) -> tuple[Objective, Array, Array]:
        """The network's, and the factor and shift that put the linear model's outputs in its units."""
        raise NotImplementedError

    def _network_targets(self, y: Array, start: Array) -> Array:
        """What the objective reads, given the linear model's outputs."""
        raise NotImplementedError

    def _mean_shift(self, outputs: Array, y: Array, weights: Array) -> Array:
        """What to add to `outputs` for the predictions to have the targets' mean."""
        raise NotImplementedError

    def _output_units(self) -> tuple[Array, Array]:
        return np.zeros(self.model_.out_features), np.ones(self.model_.out_features)

    def _validated(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, pd.DataFrame, Array]:
        """The cells of the rows that have a weight, and all the targets and weights."""
        self.__dict__.pop("model_", None)  # a failed fit must not leave an old model with new columns
        check_settings(self.get_params())
        frame = as_table(X)
        validate_data(self, frame, y, skip_check_array=True)
        targets, weights = as_targets(y, len(frame)), as_weights(sample_weight, len(frame))
        frame = frame if weights.all() else frame[weights > 0]  # such rows must not even move a scale
        self.columns_, self.target_names_ = describe_columns(frame), list(targets.columns)
        return read_columns(self.columns_, frame), targets, weights

    def _fit(self, cells: Array, y: Array, weights: Array, strata: NDArray[np.intp]) -> None:
        """`y` is `[rows, outputs]`, of order 1. The held-out rows are a share of each of the `strata`."""
        random = check_random_state(self.random_state)
        solved = random.permutation(len(y))[:SOLVED_ROWS]
        self._distribution = Distribution.of(cells, solved)
        self.features_, r = choose_features(self.columns_, cells, y, random)
        self.scales_ = [Scale.of(column) for column in r.T]
        z = self._scaled(r)
        linear, left_out = fit_linear(r[solved], z[solved], self.scales_, y[solved], weights[solved])
        misses = y[solved] - left_out
        # A feature that only acts together with another shows in the size of the misses.
        strengths = screening.evidence(z[solved], y[solved], misses, abs(misses))
        read = screening.for_network(strengths, len(y))

        objective, factor, shift = self._objective(left_out, y[solved], weights[solved])
        linear = linear.times(factor, shift)
        start, inputs = linear(r, z), z if read.all() else z[:, read]
        order = np.argsort(~read, kind="stable")  # the network's inputs come first
        self.features_, self.scales_ = [self.features_[k] for k in order], [self.scales_[k] for k in order]
        problem = Problem(
            objective,
            inputs,
            self._network_targets(y, start),
            weights,
            screening.doubts(strengths[read]),
            solved,
            strata[solved],
            self._network_targets(y[solved], left_out * factor + shift),
        )
        model, (first, *_) = train(self, problem, random)
        outputs = start + predict(model, torch.from_numpy(inputs)).numpy()
        self.linear_: LinearPath = linear.reordered(order).times(1, self._mean_shift(outputs, y, weights))
        self.loss_curve_, self.n_iter_, self.alpha_ = first.curve, first.epochs, first.alpha
        self.model_ = model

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

    def _scaled(self, r: Array) -> Array:
        return np.stack([scale(column) for scale, column in zip(self.scales_, r.T, strict=True)]).T

    def _inputs(self, cells: Array) -> Tensor:
        z = self._scaled(feature_values(self.features_, cells))
        return torch.from_numpy(np.ascontiguousarray(z[:, : self.model_.in_features]))

    def _network_outputs(self, z: Array) -> Array:
        inputs = np.ascontiguousarray(z[:, : self.model_.in_features])
        return predict(self.model_, torch.from_numpy(inputs)).numpy()

    def _outputs(self, cells: Array) -> Array:
        """Targets, or logits."""
        parts = []
        for start in range(0, len(cells), SOLVED_ROWS):
            r = feature_values(self.features_, cells[start : start + SOLVED_ROWS])
            z = self._scaled(r)
            parts.append(self._network_outputs(z) + self.linear_(r, z))
        offset, unit = self._output_units()
        with np.errstate(over="ignore"):
            return offset + unit * np.concatenate(parts)

    def network_inputs(self, X: Any) -> Tensor:
        """`X` scaled as `model_` reads it."""
        return self._inputs(self._cells(X))

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of how far the predictions move when it is shuffled. They sum to 1."""
        return importances(self, self._cells_or_drawn(None))

    def formula(self, X: Any = None, *, method: str = "auto", tolerance: float = 0.01) -> Formulas:
        """A sympy expression for each target or logit, in the columns' own names and units.

        The result is a list that also holds its own `rmse` against the estimator.

        Args:
            X: The rows on which the formula is to hold. By default, rows drawn like the training rows.
            method: `"auto"` and `"short"` give what `discover` finds in the estimator's outputs. `"edges"`
                reads the estimator edge by edge, which is close, and long unless the network is small.
            tolerance: As for `fckan_kernels.formula`.
        """
        from .table_formula import table_formula

        return table_formula(self, self._cells_or_drawn(X), None, method, tolerance)

    def plot(self, X: Any = None, **options: Any) -> "Figure":
        """Each column's effect on the prediction, in its own units and over its density.

        Args:
            X: The rows to average over. By default, rows drawn like the training rows.
            columns: The names of those to show. By default the 20 that matter most.
            output: Which of several targets to show, counted from 0.
            feature_names, output_names, figure: As for `fckan_kernels.plot`.
        """
        from .effects_plot import plot_effects

        return plot_effects(self, self._cells_or_drawn(X), **options)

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

"""What the classifier and the regressor share."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from .. import analysis
from ..models.pipeline import Pipeline, unbounded
from ..models.stored import Stored
from ..nn.layers import Functions
from ..nn.layout import Width
from ..symbolic import Formulas
from ..tables.columns import Array, describe_columns, listed, read_columns, warn
from . import reasons, saving
from .arguments import as_groups, as_signs, as_table, as_targets, as_times, as_weights, with_categories
from .effects import Noise, importances
from .features import feature_names
from .holdout import Holdout
from .losses import Loss
from .ranges import Ranges
from .settings import FUNCTIONS, SPLINE_ORDER, Settings, check_settings
from .stages import Fitted, fit_stages, with_forecast
from .table import TrainingTable
from .table_formula import table_formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Examples(NamedTuple):
    """`fit`'s arguments, checked. Each field has a value for each row."""

    frame: pd.DataFrame
    targets: pd.DataFrame
    weights: Array
    holdout: Holdout


# The fields' defaults are class attributes, so an older pickle gets them for the parameters that it lacks.
@dataclass(eq=False, repr=False)
class FCKANEstimator(BaseEstimator):
    """Reads and scales a table, solves a linear model, and trains an `FCKAN` on what that leaves.

    Args:
        hidden_layer_sizes: The hidden widths; `()` gives one curve for each column and function. `"auto"`
            trains up to three layers of 16 nodes (32 from 20,000 rows on), and joins them into one.
            For a small table with little noise, the regressor may use networks from `fit` instead.
        functions, combine, spline_order: As for `FCKAN`. Only `"sum"` and `"mean"` let layers be joined.
        grid_size: As for `FCKAN`; `"auto"` is 14.
        learning_rate: Adam's rate. It falls to 0 in the last epochs.
        alpha: The preference for straight curves on few columns. It fades with more rows and less noise.
            `"auto"` moves between 0.1 and 3, with the gap between the training and the held-out loss.
            Under the Poisson, gamma and Tweedie losses it is 3.
        sparsity: The penalty of `fckan_kernels.fit` on each edge in use. Try 1e-3 before `prune`.
        batch_size: `"auto"` grows with the table.
        max_iter: The most epochs.
        early_stopping: Judge progress on `validation_fraction` of the rows, not on the training loss.
        n_iter_no_change, tol: Training ends once this many checks together gain less than the share `tol`.
        monotonic_cst: 1 for a column along which the prediction may only rise, and -1 for one along which it
            may only fall: a dict by name, or a list with 1, -1 or 0 for each column.
        categorical_features: Columns to read as categories though they hold numbers: their names, their
            positions, or a flag for each column. Text and pandas' categories always are.
        device: Where to train. The fitted model is on the CPU.
        random_state: As everywhere in scikit-learn.

    Attributes:
        columns_: How each column is read: its `name`, `kind` and `categories`.
        model_: The network, in float64. It reads `network_inputs(X)`.
        linear_: The linear model that is added to its outputs.
        n_iter_, loss_curve_, alpha_: The epochs, the error at each check and the last `alpha` of the
            network, or of its first part.
    """

    hidden_layer_sizes: int | Sequence[Width] | str = "auto"
    _: KW_ONLY
    functions: Functions = FUNCTIONS
    combine: str = "sum"
    grid_size: int | Sequence[int] | str = "auto"
    spline_order: int = SPLINE_ORDER
    learning_rate: float = 0.03
    alpha: float | str = "auto"
    sparsity: float = 0.0
    batch_size: int | str = "auto"
    max_iter: int = 1000
    early_stopping: bool = True
    validation_fraction: float = 0.15
    n_iter_no_change: int = 8
    tol: float = 0.01
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    device: str | torch.device = "cpu"
    random_state: Any = None

    # Estimators from earlier releases lack these fitted attributes.
    _ranges = None
    _independent_rows = 0.0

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

    def _output_units(self) -> tuple[Array, Array, Array, Array]:
        """A `Pipeline`'s `offset`, `unit`, `floor` and `ceiling`."""
        count = self.model_.out_features
        return np.zeros(count), np.ones(count), *unbounded(count)

    def _validated(self, X: Any, y: Any, sample_weight: Any, groups: Any, time: Any) -> Examples:
        self.__dict__.pop("model_", None)  # a failed fit must not leave an old model with new columns
        check_settings(self.get_params())
        frame = as_table(X)
        validate_data(self, frame, y, skip_check_array=True)
        targets, weights = as_targets(y, len(frame)), as_weights(sample_weight, len(frame))
        self.target_names_ = list(targets.columns)
        holdout = Holdout(
            np.zeros(len(frame), dtype=np.intp), as_groups(groups, frame), as_times(time, frame)
        )
        return Examples(frame, targets, weights, holdout)

    def _table(self, examples: Examples, y: Array) -> TrainingTable:
        """Decides how the columns are read. Rows of weight 0 are left out, so that they affect nothing."""
        frame, _, weights, holdout = examples
        if not (kept := weights > 0).all():
            frame, y, weights, holdout = frame[kept], y[kept], weights[kept], holdout.where(kept)
        frame = with_categories(frame, self.categorical_features)
        self.columns_ = describe_columns(frame)
        signs = as_signs(self.monotonic_cst, self.columns_, frame)
        return TrainingTable(self.columns_, read_columns(self.columns_, frame), y, weights, holdout, signs)

    def _fit(self, table: TrainingTable, loss: Loss) -> Fitted:
        """Sets the fitted attributes that both estimators have."""
        settings = Settings.of(self.get_params(), len(table.y), len(table.columns), table.y.shape[1])
        random = check_random_state(self.random_state)
        fitted = fit_stages(table, loss, settings, random)
        if is_regressor(self) and table.holdout.times is not None:  # for the intervals
            fitted = with_forecast(fitted, table, loss, settings, random)
        self.features_, self.scales_, self.linear_ = fitted.features, fitted.scales, fitted.linear
        history = fitted.history
        self.loss_curve_, self.n_iter_, self.alpha_ = history.curve, history.epochs, history.alpha
        self._ranges = Ranges.of(table.columns, table.cells)
        self._independent_rows = table.holdout.independent_rows(table.weights)
        self._distribution, self.model_ = fitted.distribution, fitted.network
        return fitted

    def _cells(self, X: Any) -> Array:
        check_is_fitted(self)
        frame = as_table(X)
        validate_data(self, frame, reset=False, skip_check_array=True)
        cells = read_columns(self.columns_, frame)
        if self._ranges is not None:
            self._ranges.note(self.columns_, cells, frame)
        whole = {k for each in self.features_ for k in each.columns}
        whole -= {each.column for each in self.features_ if each.missing}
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

    def explain(self, X: Any, output: Any = None) -> pd.DataFrame:
        """The reasons for each row's prediction: a `"baseline"`, and a part for each column.

        A row adds up to the prediction, to its logarithm under the Poisson, gamma and Tweedie losses, or to
        a class's log-odds. The parts are Shapley values, sampled the same way each time.

        Args:
            output: Which target, label or class to explain, by name or counted from 0. By default the first
                target or label, the second of two classes, or each row's likeliest of more.
        """
        cells, pipeline = self._cells(X), self.as_pipeline()
        names, binary = list(pipeline.outputs), pipeline.link == "binary"
        if output is None:
            place = pipeline(cells).argmax(1) if pipeline.link == "softmax" else int(binary)
        elif str(output) in names:
            place = names.index(str(output))
        elif isinstance(output, int | np.integer) and 0 <= output < len(names):
            place = int(output)
        else:
            raise ValueError(f"expected output to be among {listed(names, 20)} or its place, got {output!r}")
        outputs = np.broadcast_to(0 if binary else place, len(cells))
        parts = reasons.explain(pipeline, cells, outputs, self._distribution.draw)
        labels = ["baseline", *(column.name for column in self.columns_)]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(-parts if binary and not place else parts, index, labels)

    def interactions(self, X: Any = None) -> pd.Series:
        """Pairs of the most important columns, by the size of their joint effect, the largest first.

        The size is a share of the outputs' spread. `X` is as for `plot`.
        """
        cells = self._cells_or_drawn(X)
        sizes = reasons.interactions(self.as_pipeline(), cells)
        pairs = pd.MultiIndex.from_tuples(
            [tuple(self.columns_[k].name for k in pair) for pair in sizes], names=[None, None]
        )
        return pd.Series(list(sizes.values()), pairs, float).sort_values(ascending=False, kind="stable")

    def _deviations(self, predicted: Array) -> Array:
        """The standard deviation of the targets around these means or probabilities."""
        return np.sqrt(predicted * (1 - predicted))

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
        """Each column's effect on the prediction, in its own units, with its 95 % confidence band.

        Args:
            X: The rows to average over. By default, rows drawn like the training rows.
            columns: The names of those to show. By default the 20 that matter most.
            output: Which of several targets to show, counted from 0.
            feature_names, output_names, figure: As for `fckan_kernels.plot`.
        """
        from .effects_plot import plot_effects

        cells = self._cells_or_drawn(X)
        noise = Noise(self._deviations, self._independent_rows) if self._independent_rows else None
        return plot_effects(self.as_pipeline(), cells, noise, **options)

    def plot_network(self, X: Any = None, **options: Any) -> "Figure":
        """`fckan_kernels.plot` of `model_`, with the columns' names."""
        x = self._inputs(self._cells_or_drawn(X))
        names = feature_names(self.features_[: x.shape[1]], [column.name for column in self.columns_])
        return analysis.plot(self.model_, x, **{"feature_names": names, **options})

    def prune(self, X: Any = None, threshold: float = 1e-2) -> Self:
        """A copy of this estimator with `fckan_kernels.prune`'s narrower network."""
        x = self._inputs(self._cells_or_drawn(X))
        pruned = copy.copy(self)
        # Training the narrower network could break a constraint.
        pruned.model_ = analysis.prune(self.model_, x, threshold, polish=self.monotonic_cst is None)
        return pruned

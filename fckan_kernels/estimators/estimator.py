"""What the classifier and the regressor share."""

import copy
import threading
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from torch import Tensor

from .. import analysis
from ..functions import Function
from ..functions.combiners import COMBINERS
from ..nn import FCKAN, Network
from ..nn.layers import Functions
from ..nn.layout import Width
from ..symbolic import Formulas
from ..training import predict, seeded
from ..training.arguments import column_names
from .fitting import Fitting, Rows, hold_out
from .prior import FLEXIBLE, SMOOTH, Style, start_gently
from .scaling import Array, Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Training rows that a fitted estimator keeps, to be plotted, pruned and read on.
SAMPLE_ROWS = 1000

# Fewer held-out rows than this cannot choose between two fits.
MIN_JUDGES = 14

# Weights are drawn from the process's one generator, which fits in other threads would disturb.
_drawing = threading.Lock()


def _chosen(setting: Any, automatic: Any) -> Any:
    return automatic if isinstance(setting, str) else setting


class FCKANEstimator(BaseEstimator):
    """Scales a table, trains an `FCKAN` on it and stops early.

    Args:
        hidden_layer_sizes: The hidden widths; `()` gives one curve for each column and function.
        functions, combine, spline_order: As for `FCKAN`.
        grid_size: As for `FCKAN`; `"auto"` is 5 for a smooth fit and 16 for a flexible one.
        learning_rate: Adam's first rate. It falls whenever the loss stops improving.
        alpha: The preference for straight curves on few columns. It fades with more rows and less noise.
            `"auto"` makes a smooth fit with 1 and, if that leaves a loss, a flexible one with 0.003, and
            lets the held-out rows choose.
        sparsity: The weight of `regularization` in the loss. Try 1e-3 before `prune`.
        batch_size: `"auto"` grows with the table.
        max_iter: The most epochs.
        early_stopping: Judge progress on `validation_fraction` of the rows, not on the training loss.
        n_iter_no_change, tol: The first plateau is this many checks that gain less than the share `tol` of
            the loss. The next two are a third as long, and then the training ends.
        device: Where to train. The fitted model is on the CPU.
        random_state: As everywhere in scikit-learn.

    Attributes:
        model_: The network, in float64. It reads `network_inputs(X)`.
        alpha_: The `alpha` of that network.
        n_iter_: The epochs that it was trained for.
        loss_curve_: The loss at each check.
    """

    _SMALL_LOSS: ClassVar[float]
    """A smooth fit with a loss below this is not worth challenging."""
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", Interval(Integral, 1, None, closed="left")],
        "functions": [str, Function, "array-like"],
        # `concat` would put out more values than there are targets.
        "combine": [StrOptions(set(COMBINERS) - {"concat"})],
        "grid_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left"), "array-like"],
        "spline_order": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "alpha": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "sparsity": [Interval(Real, 0, None, closed="left")],
        "batch_size": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, 1, closed="left")],
        "device": [str, torch.device],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[Width] = (16,),
        *,
        functions: Functions = ("dog", "bs"),
        combine: str = "learned",
        grid_size: int | Sequence[int] | str = "auto",
        spline_order: int = 3,
        learning_rate: float = 0.02,
        alpha: float | str = "auto",
        sparsity: float = 0.0,
        batch_size: int | str = "auto",
        max_iter: int = 1000,
        early_stopping: bool = True,
        validation_fraction: float = 0.15,
        n_iter_no_change: int = 12,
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

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For each row, or each row and output."""
        raise NotImplementedError

    def _validated(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Array, Any, Array]:
        self.__dict__.pop("model_", None)  # a failed fit must not leave an old model with new columns
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, **checks)
        return X, y, _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)

    def _split(self, X: Array, weights: Array, strata: Any) -> tuple[Rows, int]:
        """Fit the scales. Returns the scaled rows, as yet without targets, and a seed."""
        random = check_random_state(self.random_state)
        self.scales_ = [Scale.of(column) for column in X.T]
        self._sample = X[random.permutation(len(X))[:SAMPLE_ROWS]]
        held = torch.from_numpy(
            hold_out(strata, self.validation_fraction if self.early_stopping else 0, random)
        )
        relative = torch.from_numpy(weights / weights.max()).float()
        rows = Rows(self._scaled(X).float(), torch.empty(0), relative, torch.ones_like(held), held)
        return rows, random.randint(2**31 - 1)

    def _search(self, rows: Rows, outputs: int, seed: int) -> Fitting:
        """A smooth fit, or a flexible one if that is clearly better on the held-out rows."""
        rows = Rows(*(column.to(self.device) for column in rows))
        smooth = self._attempt(rows, outputs, seed, SMOOTH)
        held = int(rows.held.sum())
        if held < MIN_JUDGES or not isinstance(self.alpha, str) or smooth.noise < self._SMALL_LOSS:
            return smooth
        flexible = self._attempt(rows, outputs, seed, FLEXIBLE)
        chance = min(2 / held**0.5, 0.5)  # the share by which two equally good fits may differ
        return flexible if flexible.best < smooth.best - chance * smooth.noise else smooth

    def _attempt(self, rows: Rows, outputs: int, seed: int, style: Style) -> Fitting:
        sizes: Any = self.hidden_layer_sizes
        with _drawing, seeded(seed):
            model = FCKAN(
                [self.n_features_in_, *(sizes if hasattr(sizes, "__len__") else [sizes]), outputs],
                self.functions,
                self.combine,
                grid_size=_chosen(self.grid_size, style.grid_size),
                spline_order=self.spline_order,
                device="cpu",
                dtype=torch.float32,
            )
        if style is SMOOTH:
            start_gently(model)
        fitting = Fitting(
            model.to(self.device),
            rows,
            self._loss,
            self.learning_rate,
            _chosen(self.alpha, style.alpha),
            self.sparsity,
            _chosen(self.batch_size, min(max(len(rows.x) // 32, 32), 512)),
            self.max_iter,
            self.n_iter_no_change,
            self.tol,
            seed,
        )
        fitting.search()
        return fitting

    def _adopt(self, fitting: Fitting) -> None:
        fitting.finish()
        self.loss_curve_, self.n_iter_, self.alpha_ = fitting.curve, fitting.epochs, fitting.alpha
        # In float64 a row's prediction does not depend on the rows that come with it.
        self.model_: Network = fitting.model.to("cpu", torch.float64).eval()

    def _scaled(self, X: Array) -> Tensor:
        scaled = np.empty(X.shape)
        for k, scale in enumerate(self.scales_):
            scaled[:, k] = scale(X[:, k])
        return torch.from_numpy(scaled)

    def _table(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def network_inputs(self, X: Any) -> Tensor:
        """`X` scaled as `model_` reads it."""
        return self._scaled(self._table(X))

    def _outputs(self, X: Any) -> Array:
        x = self.network_inputs(X)
        return predict(self.model_, x).numpy()

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._sample if X is None else self._table(X)

    def _names(self) -> list[str]:
        return column_names(getattr(self, "feature_names_in_", None), self.n_features_in_)

    def _output_units(self) -> tuple[Array, Array]:
        return np.zeros(self.model_.out_features), np.ones(self.model_.out_features)

    def _formula(self, X: Any, y: Array | None, method: str, tolerance: float) -> Formulas:
        from .table_formula import table_formula

        rows = self._rows(X)
        fitted = self.model_, self.scales_, self._output_units(), self._names()
        return table_formula(*fitted, rows, y, method, tolerance)

    def formula(self, X: Any = None, *, method: str = "auto", tolerance: float = 0.01) -> Formulas:
        """A sympy expression for each target or logit, in the columns' own names and units.

        The result is a list that also holds its own `rmse` against the estimator, on the rows of `X` that
        have no outlier.

        Args:
            X: The rows on which the formula is to hold. By default, a sample of the training rows.
            method: `"edges"` reads `model_` edge by edge, which is long unless the network is small.
                `"short"` fits small sparse networks to its outputs and reads the best. `"auto"` takes
                the short formula unless it is more than 5 % off and the long one is twice as close.
            tolerance: As for `fckan_kernels.formula`.
        """
        return self._formula(X, None, method, tolerance)

    def plot(self, X: Any = None, **options: Any) -> "Figure":
        """`fckan_kernels.plot` with the columns' names, by default on a sample of the training rows."""
        x = self._scaled(self._rows(X))
        return analysis.plot(self.model_, x, **{"feature_names": self._names(), **options})

    def prune(self, X: Any = None, threshold: float = 1e-2) -> Self:
        """A copy of this estimator with `fckan_kernels.prune`'s narrower network."""
        x = self._scaled(self._rows(X))
        pruned = copy.copy(self)
        pruned.model_ = analysis.prune(self.model_, x, threshold)
        return pruned


def weighted_rows(weights: Array, *columns: Any) -> list[Any]:
    """`weights` and `columns` without the rows of weight zero, which must not even move a scale."""
    if not weights.any():
        raise ValueError("expected sample_weight to have a positive entry, got all weights zero")
    return [each if weights.all() else each[weights > 0] for each in (weights, *columns)]

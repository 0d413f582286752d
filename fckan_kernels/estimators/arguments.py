"""Checks of the estimators' settings, tables, targets and weights."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ..functions.combiners import COMBINERS
from ..nn.spec import one_of
from ..tables.columns import Array, Column, as_frame
from ..tables.names import column_names

Rule = tuple[str, type, Callable[[Any], bool]]
COUNT: Rule = ("a whole number of at least 1", Integral, lambda value: value >= 1)
AMOUNT: Rule = ("a finite number of at least 0", Real, lambda value: 0 <= value < math.inf)
# The network checks its own settings.
RULES: dict[str, Rule] = {
    "learning_rate": ("a finite number above 0", Real, lambda value: 0 < value < math.inf),
    "alpha": AMOUNT,
    "sparsity": AMOUNT,
    "batch_size": COUNT,
    "max_iter": COUNT,
    "early_stopping": ("True or False", object, lambda value: isinstance(value, bool | np.bool_)),
    "validation_fraction": ("a number between 0 and 1", Real, lambda value: 0 < value < 1),
    "n_iter_no_change": COUNT,
    "tol": ("at least 0 and below 1", Real, lambda value: 0 <= value < 1),
}
AUTOMATIC = ("alpha", "batch_size")


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def check_settings(settings: Mapping[str, Any]) -> None:
    # `concat` would put out more values than there are targets.
    one_of("combine", settings["combine"], [name for name in COMBINERS if name != "concat"])
    for name, (expected, kind, holds) in RULES.items():
        value = settings[name]
        if not (name in AUTOMATIC and is_auto(value)) and not (isinstance(value, kind) and holds(value)):
            either = "'auto' or " if name in AUTOMATIC else ""
            raise ValueError(f"expected the {name!r} parameter to be {either}{expected}, got {value!r}")


def as_table(X: Any) -> pd.DataFrame:
    """With scikit-learn's errors for what is sparse, empty or not two-dimensional."""
    if hasattr(X, "columns") or np.ma.isMaskedArray(X) or hasattr(X, "detach"):
        frame = as_frame(X)
        check_array(np.broadcast_to(0.0, frame.shape[: np.ndim(X)]), ensure_all_finite=False)
        return frame
    return as_frame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def as_targets(y: Any, rows: int) -> pd.DataFrame:
    """With a name for each column, and a value in each cell."""
    frame = as_frame(y.toarray() if hasattr(y, "toarray") else y, "y")
    if len(frame) != rows or not frame.shape[1]:
        raise ValueError(f"expected y to have {rows} rows, one for each of X, got shape {list(frame.shape)}")
    given = frame.columns if all(isinstance(name, str) for name in frame.columns) else None
    default = ["y"] if frame.shape[1] == 1 else column_names(None, frame.shape[1], letter="y")
    frame = frame.set_axis(default if given is None else given, axis=1)
    require_targets(frame, frame.isna().to_numpy())
    return frame


def require_targets(frame: pd.DataFrame, empty: Any) -> None:
    if empty.any():
        row, column = np.argwhere(empty)[0]
        raise ValueError(
            f"Input y contains NaN: column {frame.columns[column]!r} is empty in row {frame.index[row]}; "
            f"leave out the {empty.any(1).sum():,} rows without a target"
        )


def numeric_targets(frame: pd.DataFrame) -> Array:
    values = np.stack([Column(name).read(cells) for name, cells in frame.items()], axis=1)
    require_targets(frame, np.isnan(values))
    return values


def as_weights(sample_weight: Any, rows: int) -> Array:
    """As shares of the largest."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"expected sample_weight of shape {[rows]}, got {list(weights.shape)}")
    if not weights.any():
        raise ValueError("expected sample_weight to have a positive entry, got all weights zero")
    return weights / weights.max()

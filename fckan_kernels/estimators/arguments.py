"""Checks of the estimators' tables, targets and weights."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ..tables.columns import Array, Column, as_frame
from ..tables.names import column_names


def as_table(X: Any) -> pd.DataFrame:
    """`X` as a DataFrame. What is sparse, empty or not two-dimensional gets scikit-learn's own error."""
    if hasattr(X, "columns") or np.ma.isMaskedArray(X) or hasattr(X, "detach"):
        frame = as_frame(X)
        check_array(np.broadcast_to(0.0, frame.shape[: np.ndim(X)]), ensure_all_finite=False)
        return frame
    return as_frame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def as_targets(y: Any, rows: int) -> pd.DataFrame:
    """`y` as a DataFrame with a name for each column. An empty cell is an error."""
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
    """A weight for each row, scaled so that the largest is 1."""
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

"""Checks of the estimators' tables, and of what is given for each row or column."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ..tables.columns import Array, Column, as_frame, describe, listed
from ..tables.names import column_names
from .holdout import Codes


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


def column_places(argument: str, keys: Sequence[Any], frame: pd.DataFrame) -> list[int]:
    """The positions of the columns that `keys` give by name or by position."""
    names, count = list(frame.columns), frame.shape[1]

    def place(key: Any) -> int:
        if isinstance(key, str) and key in names:
            return names.index(key)
        if isinstance(key, int | np.integer) and 0 <= key < count:
            return int(key)
        raise ValueError(f"expected {argument} to name columns among {listed(names, 20)}, got {key!r}")

    return [place(key) for key in keys]


def with_categories(frame: pd.DataFrame, chosen: Any) -> pd.DataFrame:
    """`frame`, with the columns that `categorical_features` chooses stored as categories."""
    if chosen is None or (isinstance(chosen, str) and chosen == "from_dtype"):
        return frame
    keys = [chosen] if np.ndim(chosen) == 0 else list(chosen)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != frame.shape[1]:
            raise ValueError(
                f"expected categorical_features to have a flag for each of {frame.shape[1]} columns, "
                f"got {len(keys)}"
            )
        keys = np.flatnonzero(keys).tolist()
    frame = frame.copy(deep=False)
    for k in column_places("categorical_features", keys, frame):
        frame.isetitem(k, frame.iloc[:, k].astype("category"))
    return frame


def as_signs(constraints: Any, columns: Sequence[Column], frame: pd.DataFrame) -> Array:
    """`monotonic_cst` as 1, -1 or 0 for each column."""
    signs = np.zeros(len(columns))
    if constraints is None:
        return signs
    if not isinstance(constraints, Mapping):
        if np.shape(constraints) != signs.shape:
            raise ValueError(
                f"expected monotonic_cst to be a dict, or to have an entry for each of {len(columns)} "
                f"columns, got {constraints!r}"
            )
        constraints = dict(enumerate(constraints))
    for k, sign in zip(
        column_places("monotonic_cst", list(constraints), frame), constraints.values(), strict=True
    ):
        if sign not in (-1, 0, 1):
            raise ValueError(
                f"column {columns[k].name!r}: expected monotonic_cst to be 1, -1 or 0, got {sign!r}"
            )
        if sign and columns[k].kind == "category":
            raise ValueError(
                f"column {columns[k].name!r}: expected numbers or dates for monotonic_cst, got categories"
            )
        signs[k] = sign
    return signs


def _row_values(argument: str, given: Any, frame: pd.DataFrame) -> pd.Series:
    """`given` is the name of one of the columns, or has a value for each row."""
    if isinstance(given, str):
        return frame.iloc[:, column_places(argument, [given], frame)[0]]
    values = as_frame(given, argument)
    if values.shape != (len(frame), 1):
        raise ValueError(f"expected {argument} of shape {[len(frame)]}, got {list(np.shape(given))}")
    return values.iloc[:, 0]


def as_groups(groups: Any, frame: pd.DataFrame) -> Codes | None:
    """A code for each row's group. A row whose group is empty is a group of its own."""
    if groups is None:
        return None
    codes, distinct = pd.factorize(_row_values("groups", groups, frame))
    codes = np.where(codes < 0, len(distinct) + np.cumsum(codes < 0) - 1, codes)
    if not codes.any():
        raise ValueError("expected at least two groups, so that one can be held out, got one")
    return codes


def as_times(time: Any, frame: pd.DataFrame) -> Array | None:
    """A number for each row that grows with its time. An empty one counts as the earliest."""
    if time is None:
        return None
    cells = _row_values("time", time, frame)
    column = describe("time", cells)
    values = (column if column.kind in ("date", "number") else Column("time")).read(cells)
    values = np.nan_to_num(values, nan=-np.inf)
    if values.min() == values.max():
        raise ValueError("expected at least two different times, so that the later can be held out, got one")
    return values

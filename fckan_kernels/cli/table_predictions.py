"""The work of `fckan predict`."""

import warnings
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from ..tables.cells import loosely
from ..tables.columns import Column, TableWarning
from ..tables.files import FileOptions, read_table


def _as_written(name: str) -> Column:
    """A column of categories, which is read as it is written. An id keeps its zeros and all of its digits."""
    return Column(name, "category", ("",))


def _as_given(cells: pd.Series) -> pd.Series:
    """Negative numbers become exact decimals, since text that starts with `-` gets an apostrophe."""
    if cells.dtype.kind != "O":
        return cells
    negative = pd.to_numeric(cells, "coerce") < 0
    return cells.astype(object).mask(negative, cells[negative].map(lambda cell: Decimal(str(cell))))


def _read(
    model: Any, path: Path, options: FileOptions, keep: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's inputs, and the columns to `keep`."""
    used = [model.columns_[k] for k in sorted({k for feature in model.features_ for k in feature.columns})]
    spellings = {loosely(column.name): column.name for column in used}
    keep = list(dict.fromkeys(spellings.get(loosely(name), name) for name in keep))
    known = used + [_as_written(name) for name in keep if loosely(name) not in spellings]
    names = [column.name for column in known]
    table = written = read_table(path, names, options, known=known)
    if any(column.name in keep for column in used):  # the model needs its numbers, and the user its spelling
        with warnings.catch_warnings(action="ignore", category=TableWarning):
            written = read_table(path, names, options, known=list(map(_as_written, names)))
    rows = table[[column.name for column in used]].reindex(columns=[column.name for column in model.columns_])
    if not hasattr(model, "feature_names_in_"):
        rows.columns = range(rows.shape[1])
    return rows, pd.DataFrame({name: _as_given(written[name]) for name in keep}, table.index)


def predictions(
    model: Any, path: Path, options: FileOptions, keep: Sequence[str], interval: float | None, explain: bool
) -> pd.DataFrame:
    classifies = hasattr(model, "predict_proba")
    if interval is not None and classifies:
        raise ValueError("expected a regression for --interval; a classification gives probabilities")
    rows, kept = _read(model, path, options, keep)
    parts = [pd.DataFrame(model.predict(rows), rows.index, model.target_names_)]
    if classifies:
        names = [f"P({name})" for name in model.as_pipeline().outputs]
        parts.append(pd.DataFrame(model.predict_proba(rows).round(6), rows.index, names))
    if interval is not None:
        names = [f"{name} {end}" for name in model.target_names_ for end in ("low", "high")]
        parts.append(
            pd.DataFrame(model.predict_interval(rows, interval).reshape(len(rows), -1), rows.index, names)
        )
    if explain:
        names = ["baseline", *(f"part({column.name})" for column in model.columns_)]
        parts.append(model.explain(rows).set_axis(names, axis=1))
    # A kept column may have the name of a prediction, as the real target does.
    clashes = {name: f"{name} (given)" for part in parts for name in part}
    return pd.concat([kept.rename(columns=clashes), *parts], axis=1)

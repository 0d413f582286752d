"""From a table file to rows with a target, and the choice between regression and classification."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .cells import FEW_VALUES, holds_lists
from .codes import counts_rows, was_sorted
from .columns import Column, Place, describe, listed, warn
from .files import DETECTED, FileOptions, read_table

MIN_ROWS = 10
MAX_CLASSES = 200


class Examples(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    classes: bool


def _labels(column: Column, cells: pd.Series, values: np.ndarray) -> pd.Series:
    """Each row's class as the file writes it. A class that is spelled in several ways gets one spelling."""
    if column.categories:
        return pd.Series(np.array(column.categories)[values.astype(int)], cells.index, object, column.name)
    if cells.infer_objects().dtype == bool:
        return cells.astype(bool)
    numbers = pd.Series(values, cells.index, name=column.name)
    return numbers.astype(str).astype(object) if (values % 1).any() else numbers.astype(np.int64)


def _evident_task(column: Column, values: np.ndarray) -> str:
    """Raises for a few whole numbers that repeat, which may be counts or the numbers of classes."""
    distinct = np.unique(values)
    if column.categories:
        return "classification"
    if column.unit or (values % 1).any() or len(distinct) > min(FEW_VALUES, len(values) / 2):
        return "regression"
    if len(distinct) == 2:
        return "classification"
    raise ValueError(
        f"column {column.name!r} holds {listed(map(int, distinct), FEW_VALUES)}, "
        "which may be amounts or classes; pass --task regression or --task classification"
    )


def _without_row_numbers(X: pd.DataFrame) -> pd.DataFrame:
    """`X` without its columns that count the rows, unless nothing else is left to learn from."""
    columns = [describe(name, cells, Place(others=True)) for name, cells in X.items()]
    usable = [column for column in columns if column.kind != "ignored"]
    counters = [
        each.name for each in usable if each.kind == "number" and counts_rows(each.read(X[each.name]))
    ]
    if not 0 < len(counters) < len(usable):
        return X
    warn(
        f"set aside as row numbers, since the rows are sorted by the target: {listed(counters)} "
        "(shuffle the rows if it is an input)"
    )
    return X.drop(columns=counters)


def read_examples(
    path: Path, target: str, ignore: Sequence[str], task: str, options: FileOptions = DETECTED
) -> Examples:
    """`task` is `regression`, `classification` or `auto`. Rows without a target are left out."""
    table = read_table(path, [target], options, ignore=[name for name in ignore if name != target])
    cells = table[target]
    column = Column(target) if task == "regression" or cells.dtype.kind in "biuf" else describe(target, cells)
    if task == "classification" and column.unit:  # classes such as `10%` keep their spelling
        column = describe(target, cells.astype("category"))
    if column.kind in ("date", "ignored"):
        unusable = "lists" if holds_lists(cells) else "text that hardly repeats"
        what = "dates" if column.kind == "date" else unusable
        raise ValueError(f"column {target!r}: expected a target of numbers or classes, got {what}")
    values = column.read(cells)
    if (empty := np.isnan(values)).any():
        warn(f"column {target!r}: left out rows {listed(cells.index[empty].tolist())}, which have no target")
        table, cells, values = table[~empty], cells[~empty], values[~empty]
    X, distinct = table.drop(columns=target), len(np.unique(values))
    if len(X) < MIN_ROWS or not X.shape[1]:
        raise ValueError(
            f"{path}: expected at least {MIN_ROWS} rows with a target and one other column, "
            f"got {len(X)} and {X.shape[1]}"
        )
    if distinct == 1:
        raise ValueError(f"column {target!r}: expected a target that varies, got only {cells.tolist()[0]!r}")
    if task == "auto":
        task = _evident_task(column, values)
    if was_sorted(values, task == "classification"):
        X = _without_row_numbers(X)
    if task == "regression":
        return Examples(X, pd.Series(values, X.index, name=target), False)
    if distinct > MAX_CLASSES:
        raise ValueError(f"column {target!r}: expected at most {MAX_CLASSES} classes, got {distinct:,}")
    return Examples(X, _labels(column, cells, values), True)

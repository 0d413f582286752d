"""The work of `fckan predict`."""

import contextlib
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ..tables.cells import loosely
from ..tables.columns import Column, TableWarning
from ..tables.files import MAX_BYTES, FileOptions, read_table

# Such as -1.5, -1.234,5, -2e-3, -20% or -$5. A spreadsheet reads these as numbers, not as formulas.
_NEGATIVE = re.compile(r"-[$€£]?[.,]?\d[\d.,' ]*(e[+-]?\d+)? ?[%$€£]?|-inf", re.IGNORECASE)


@dataclass(frozen=True)
class _Verbatim:
    """A cell that `write_csv` writes as it is. A `str` that starts with `-` would get an apostrophe."""

    text: str

    def __str__(self) -> str:
        return self.text


def _as_written(name: str) -> Column:
    """A column of categories, which is read as it is written. An id keeps its zeros and all of its digits."""
    return Column(name, "category", ("",))


def _as_given(cells: pd.Series) -> pd.Series:
    """`cells`, with each negative number marked to be written as it is."""
    if cells.dtype.kind != "O":
        return cells
    marked = [_Verbatim(c) if isinstance(c, str) and _NEGATIVE.fullmatch(c) else c for c in cells]
    return pd.Series(marked, cells.index, object)


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """`path` or, since a pipe can be read only once, a temporary copy of it. Errors still name `path`."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, path.open("rb") as pipe:
        copy = Path(folder, path.name)
        copy.write_bytes(pipe.read(MAX_BYTES + 1))
        try:
            yield copy
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(path))) from error


def _read(
    model: Any, path: Path, options: FileOptions, keep: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's inputs, and the columns to `keep`."""
    used = [model.columns_[k] for k in sorted({k for feature in model.features_ for k in feature.columns})]
    spellings = {loosely(column.name): column.name for column in used}
    keep = list(dict.fromkeys(spellings.get(loosely(name), name) for name in keep))
    known = used + [_as_written(name) for name in keep if loosely(name) not in spellings]
    names = [column.name for column in known]
    if any(column.name in keep for column in used):
        # An input that is also kept is read twice: as numbers for the model, and as written for the output.
        with _rereadable(path) as file:
            table = read_table(file, names, options, known=known)
            with warnings.catch_warnings(action="ignore", category=TableWarning):
                written = read_table(file, names, options, known=list(map(_as_written, names)))
    else:
        table = written = read_table(path, names, options, known=known)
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

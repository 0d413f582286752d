"""A table in memory as one float for each cell. The estimators and `discover` both read tables here."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from .cells import (
    Array,
    are_missing,
    cell_error,
    date_formats,
    days_of_stamps,
    days_of_words,
    distinct_words,
    loosely,
    numbers_of_words,
    timestamps,
)
from .names import column_names

if TYPE_CHECKING:
    import pandas as pd


DAYS_A_YEAR = 365.2425
# The code of a category that the table did not have when it was first read.
UNSEEN = -1.0
# Text with more different values than this can be names, or numbers with a stray word among them.
FEW_VALUES = 10
ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]|(?i:index|rownames?)|Unnamed: \d+")
# Such as 1,200.50, 12,5 %, $30 or 4 kg, which Python does not parse.
DRESSED_NUMBER = re.compile(
    r"[-+(\u2212]?[$€£¥]?\s?-?(\d+|\d{1,3}([,.'\s]\d{3})+)([.,]\d+)?(\s?[-%$€£)]|\s[^\d\s]{1,5})?"
)


class TableWarning(UserWarning):
    """Some of a table was set aside or filled in."""


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=2)


def listed(values: Iterable[Any], most: int = 5) -> str:
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(repr, values[:most])) + rest


def as_frame(table: Any, argument: str = "X") -> "pd.DataFrame":
    """A DataFrame of any library, an array, a tensor or a list of rows. Masked cells become missing."""
    import pandas as pd

    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if isinstance(table, Tensor):
        table = table.detach().cpu().double().numpy()
    if not isinstance(table, pd.DataFrame | pd.Series | np.ma.MaskedArray):
        array = np.asarray(table)
        table = np.asarray(table, dtype=object) if array.dtype.kind in "US" else array
    if table.ndim not in (1, 2):
        raise ValueError(f"expected {argument} to have shape [rows, columns], got {list(table.shape)}")
    return pd.DataFrame(table, copy=False)


def _is_numeric(cells: "pd.Series") -> bool:
    return cells.dtype.kind in "biufc"


@dataclass(frozen=True)
class Column:
    """How one column is read. `kind` is `number`, `date`, `category` or `ignored`."""

    name: str
    kind: str = "number"
    categories: tuple[str, ...] = ()
    """The most frequent first. An empty cell is missing, and not one of them."""
    date_format: str = "ISO8601"
    """Of dates that come as text."""

    def read(self, cells: "pd.Series") -> Array:
        """Numbers, days since 1970, or places in `categories`. What is missing is NaN."""
        if self.kind == "ignored":
            return np.full(len(cells), np.nan)
        if self.kind == "category":
            return self._codes(cells)
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, in column {self.name!r}")
        if self.kind == "date" and cells.dtype.kind == "M":
            return days_of_stamps(cells)
        if self.kind == "number" and cells.dtype.kind == "m":
            return cells.to_numpy("timedelta64[us]") / np.timedelta64(1, "D")
        if self.kind == "number" and _is_numeric(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            values = self._from_text(cells)
        if np.isinf(values).any():
            raise cell_error(self.name, cells, np.isinf(values), "a finite number, not infinity")
        return values

    def _from_text(self, cells: "pd.Series") -> Array:
        codes, words = distinct_words(self.name, timestamps(cells))
        if self.kind == "number":
            values, expected = numbers_of_words(words), "a plain number such as 1234.5"
        else:
            values = days_of_words(words, self.date_format)
            values = np.where(np.isnan(values), days_of_words(words, "ISO8601"), values)
            expected = "a date such as 2024-01-31"
        if (bad := (np.isnan(values) & ~are_missing(words))[codes]).any():
            own = describe(self.name, cells) if self.kind == "date" else self
            if own.kind == "date" and own != self:  # they are written in another way, and a clear one
                return own.read(cells)
            raise cell_error(self.name, cells, bad, expected)
        return values[codes]

    def _codes(self, cells: "pd.Series") -> Array:
        codes, words = distinct_words(self.name, cells)
        places = {loosely(word): float(k) for k, word in reversed(list(enumerate(self.categories)))}
        places |= {word: float(k) for k, word in enumerate(self.categories)} | {"": np.nan}
        found = np.array([places.get(word, places.get(loosely(word), UNSEEN)) for word in words])
        found[(found == UNSEEN) & are_missing(words)] = np.nan
        return found[codes]


def _date_column(name: str, cells: "pd.Series", words: "pd.Series", counts: Any) -> Column | None:
    """`words` are the different values of `cells` that are not missing."""
    readings = {form: days_of_words(words, form) for form in date_formats(words.iloc[0])}
    shares = {form: counts @ ~np.isnan(days) / counts.sum() for form, days in readings.items()}
    best = [form for form, share in shares.items() if share == max(shares.values()) and share >= 0.9]
    if len(best) > 1 and (differ := np.abs(readings[best[0]] - readings[best[1]]) > 0).any():
        bad = (cells.astype(str).str.strip() == words[differ].iloc[0]).to_numpy()
        raise cell_error(name, cells, bad, "a date whose day and month are clear, such as 2024-01-31")
    return Column(name, "date", date_format=best[0]) if best else None


def _text_column(name: str, cells: "pd.Series") -> Column:
    import pandas as pd

    codes, words = distinct_words(name, cells)
    counts = pd.Series(np.bincount(codes, minlength=len(words))).groupby(words, sort=False).sum()
    counts = counts[(counts > 0) & (counts.index != "")]
    words = counts.index.to_series()
    if cells.dtype.name != "category":
        present = ~are_missing(words)
        plain, shares = ~np.isnan(numbers_of_words(words[present])), counts.to_numpy()[present]
        if plain.all():
            return Column(name)
        if dated := _date_column(name, cells, words[present], shares):
            return dated
        numeric = plain | words[present].str.fullmatch(DRESSED_NUMBER).to_numpy(bool)
        if numeric.sum() > FEW_VALUES and shares @ numeric >= 0.9 * shares.sum():
            return Column(name)  # reading it names the cell that is no number
    if len(words) > FEW_VALUES and counts[counts < 3].sum() > counts.sum() / 2:
        return Column(name, "ignored")
    # A spelling that occurs once or twice beside a common one, as `USA` beside `usa`, is a slip.
    commonest = counts.groupby(words.map(loosely)).transform("max")
    kept = counts[(counts >= 3) | (commonest < 5 * counts)].items()
    return Column(
        name, "category", tuple(word for word, _ in sorted(kept, key=lambda each: (-each[1], each[0])))
    )


def describe(name: str, cells: "pd.Series") -> Column:
    """What kind of column `cells` are."""
    if timestamps(cells).dtype.kind == "M":
        return Column(name, "date")
    if not _is_numeric(cells) and cells.dtype.kind != "m":
        return _text_column(name, cells)
    # Only its name tells a row number from a year or a count of days.
    counts_rows = len(cells) > FEW_VALUES and ID_NAME.fullmatch(name) and cells.dtype.kind in "iuf"
    return Column(name, "ignored" if counts_rows and cells.is_unique and not (cells % 1).any() else "number")


def describe_columns(frame: "pd.DataFrame", names: Iterable[Any] | None = None) -> list[Column]:
    """Each column's kind. The user is told of those that are set aside."""
    if names is None and all(isinstance(name, str) for name in frame.columns):
        names = frame.columns
    pairs = zip(column_names(names, frame.shape[1]), frame.items(), strict=True)
    columns = [describe(name, cells) for name, (_, cells) in pairs]
    if ignored := [column.name for column in columns if column.kind == "ignored"]:
        warn(f"set aside as names or ids, since their values hardly repeat: {listed(ignored)}")
    return columns


def read_columns(columns: Sequence[Column], frame: "pd.DataFrame") -> Array:
    """`[rows, columns]`, matched by position. The user is told of categories that are new."""
    values = np.empty((len(frame), len(columns)), order="F")
    for k, (column, (_, cells)) in enumerate(zip(columns, frame.items(), strict=True)):
        values[:, k] = column.read(cells)
        if column.kind == "category" and (new := values[:, k] == UNSEEN).any():
            warn(
                f"column {column.name!r} has categories that the training rows did not, in {new.sum():,} "
                f"rows, which count as an average one: {listed(cells[new].unique().tolist())}"
            )
    return values


def variables(columns: Sequence[Column], values: Array) -> tuple[list[str], Array]:
    """What a formula can state of `read_columns`' values: names, and `[rows, variables]`.

    A date is in years, such as 2024.5. A category gives a variable such as `origin_japan`, 1 or 0, for each
    of its `FEW_VALUES` most frequent values but the first. Missing cells stay NaN.
    """
    found: list[tuple[str, Array]] = []
    for column, cells in zip(columns, values.T, strict=True):
        if column.kind in ("number", "date"):
            found.append((column.name, cells if column.kind == "number" else 1970 + cells / DAYS_A_YEAR))
        for code, category in enumerate(column.categories[1:FEW_VALUES], 1):
            found.append((f"{column.name}_{category}", np.where(np.isnan(cells), np.nan, cells == code)))
    if not found:
        raise ValueError(f"expected a column that a formula can use, got {listed(c.name for c in columns)}")
    return [name for name, _ in found], np.stack([cells for _, cells in found], axis=1)

"""A table in memory as one float for each cell. The estimators and `discover` both read tables here.

`describe_columns` decides once, on the training rows, how each column is read. A `Column` keeps all that was
decided, so that later rows are read alike, however few they are.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from .cells import (
    FEW_VALUES,
    Array,
    are_missing,
    cell_error,
    distinct_words,
    hardly_repeat,
    holds_lists,
    loosely,
)
from .codes import are_codes, code_key, has_leading_zero, is_id
from .dates import (
    COMPACT_DATE,
    DAYS_A_YEAR,
    ISO,
    century_around,
    date_readings,
    days_of_stamps,
    days_of_words,
    timestamps,
)
from .names import column_names
from .numerals import (
    DURATION,
    DURATIONS,
    HOURS_MINUTES,
    PERCENT,
    Numerals,
    common_unit,
    is_currency,
    numerals_of_cells,
    read_numerals,
)

if TYPE_CHECKING:
    import pandas as pd

# The code of a category that the table did not have when it was first read.
UNSEEN = -1.0
# Where a new cell has two readings, a reading is ruled out if it is over this many times the largest
# training value. The two readings differ by a factor of 60, 100 or 1,000.
PLAUSIBLE_FACTOR = 3
# A number that we do not read, such as `4 kg` or `5-`. A column of them gets an error, and is no category.
NUMBER_LIKE = re.compile(r"[-+\u2212]?\d[\d.,]*(\s?-|\s[^\d\s]{1,5})")


class TableWarning(UserWarning):
    """Some of a table was set aside or filled in, or had to be read in one of several ways."""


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


def _rounded(size: float) -> float:
    """`size` to two digits, so that a saved model does not hold a training cell in full."""
    return float(f"{size:.1e}") if size < 1e308 else 1e308


@dataclass(frozen=True)
class Column:
    """How one column is read. `kind` is `number`, `date`, `category` or `ignored`.

    Model files and pickles store the fields, so a new field needs a default that suits the older ones.
    """

    name: str
    kind: str = "number"
    categories: tuple[str, ...] = ()
    """The most frequent comes first. An empty cell is missing, and is not a category."""
    date_format: str = ISO
    """The order of the fields in dates that come as text."""
    first_year: int = field(default=1969, compare=False)
    """Two-digit years fall in the century that starts with this year."""
    unit: str = ""
    """What the training numbers were written with: a currency, `%`, one of `DURATIONS` or nothing."""
    decimal: str = ""
    """The decimal mark of training numbers that came as text with a comma or with grouped thousands."""
    largest: float | None = field(default=None, compare=False)
    """About the largest absolute value in training, if that is known."""

    def read(self, cells: "pd.Series") -> Array:
        """Numbers, days since 1970, or indices into `categories`. A missing cell is NaN."""
        if self.kind == "ignored":
            return np.full(len(cells), np.nan)
        if self.kind == "category":
            return self._category_indices(cells)
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, in column {self.name!r}")
        if self.kind == "date":
            return self._days(timestamps(cells))
        values, unit, _ = self._numbers(cells)
        if np.isinf(values).any():
            raise cell_error(self.name, cells, np.isinf(values), "a finite number, not infinity")
        if unit != self.unit and (bad := self._in_another_unit(np.abs(values), unit)).any():
            examples = {"": "a plain number", PERCENT: "a percentage such as 12%"}
            examples |= dict.fromkeys(DURATIONS, "a duration such as 1:30:00")
            examples[HOURS_MINUTES] = "a time with one colon, such as 1:30"
            expected = examples.get(self.unit, f"an amount in {self.unit}")
            raise cell_error(self.name, cells, bad, f"{expected}, as in training")
        return values

    def expected_mark(self, numerals: Numerals) -> str:
        """The decimal mark that the training rows suggest for unclear words such as `1.638`, or ""."""
        thousands = np.maximum(np.abs(numerals.point), np.abs(numerals.comma))[numerals.unclear]
        too_large = self.largest is not None and (thousands > PLAUSIBLE_FACTOR * self.largest).all()
        return numerals.unclear_mark() if too_large and not self.decimal else self.decimal

    def _numbers(self, cells: "pd.Series") -> tuple[Array, str, str]:
        """The values, and the `unit` and `decimal` that they are written with."""
        if _is_numeric(cells):
            return cells.to_numpy(float, na_value=np.nan), "", ""
        if cells.dtype.kind == "m":
            return cells.to_numpy("timedelta64[us]") / np.timedelta64(1, "D"), DURATION, ""
        indices, words, numerals = numerals_of_cells(self.name, cells, self.unit)
        mark = numerals.shown_mark() or self.expected_mark(numerals)
        if not mark and numerals.unclear.any() and numerals.unclear_mark() != ".":
            bad = numerals.unclear & words.str.contains(",").to_numpy(bool)
            advice = "its comma may mark decimals or thousands"
            raise cell_error(self.name, cells, bad[indices], "a plain number such as 1234.5", advice)
        mark = mark or "."
        values, (unit, other_unit) = numerals.values(mark), common_unit(numerals)
        bad = (np.isnan(values) & ~are_missing(words)) | other_unit
        bad |= numerals.strays(mark) & (not self.decimal)
        if bad[indices].any():
            plain = not unit and mark == "."
            expected = (
                "a plain number such as 1234.5" if plain else "a number written like the column's others"
            )
            raise cell_error(self.name, cells, bad[indices], expected)
        has_convention = mark == "," or words.str.contains(",").any()
        return values[indices], unit, mark if has_convention else ""

    def _in_another_unit(self, sizes: Array, unit: str) -> Any:
        """A mask of the cells that may be on another scale than training's, as they are written in `unit`."""
        both = {unit, self.unit}
        if self.largest is None or ("" in both and any(map(is_currency, both))):
            return np.zeros(len(sizes), bool)
        if (unit, self.unit) == (PERCENT, ""):  # the training cells may have said 0.12 or 12 for `12%`
            unclear = self.largest > 1 and 100 * np.nanmax(sizes) <= PLAUSIBLE_FACTOR * self.largest
            return (sizes > 0) & unclear
        if unit == DURATION and self.unit == HOURS_MINUTES:
            # The training cells may have been minutes and seconds, which a time with seconds then suggests.
            has_seconds = np.round(sizes * 86400) % 60 > 0
            return has_seconds & (60 * sizes <= PLAUSIBLE_FACTOR * self.largest)
        if both <= set(DURATIONS) and HOURS_MINUTES not in both:
            return np.zeros(len(sizes), bool)
        if not unit or (unit, self.unit) == (HOURS_MINUTES, DURATION):
            return sizes > PLAUSIBLE_FACTOR * self.largest
        return sizes > 0

    def _days(self, cells: "pd.Series") -> Array:
        if cells.dtype.kind == "M":
            return days_of_stamps(cells)
        indices, words = distinct_words(self.name, cells)
        days = days_of_words(words, self.date_format, self.first_year)
        if (bad := (np.isnan(days) & ~are_missing(words))[indices]).any():
            # These dates may have another order than training's, and one that they make clear themselves.
            own = describe(self.name, cells)
            if own.kind != "date" or own.date_format == self.date_format:
                raise cell_error(self.name, cells, bad, "a date such as 2024-01-31")
            return replace(own, first_year=self.first_year).read(cells)
        return days[indices]

    def _category_indices(self, cells: "pd.Series") -> Array:
        indices, words = distinct_words(self.name, cells)
        exact = {word: float(k) for k, word in enumerate(self.categories)} | {"": np.nan}
        similar = {code_key(word): exact[word] for word in reversed(self.categories)}
        found = np.array([exact[w] if w in exact else similar.get(code_key(w), UNSEEN) for w in words])
        found[(found == UNSEEN) & are_missing(words)] = np.nan
        return found[indices]


class Place(NamedTuple):
    """What the rest of a table tells about one column."""

    others: bool = False
    """The table has other columns to learn from."""
    leads: bool = False
    """This column is the first, where row numbers usually stand."""
    typed: bool = False
    """The table does not store its amounts as text, so storing digits as text was a choice."""


ALONE = Place()


def _number_column(name: str, values: Array, unit: str = "", decimal: str = "") -> Column:
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return Column(name, unit=unit, decimal=decimal, largest=_rounded(largest))


def _date_column(name: str, cells: "pd.Series", counts: "pd.Series") -> Column | None:
    words = counts.index.to_series()
    if not (readings := date_readings(words, counts.to_numpy())):
        return None
    (date_format, first_year, days), *others = readings
    if (differ := np.any([np.abs(days - other) > 0 for _, _, other in others], axis=0)).any():
        indices, all_words = distinct_words(name, cells)
        bad = (all_words == words[differ].iloc[0]).to_numpy()[indices]
        raise cell_error(name, cells, bad, "a date whose day and month are clear, such as 2024-01-31")
    return Column(name, "date", date_format=date_format, first_year=first_year)


def _category_column(name: str, counts: "pd.Series") -> Column:
    if hardly_repeat(counts):
        return Column(name, "ignored")
    # A spelling that occurs once or twice beside a common one, as `USA` beside `usa`, is a slip.
    commonest = counts.groupby(counts.index.map(loosely)).transform("max")
    kept = counts[(counts >= 3) | (commonest < 5 * counts)].items()
    return Column(
        name, "category", tuple(word for word, _ in sorted(kept, key=lambda each: (-each[1], each[0])))
    )


def _text_column(name: str, cells: "pd.Series", place: Place) -> Column:
    import pandas as pd

    indices, words = distinct_words(name, cells)
    counts = pd.Series(np.bincount(indices, minlength=len(words))).groupby(words, sort=False).sum()
    counts = counts[(counts > 0) & (counts.index != "")]
    if cells.dtype.name == "category":
        return _category_column(name, counts)
    present = counts[~are_missing(counts.index.to_series())]
    if not len(present):
        return Column(name)
    spellings = present.index.to_series()
    numeric = read_numerals(spellings).readable
    may_be_dates = not numeric.all() or re.fullmatch(COMPACT_DATE, spellings.iloc[0])
    if may_be_dates and (dated := _date_column(name, cells, present)):
        return dated
    if numeric.all():
        only_text = pd.api.types.infer_dtype(cells) == "string" and not are_missing(words[:-1]).any()
        if are_codes(present, place.typed and only_text):
            return _category_column(name, present)
        try:
            values, unit, decimal = Column(name)._numbers(cells)
        except ValueError:
            pass  # a few values in mixed units, such as `10%` and `$5`, are categories
        else:
            digits = spellings.str.isdigit().all()
            if digits and is_id(name, pd.to_numeric(words[indices], "coerce"), place.others, place.leads):
                return Column(name, "ignored")
            return _number_column(name, values, unit, decimal)
    numeric |= spellings.str.fullmatch(NUMBER_LIKE).to_numpy(bool)
    mostly_numbers = numeric.sum() > FEW_VALUES and present.to_numpy() @ numeric >= 0.9 * present.sum()
    if mostly_numbers and not has_leading_zero(spellings):
        return Column(name)  # reading it names the cell that is no number
    return _category_column(name, counts)


def describe(name: str, cells: "pd.Series", place: Place = ALONE) -> Column:
    """How to read a column, judged by its training `cells`."""
    if timestamps(cells).dtype.kind == "M":
        return Column(name, "date", first_year=century_around(days_of_stamps(timestamps(cells))))
    if cells.dtype.kind == "m":
        return _number_column(name, Column(name).read(cells), DURATION)
    if _is_numeric(cells):
        if is_id(name, cells, place.others, place.leads):
            return Column(name, "ignored")
        return _number_column(name, Column(name).read(cells))
    return Column(name, "ignored") if holds_lists(cells) else _text_column(name, cells, place)


def _is_typed(frame: "pd.DataFrame") -> bool:
    """Whether `frame` stores its amounts as numbers, unlike one from `astype(str)` or an array of text."""
    import pandas as pd

    digit_columns = 0
    for _, cells in frame.items():
        if pd.api.types.infer_dtype(cells) == "string":
            words = cells.dropna().drop_duplicates()
            if words.str.fullmatch(r"-?\d*\.?\d+").all():
                if words.str.contains(".", regex=False).any():
                    return False
                digit_columns += 1
    # Without a column of numbers nothing shows it, and only a single, named column of digits is trusted.
    single = digit_columns == 1 and not isinstance(frame.columns, pd.RangeIndex)
    return single or any(dtype.kind in "iuf" for dtype in frame.infer_objects().dtypes)


def _note(column: Column, cells: "pd.Series") -> str:
    """What the user should know about how a column is read, or ""."""
    if column.kind == "ignored" and holds_lists(cells):
        return "set aside, since their cells hold lists"
    if column.kind == "ignored":
        return "set aside as names or ids, since their values hardly repeat"
    digits = cells.dtype.name != "category" and "".join(column.categories).isdigit()
    if digits and not has_leading_zero(column.categories):
        return "read as categories, since their digits are stored as text (store amounts as numbers)"
    return ""


def describe_columns(frame: "pd.DataFrame", names: Iterable[Any] | None = None) -> list[Column]:
    """How to read each column. A warning names those that are set aside, and digits that may be amounts."""
    if names is None and all(isinstance(name, str) for name in frame.columns):
        names = frame.columns
    named = list(zip(column_names(names, frame.shape[1]), (cells for _, cells in frame.items()), strict=True))
    typed = _is_typed(frame)
    for others in (True, False):  # row numbers are kept if no other column is of use
        columns = [describe(*each, Place(others, k == 0, typed)) for k, each in enumerate(named)]
        if any(column.kind != "ignored" for column in columns):
            break
    notes: dict[str, list[str]] = {}
    for column, (name, cells) in zip(columns, named, strict=True):
        if note := _note(column, cells):
            notes.setdefault(note, []).append(name)
    for note, noted in notes.items():
        warn(f"{note}: {listed(noted)}")
    return columns


def read_columns(columns: Sequence[Column], frame: "pd.DataFrame") -> Array:
    """The cells as `[rows, columns]`, with columns matched by position. A warning names new categories."""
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
    """The variables that a formula may use, made of `read_columns`' values: names and `[rows, variables]`.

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

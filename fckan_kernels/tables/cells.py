"""A column's cells as text, numbers or days. Each different value is parsed once."""

import numbers
import re
import unicodedata
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Array = NDArray[np.float64]

MISSING_WORDS = frozenset(["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"])
TRUTH = {"true": 1, "false": 0}


def tidy(text: Any) -> str:
    """Without the differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def loosely(text: Any) -> str:
    """What two spellings of one word have in common."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().rstrip(".")


def cell_error(name: str, cells: "pd.Series", bad: Any, expected: str) -> ValueError:
    first, count = int(np.argmax(bad)), int(np.sum(bad))
    more = f", and {count - 1:,} more like it" if count > 1 else ""
    cell = cells.iloc[first : first + 1].tolist()[0]
    return ValueError(f"column {name!r}, row {cells.index[first]}: expected {expected}, got {cell!r}{more}")


def distinct_words(name: str, cells: "pd.Series") -> tuple[NDArray[np.intp], "pd.Series"]:
    """Each cell's place among the column's different values, and those as text. The last is the empty one."""
    import pandas as pd

    try:
        codes, values = pd.factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"column {name!r}: each argument must be a string, date or number ({error})"
        ) from None
    whole = (
        int(float(v)) if isinstance(v, numbers.Real) and repr(v).rstrip(")").endswith(".0") else v
        for v in values
    )
    return codes % (len(values) + 1), pd.Series([*(tidy(value) for value in whole), ""], dtype=object)


def are_missing(words: "pd.Series") -> Any:
    return words.str.lower().isin(MISSING_WORDS).to_numpy()


def numbers_of_words(words: "pd.Series") -> Array:
    import pandas as pd

    truth = words.str.lower().map(TRUTH)
    return (
        pd.to_numeric(words.str.replace("\u2212", "-"), errors="coerce")
        .fillna(truth)
        .to_numpy(float, na_value=np.nan)
    )


def days_of_stamps(stamps: "pd.Series") -> Array:
    """Since 1970, in UTC, whatever the unit that they are stored in."""
    naive = stamps.dt.tz_convert(None) if stamps.dt.tz else stamps
    return (naive.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def days_of_words(words: "pd.Series", date_format: str) -> Array:
    import pandas as pd

    return days_of_stamps(pd.to_datetime(words, format=date_format, errors="coerce", utc=True))


def date_formats(word: str) -> list[str]:
    """The ways in which `word` can be a date."""
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d", word):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(word, dayfirst=first) for first in (False, not word[:4].isdigit())}
    return sorted(guess for guess in guesses if guess and "%Y" in guess and guess != "%Y")


def timestamps(cells: "pd.Series") -> "pd.Series":
    return cells.dt.to_timestamp() if cells.dtype.name.startswith("period") else cells

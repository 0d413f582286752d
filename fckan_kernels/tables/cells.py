"""A column's cells as words: its different values as tidy text, so that each is parsed only once."""

import numbers
import unicodedata
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Array = NDArray[np.float64]

MISSING_WORDS = frozenset(["", "?", "-", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"])
# A column with at most this many different values can be a set of labels, whatever the values look like.
FEW_VALUES = 10


class CellTypeError(TypeError, ValueError):
    """A cell holds a list or a dict. scikit-learn expects `TypeError`, and our callers `ValueError`."""


def tidy(text: Any) -> str:
    """`text` without the differences that a reader cannot see: extra spaces and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def loosely(text: Any) -> str:
    """A key for matching `text` that also ignores letter case and a final full stop."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().rstrip(".")


def cell_error(name: str, cells: "pd.Series", bad: Any, expected: str, advice: str = "") -> ValueError:
    """An error that names the first of the cells that the mask `bad` marks."""
    first, count = int(np.argmax(bad)), int(np.sum(bad))
    more = f", and {count - 1:,} more like it" if count > 1 else ""
    cell = cells.iloc[first : first + 1].tolist()[0]
    message = f"column {name!r}, row {cells.index[first]}: expected {expected}, got {cell!r}{more}"
    return ValueError(f"{message}; {advice}" if advice else message)


def distinct_words(name: str, cells: "pd.Series") -> tuple[NDArray[np.intp], "pd.Series"]:
    """Each cell's index into the words, and the words. The last word is "", which empty cells point to."""
    import pandas as pd

    try:
        codes, values = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise CellTypeError(
            f"column {name!r}: each argument must be a string, date or number ({error})"
        ) from None
    # pandas stores whole numbers as floats when a cell is empty, so 7.0 has to give the same word as 7.
    whole = (
        int(float(v)) if isinstance(v, numbers.Real) and repr(v).rstrip(")").endswith(".0") else v
        for v in values
    )
    return codes % (len(values) + 1), pd.Series([*(tidy(value) for value in whole), ""], dtype=object)


def are_missing(words: "pd.Series") -> Any:
    return words.str.lower().isin(MISSING_WORDS).to_numpy()


def holds_lists(cells: "pd.Series") -> bool:
    """Whether every cell that is not empty is a list, an array, a dict or the like."""
    present = cells.dropna()
    return len(present) > 0 and all(isinstance(cell, list | dict | set | np.ndarray) for cell in present)


def hardly_repeat(counts: "pd.Series") -> bool:
    """Whether most rows hold a word that is too rare to learn from, given each word's number of rows."""
    return len(counts) > FEW_VALUES and counts[counts < 3].sum() > counts.sum() / 2

"""Whole numbers that are labels and not amounts: postal codes, product codes, ids and row numbers."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from .cells import FEW_VALUES, Array, hardly_repeat, loosely

if TYPE_CHECKING:
    import pandas as pd

# Numbers that use less than this share of the steps in their range are scattered, as codes are.
SCATTERED = 0.1
# How uneven a target's steps must be to count as sorted values: the mean of |a - b| / (a + b) over
# neighbouring steps a and b. It is 0.5 for a sorted random sample, and 0.33 for a series that doubles.
UNEVEN_STEPS = 0.4
# The names that pandas, R, Excel and this package give to a column that has none.
_NO_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.1|level_0|__index_level_0__")
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]|(?i:index|rownames?)")
# A name that has only words for "row" and for "number", such as `Obs`, `#` or `S.No.`, but not `week no`.
_ROW_NUMBER_NAME = re.compile(
    r"(?i)(?=.)(row|line|obs|observation|record|entry|case|sample|subject|patient|participant|serial|seq"
    r"|(s[lr]?|lfd)(?=\W*n[or]))?[ ._-]*(no|nr|nº|n°|num|number|index|idx|id|#)?\.?"
)


def has_leading_zero(words: Iterable[str]) -> bool:
    return any(len(word) > 1 and word[0] == "0" and word.isdigit() for word in words)


def code_key(word: str) -> str:
    """A key for matching a category, also after a program made a number of it: `02134`, `2134`, `2134.0`."""
    if number := re.fullmatch(r"(\d+)(?:[.,](\d+))?", word):
        return f"{number[1].lstrip('0')}.{(number[2] or '').rstrip('0')}"
    return loosely(word)


def are_codes(counts: "pd.Series", text_on_purpose: bool) -> bool:
    """Whether words that are all numbers are categories. `counts` has the number of rows of each word.

    Codes are digits that repeat and that were written as no amount is. `text_on_purpose` says that nothing
    but the user's choice explains why the column is stored as text.
    """
    words = counts.index.to_series()
    if not len(words) or not words.str.fullmatch("[0-9]+").all() or hardly_repeat(counts):
        return False
    if has_leading_zero(words):
        return True
    numbers, widths = sorted(map(int, words)), words.str.len()
    step = np.gcd.reduce(np.array([each - numbers[0] for each in numbers], object)) or 1
    scattered = len(numbers) < SCATTERED * ((numbers[-1] - numbers[0]) // step)
    if not text_on_purpose:
        return scattered and len(numbers) > FEW_VALUES and widths.min() == widths.max() >= 3
    # Amounts can be text too, as after the rows with `?` were dropped. Unlike codes, they differ in width,
    # have many rare values, fill their range, and do not count up from 0 or 1.
    amounts = widths.nunique() > 1 and (counts < 3).mean() > 1 / 3 and not scattered and numbers[0] > 1
    return not amounts


def is_id(name: str, cells: "pd.Series", others: bool, leads: bool) -> bool:
    """Whether a column's name says that its whole numbers only tell the rows apart.

    The values alone cannot tell row numbers from days or doses that count up, so any other name keeps the
    column. `others` says that the table has other columns to learn from, and `leads` that this is its first.
    """
    if cells.dtype.kind not in "iuf":
        return False
    values = cells.to_numpy(float, na_value=np.nan)
    if (values != np.round(values)).any():
        return False
    if _NO_NAME.fullmatch(name):
        return leads or cells.is_unique
    if len(cells) <= FEW_VALUES or not cells.is_unique:
        return False
    # A row number fills much of its range, unlike a concentration of `NO`.
    numbers_rows = others and _ROW_NUMBER_NAME.fullmatch(name) and len(values) > SCATTERED * np.ptp(values)
    return bool(numbers_rows or _ID_NAME.fullmatch(name))


def counts_rows(values: Array) -> bool:
    """Whether whole numbers count up as row numbers do, also where up to half of the rows were left out."""
    rising = (values % 1 == 0).all() and (np.diff(values) > 0).all()
    return bool(rising and values[0] >= 0 and values[-1] <= 2 * len(values))


def was_sorted(target: Array, classes: bool) -> bool:
    """Whether the rows were sorted by `target`. One that grows smoothly, as by a law, does not count."""
    steps = np.diff(target)
    if classes:
        return np.count_nonzero(steps) == len(np.unique(target)) - 1
    if steps.min() < 0 < steps.max():
        return False
    sums = steps[1:] + steps[:-1]
    return bool(np.abs(np.diff(steps)[sums != 0] / sums[sums != 0]).mean() > UNEVEN_STEPS)

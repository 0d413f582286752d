"""Whole numbers that are labels and not amounts: postal codes, product codes, ids and row numbers."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from .cells import FEW_VALUES, hardly_repeat, loosely

if TYPE_CHECKING:
    import pandas as pd

# Numbers that use less than this share of the steps in their range are scattered, as codes are.
SCATTERED = 0.1
# The names that pandas, R, Excel and this package give to a column that has none.
_NO_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.1|level_0|__index_level_0__")
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]|(?i:index|idx|rownames?|#)")
_COUNTER_NAME = re.compile(
    r"(?i)(.*[\W_])?(no|nr|nº|n°|num|number)\.?"
    r"|(row|line|obs|observation|record|entry|case|sample|serial|seq)[\W_]?(no|nr|num|number|index|idx)?"
)
# A column is a quantity if its name has one of these words or a unit in brackets, or is like `n` or `x1`.
_QUANTITY_WORDS = (
    "time|timestep|date|year|quarter|month|week|day|hour|minute|second|sec|min|ms|period|age|step|epoch|cycle|"
    "iter|iteration|generation|round|trial|frame|trend|lag|rank|order|level|size|count|dose|depth|height|length|"
    "width|distance|radius|angle|degree|temp|temperature|pressure|voltage|current|frequency|speed|mass|weight|"
    "atomic|load|price|quantity|"
    "zeit|jahr|monat|woche|tag|jour|mois|année|día|dia|mes|año"
)
_QUANTITY_NAME = re.compile(rf"(?<![a-z])({_QUANTITY_WORDS})s?(?![a-z])|[(\[]|^[^\W\d_]\d*$|^(t|n|num)[_ ]")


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
    # Amounts stay text after the rows with `?` are dropped. They differ in width and have many rare values.
    amounts = widths.nunique() > 1 and (counts < 3).mean() > 1 / 3 and not scattered and numbers[0] > 1
    return not amounts


def is_id(name: str, cells: "pd.Series", others: bool, leads: bool) -> bool:
    """Whether a column of numbers only tells the rows apart.

    The values cannot tell row numbers from days or doses that count up, so the name has a say. `others` says
    that the table has other columns to learn from, and `leads` that this one is its first.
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
    if _ID_NAME.fullmatch(name):
        return True
    # R names the row numbers that it reads back `X`.
    if name != "X" and _QUANTITY_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        return False
    if _COUNTER_NAME.fullmatch(name):  # unlike a Reynolds number, a row number fills much of its range
        return bool(others and len(values) > SCATTERED * np.ptp(values))
    # Under any other name it has to count up from 0 or 1. A few of its rows may have been left out.
    steps = np.diff(values)
    counts_up = values[0] in (0, 1) and (steps > 0).all() and (steps == 1).mean() > 0.75
    return bool(others and leads and cells.dtype.kind != "f" and counts_up)

"""Settling what `1.638` and `1,638` mean in a file, where all columns share one decimal mark."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .cells import are_missing, cell_error, holds_lists
from .codes import has_leading_zero
from .columns import Column
from .numerals import Numerals, numerals_of_cells


def _numbers_as_text(name: str, cells: pd.Series) -> tuple[Any, pd.Series, Numerals] | None:
    """The cells' indices into their words, the words and their values, if the column is text of numbers."""
    if cells.dtype.kind not in "OU" or cells.dtype.name == "category" or holds_lists(cells):
        return None
    for part in (cells.iloc[:100], cells):  # the top rows rule out most text quickly
        indices, words, numerals = numerals_of_cells(name, part)
        if not (numerals.readable | are_missing(words)).all():
            return None
    return (indices, words, numerals) if words.str.contains(r"\d").any() else None


def _usual_mark(numerals: Numerals, separator: str | None) -> str:
    """The unclear words' mark if it is the usual decimal mark with this separator, or else "".

    Whole numbers beside them, as `999` beside `1.638`, suggest thousands, so the result is then "" too.
    In a comma-separated file, a workbook or Parquet, a point always marks decimals.
    """
    mark = numerals.unclear_mark()
    if separator in (",", None):
        return mark if mark == "." else ""
    whole = (np.abs(numerals.point[~numerals.unclear]) > 0).any()
    return mark if mark == ("," if separator == ";" else ".") and not whole else ""


def _made_clear(word: str, mark: str) -> str:
    """An unclear word with a further 0 that shows its decimal `mark`: `1.638,0` or `1,6380`."""
    return re.sub(r"[.,]\d{3}", lambda end: end[0] + ("0" if end[0][0] == mark else f"{mark}0"), word)


def with_clear_numbers(
    table: pd.DataFrame,
    used: Sequence[str],
    known: Mapping[str, Column],
    separator: str | None,
    decimal: str | None,
) -> pd.DataFrame:
    """The `used` columns of `table`, with no number that could be read in two ways.

    A column's decimal mark is the first that one of these gives: its own cells, the `decimal` option, the
    file's other columns, the training column in `known`, and the custom for a text file's `separator`.
    """
    columns, marks = {}, set()
    for name, cells in table.items():
        if separator and cells.dtype.kind == "f" and (cells % 1 > 0).any():
            marks.add(".")
        elif known.get(name, Column(name)).kind == "number" and (found := _numbers_as_text(name, cells)):
            columns[name] = found
            marks.add(found[2].shown_mark())
    marks.discard("")
    file_mark = decimal or (marks.pop() if len(marks) == 1 else "")

    result = {name: table[name] for name in used}
    for name in filter(columns.__contains__, used):
        indices, words, numerals = columns[name]
        cells, unclear = table[name], numerals.unclear
        trained, usual = (
            known.get(name, Column(name)).expected_mark(numerals),
            _usual_mark(numerals, separator),
        )
        # The custom of a comma-separated file is firm, so there it comes before the training column.
        mark = numerals.shown_mark() or file_mark or (usual if separator == "," else "") or trained or usual
        if not mark and unclear.any():
            advice = "its mark may stand for decimals or thousands, so pass --decimal . or --decimal ,"
            raise cell_error(name, cells, unclear[indices], "a plain number that reads one way", advice)
        values = numerals.values(mark)
        bad = (np.isnan(values) & numerals.readable) | (
            numerals.strays(mark) & (not decimal and name not in known)
        )
        if bad.any():
            expected = f"a decimal {'comma' if mark == ',' else 'point'}, as the other cells have"
            raise cell_error(name, cells, bad[indices], expected)
        grouped = words.str.contains("." if mark == "," else ",", regex=False).any()
        if separator and not (grouped or any(numerals.units) or has_leading_zero(words)):
            result[name] = values[indices]
        elif unclear.any():
            # The column stays text, so that the model records its unit and its decimal mark.
            clear = words.mask(unclear, words[unclear].apply(_made_clear, args=(mark,)))
            result[name] = cells.mask(unclear[indices], clear.to_numpy()[indices])
    return pd.DataFrame(result, table.index)

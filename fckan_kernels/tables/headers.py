"""Finding a file's header among its top rows, and naming its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from .cells import are_missing, loosely, tidy
from .columns import listed, warn
from .numerals import numerals_of_cells

# The header is looked for in this many rows.
TOP_ROWS = 100


def cell_name(cell: Any) -> str:
    return "" if cell is None else "".join(filter(str.isprintable, tidy(cell)))


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the `wanted` names the header has (-1 if all rows are empty), and the header's index.

    The header is the first row that has most of the `wanted` names and is as wide as any other that has
    them, which sets it apart from a title. Below it, a word that recurs in its column is a value, as `Y` is.
    """
    keys = set(map(loosely, wanted))
    filled = [
        tuple((k, loosely(name)) for k, cell in enumerate(row) if (name := cell_name(cell))) for row in rows
    ]
    # A name may occur twice, since a title may repeat it. Equal rows count once, since files that were
    # joined repeat the whole header.
    occurrences = Counter(cell for row in set(filled) for cell in row)
    best, best_names, best_columns = (-1, 0), 0, set[int]()
    place = widest = numbers_width = 0
    for index, row in enumerate(filled):
        if not row:
            continue
        width = row[-1][0] + 1
        numbers = {word for _, word in row if re.fullmatch(r"[-+]?\d[-+\d.,:/e ]*", word)}
        opens_table = width > widest and not numbers
        words = {k: word for k, word in row if opens_table or occurrences[k, word] <= 2}
        names, columns = len(set(words.values()) - numbers), {k for k in words if words[k] in keys}
        score = (len(keys.intersection(words.values())), width)
        # Names may be numbers such as years, but not in a row that continues a block of numbers.
        is_data = numbers and width == numbers_width and names <= best_names
        # A row of group titles may have a wanted name directly above the header's, and fewer other names.
        is_fuller = score == best and columns == best_columns and names > best_names
        if not is_data and (score > best or is_fuller):
            best, best_names, best_columns, place = score, names, columns, index
        widest, numbers_width = max(widest, width), width if numbers else 0
    return best[0], place


def _unnamed(place: int, names: Sequence[str]) -> str:
    """A nameless column's name, as pandas gives it. A file that pandas rewrote already has `Unnamed: 0`."""
    name, repeats = f"Unnamed: {place}", 0
    while name in names:
        name = f"Unnamed: {place}.{(repeats := repeats + 1)}"
    return name


def labelled(body: pd.DataFrame, header: Sequence[Any], first_row: int) -> pd.DataFrame:
    """`body` with names and row numbers, and without empty rows and empty nameless columns."""
    names = [cell_name(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    body = body.reindex(columns=range(len(names))).set_axis(body.index + first_row)
    used = [k for k, name in enumerate(names) if name or body[k].notna().any()]
    labels = [names[k] or _unnamed(k, names) for k in used]
    return body[used].set_axis(labels, axis=1).dropna(how="all").infer_objects()


def without_units(table: pd.DataFrame) -> pd.DataFrame:
    """`table` without its first row if that holds units, such as `kg` and `m/s`.

    Such a row has no number, has a word above a column of numbers, and has no value that recurs below it.
    One column of numbers is too little to tell a unit from a stray word.
    """
    units, number_columns = [], 0
    for name, cells in table.iloc[:TOP_ROWS].items():
        indices, words, numerals = numerals_of_cells(name, cells)
        first, below, missing = indices[0], indices[1:], are_missing(words)
        if numerals.readable[first] or (not missing[first] and first in below):
            return table
        if numerals.readable[below].any() and (numerals.readable | missing)[below].all():
            number_columns += 1
            units += [] if missing[first] else [words[first]]
    if not units or number_columns < 2:
        return table
    warn(f"left out row {table.index[0]}, which holds units: {listed(units)}")
    return table.iloc[1:].infer_objects()


def matched(table: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """`table` with the `wanted` columns renamed to exactly that spelling."""
    names = list(table.columns)
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(loosely(name), []).append(name)
    if twice := list(table.columns[table.columns.duplicated()]):
        raise ValueError(f"expected each column's name once, got {listed(twice)} more often")
    found = {name: [name] if name in table.columns else spellings.get(loosely(name), []) for name in wanted}
    if absent := [name for name, each in found.items() if len(each) != 1]:
        raise ValueError(
            f"expected one column named {listed(absent)}, got {listed(names, 12) or 'no columns'}"
        )
    return table.rename(columns={own: name for name, (own,) in found.items()})

"""Finding a file's header among its top rows, and naming its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from .cells import loosely, tidy
from .columns import listed

# The header is looked for in this many rows.
TOP_ROWS = 100


def cell_name(cell: Any) -> str:
    return "" if cell is None else "".join(filter(str.isprintable, tidy(cell)))


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the `wanted` names the header has (-1 if all rows are empty), and the header's index.

    The header has most of the `wanted` names, and then most names of any kind, which sets it apart from a
    title. A name is text that does not recur in its column, which sets it apart from a value such as `Y`.
    """
    keys = set(map(loosely, wanted))
    filled = [
        tuple((k, loosely(name)) for k, cell in enumerate(row) if (name := cell_name(cell))) for row in rows
    ]
    # A title may repeat a name once, and files that were joined repeat the whole header.
    occurrences = Counter(cell for row in set(filled) for cell in row)
    best, place, numbers_width = (-1, 0, 0), 0, 0
    for index, row in enumerate(filled):
        if not row:
            continue
        numbers = {word for _, word in row if re.fullmatch(r"[-+]?\d[-+\d.,:/e ]*", word)}
        single = {word for k, word in row if occurrences[k, word] <= 2}
        matches, names, width = len(keys & single), len(single - numbers), row[-1][0] + 1
        # Names may be numbers such as years, but not in a row that continues a block of numbers.
        is_data = numbers and width == numbers_width and names <= best[1]
        numbers_width = width if numbers else 0
        if not is_data and (matches, names, width) > best:
            best, place = (matches, names, width), index
    return best[0], place


def labelled(body: pd.DataFrame, header: Sequence[Any], first_row: int) -> pd.DataFrame:
    """`body` with names and row numbers, and without empty rows and empty nameless columns."""
    names = [cell_name(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    body = body.reindex(columns=range(len(names))).set_axis(body.index + first_row)
    used = [k for k, name in enumerate(names) if name or body[k].notna().any()]
    labels = [names[k] or f"Unnamed: {k}" for k in used]
    return body[used].set_axis(labels, axis=1).dropna(how="all").infer_objects()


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

"""Reading a table file, and writing CSV. A table's index is its rows' numbers in the file."""

import csv
import io
import itertools
import re
import sys
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cells import cell_error, loosely, tidy
from .columns import listed

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 2**30, 100_000_000, 10_000
# The header is looked for in this many rows.
TOP_ROWS = 100
SNIFFED_CHARACTERS = 20_000
EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# No row is skipped, no cell becomes an index, and a column has one type throughout.
AS_WRITTEN = {
    "na_values": EMPTY,
    "keep_default_na": False,
    "skip_blank_lines": False,
    "index_col": False,
    "low_memory": False,
}
COMMA_NUMBER = r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*"
POINT_NUMBER = r"\s*[-+]?\d+\.\d+\s*"
# This comma may also part thousands.
UNCLEAR_COMMA = r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*"


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"expected at most {limit:,} {what}, got {count:,}")


def _name(cell: Any) -> str:
    return "" if cell is None else "".join(filter(str.isprintable, tidy(cell)))


def _header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the `wanted` names the header has, and its place. Of a title and a header that both have
    them, the header has more cells."""
    keys = set(map(loosely, wanted))
    named = [[loosely(name) for cell in row if (name := _name(cell))] for row in rows]
    if not any(named):
        return -1, 0
    place = max(range(len(rows)), key=lambda k: (len(keys.intersection(named[k])), len(named[k])))
    return len(keys.intersection(named[place])), place


def _decimal_commas(table: pd.DataFrame, points_are_text: bool, expected: bool) -> pd.DataFrame:
    """Turn `12,5` into `12.5`, unless each comma may part thousands: reading the column then says so."""
    text = {name: cells.astype(str) for name, cells in table.items() if cells.dtype.kind == "O"}
    commas = {name: cells.str.fullmatch(COMMA_NUMBER, na=False) for name, cells in text.items()}
    commas = {name: found for name, found in commas.items() if found.any()}
    if not any(
        expected or not text[k][found].str.fullmatch(UNCLEAR_COMMA).all() for k, found in commas.items()
    ):
        return table
    for name, cells in table.items() if points_are_text else ():
        points = text[name].str.fullmatch(POINT_NUMBER, na=False) if name in text else cells % 1 > 0
        if points.any():
            other = f"a decimal comma as in column {next(iter(commas))!r}, and no point"
            raise cell_error(name, cells, points.to_numpy(), other)
    return table.assign(
        **{k: table[k].mask(found, text[k].str.replace(",", ".")) for k, found in commas.items()}
    )


def _labelled(body: pd.DataFrame, header: Sequence[Any], first_row: int) -> pd.DataFrame:
    """With names and row numbers, and without the rows and the nameless columns that are empty."""
    names = [_name(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    body = body.reindex(columns=range(len(names))).set_axis(body.index + first_row)
    used = [k for k, name in enumerate(names) if name or body[k].notna().any()]
    labels = [names[k] or f"Unnamed: {k}" for k in used]
    return body[used].set_axis(labels, axis=1).dropna(how="all").infer_objects()


def _read_text(path: Path, wanted: Sequence[str], as_text: Sequence[str]) -> pd.DataFrame:
    from clevercsv import Detector
    from clevercsv.encoding import get_encoding

    # Only the file's start is looked at, so what seems ASCII may be more.
    encoding = (get_encoding(path) or "ascii").replace("ascii", "utf-8")
    text = io.StringIO(path.read_text(encoding).replace("\0", ""))
    sample = text.read(SNIFFED_CHARACTERS) + text.readline(10 * SNIFFED_CHARACTERS)
    dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample.strip() else None
    separator = (dialect and dialect.delimiter) or ","
    options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    text.seek(0)
    top = list(itertools.islice(csv.reader(text, **options), TOP_ROWS))
    _within(max(map(len, top), default=0), MAX_COLUMNS, "columns")
    place = _header(top, wanted)[1]
    header = top[place] if top else []
    _within(len(header) * text.getvalue().count("\n"), MAX_CELLS, "cells")
    text.seek(0)
    list(itertools.islice(csv.reader(text, **options), place + 1))
    kinds = {k: str for k, name in enumerate(header) if loosely(_name(name)) in set(map(loosely, as_text))}
    start = text.tell()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            body = pd.read_csv(text, names=range(len(header) or 1), dtype=kinds, **options, **AS_WRITTEN)
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        text.seek(start)
        for number, row in enumerate(csv.reader(text, **options), place + 2):
            if len(row) > len(header):
                raise ValueError(
                    f"row {number}: expected {len(header)} cells, as the header has, got {len(row)}"
                ) from None
        raise
    return _decimal_commas(_labelled(body, header, place + 2), True, separator == ";")


def _read_workbook(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """The first sheet that has most of the `wanted` columns."""
    import openpyxl

    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it drops
        _within(sum(each.file_size for each in zipfile.ZipFile(file).infolist()), MAX_BYTES, "bytes unpacked")
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs write wrong ones
        headers = [_header(list(itertools.islice(sheet.values, TOP_ROWS)), wanted) for sheet in sheets]
        sheet, (_, place) = max(zip(sheets, headers, strict=True), key=lambda each: each[1][0])
        rows, width = [], 0
        for row in itertools.islice(sheet.values, place, None):
            rows.append([None if isinstance(cell, str) and cell.strip() in EMPTY else cell for cell in row])
            _within(width := max(width, len(row)), MAX_COLUMNS, "columns")
            _within(len(rows) * width, MAX_CELLS, "cells")
    header, *body = [row + [None] * (width - len(row)) for row in rows] or [[]]
    return _decimal_commas(_labelled(pd.DataFrame(body, dtype=object), header, place + 2), False, False)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    _within(file.metadata.num_columns, MAX_COLUMNS, "columns")
    _within(file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
    table = file.read().to_pandas()
    table = table.reset_index(drop=not any(table.index.names))
    return table.rename(columns=_name).set_axis(table.index + 1)


def _refuse_totals(table: pd.DataFrame) -> None:
    numbers = table.select_dtypes("number")
    last, sums = numbers.iloc[-1].to_numpy(float), numbers.iloc[:-1].sum().to_numpy(float)
    totals = np.isclose(last, sums, rtol=1e-4, atol=0) & (numbers.nunique() > 5).to_numpy()
    if totals.sum() > np.isfinite(last).sum() / 2:
        name = numbers.columns[totals.argmax()]
        raise ValueError(
            f"column {name!r}, row {table.index[-1]}: it is the total of the rows above; delete that row"
        )


def _matched(table: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """With the `wanted` columns under those very names."""
    names = list(table.columns)
    places: dict[str, list[str]] = {}
    for name in names:
        places.setdefault(loosely(name), []).append(name)
    if twice := list(table.columns[table.columns.duplicated()]):
        raise ValueError(f"expected each column's name once, got {listed(twice)} more often")
    found = {name: [name] if name in table.columns else places.get(loosely(name), []) for name in wanted}
    if absent := [name for name, each in found.items() if len(each) != 1]:
        raise ValueError(
            f"expected one column named {listed(absent)}, got {listed(names, 12) or 'no columns'}"
        )
    return table.rename(columns={own: name for name, (own,) in found.items()})


def read_table(path: Path, wanted: Sequence[str], as_text: Sequence[str] = ()) -> pd.DataFrame:
    """The table whose header has the `wanted` names, in any letter case. In the columns `as_text`, a CSV's
    `007` stays as it is."""
    try:
        _within(path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() in (".parquet", ".pq"):
            table = _read_parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xlsm"):
            table = _read_workbook(path, wanted)
        elif path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise ValueError("expected CSV, TSV, Parquet or xlsx; save it as one of those")
        else:
            table = _read_text(path, wanted, as_text)
        table = _matched(table, wanted)
        if not len(table):
            raise ValueError("expected rows below the header, got none")
        _refuse_totals(table)
    except (ValueError, LookupError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    return table


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def write_csv(table: pd.DataFrame) -> None:
    """To standard output."""
    texts = {name: cells.map(_as_text) for name, cells in table.items() if cells.dtype.kind == "O"}
    table.assign(**texts).rename(columns=_as_text).to_csv(sys.stdout, index=False, lineterminator="\n")

"""Reading a table file, and writing CSV. A table's index is its rows' numbers in the file."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .cells import loosely
from .columns import Column, listed, warn
from .decimal_marks import with_clear_numbers
from .headers import TOP_ROWS, cell_name, find_header, labelled, matched, without_units

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 2**30, 100_000_000, 10_000
# The separator is detected from this many characters.
SNIFFED_CHARACTERS = 20_000
# What spreadsheets save in Western languages. Short tables hold too little text to tell more encodings apart.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
ENCODING_ADVICE = "if the file has another encoding, name it with --encoding"
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
EMPTY = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
NO_VALUE = "<formula with no stored value>"
# With these options pandas skips no row, makes no column the index, and gives a column one type throughout.
AS_WRITTEN = {
    "na_values": EMPTY,
    "keep_default_na": False,
    "skip_blank_lines": False,
    "index_col": False,
    "low_memory": False,
}
# What the libraries raise for a damaged or encrypted file, beside `ValueError`.
DAMAGED = (
    *(LookupError, SyntaxError, EOFError, OSError, RuntimeError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class FileOptions(NamedTuple):
    """What the user says about a file. What is None is found from the file."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None


DETECTED = FileOptions()


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"expected at most {limit:,} {what}, got {count:,}")


def _unpacked(path: Path) -> bytes:
    with contextlib.ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
            if len(names) != 1:
                raise ValueError(f"expected one file in the archive, got {listed(names) or 'none'}")
            file = stack.enter_context(archive.open(names[0]))
        else:
            file = stack.enter_context(COMPRESSED.get(path.suffix.lower(), open)(path, "rb"))
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"expected at most {MAX_BYTES:,} bytes unpacked, got more")
    return data


def _decoded(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and a sentence about its encoding if that was a guess."""
    import chardet

    # chardet answers None for bytes that are text in none of the encodings, and decoding them then says so.
    chosen = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
        or "utf-8"
    )
    try:
        text = data.decode(chosen)
    except UnicodeError as error:
        raise ValueError(f"it is not {chosen} text ({error}); {ENCODING_ADVICE}") from None
    except LookupError:
        raise ValueError(f"expected --encoding to be an encoding such as cp1251, got {encoding!r}") from None
    guessed = not (encoding or chosen.lower().startswith("utf") or text.isascii())
    return text.lstrip("\ufeff"), f"its encoding was assumed to be {chosen}; {ENCODING_ADVICE}" * guessed


def _may_hide_spelling(cells: pd.Series) -> bool:
    """Whether these numbers may have been written with leading zeros, or with points for thousands."""
    if cells.dtype.kind not in "iuf":
        return False
    values = cells.dropna()
    return bool((values == values.round(3)).all())


def _spelling_matters(text: pd.Series) -> bool:
    """Whether a column has a code such as `02134`, or has points and all of them may part thousands."""
    words = text.dropna().astype("string[pyarrow]").str.strip()
    pointed = words[words.str.contains(".", regex=False)]
    unclear = len(pointed) and pointed.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").all()
    return bool(unclear or words.str.fullmatch(r"0\d+").any())


def _read_text(content: str, wanted: Sequence[str], known: Mapping[str, Column]) -> tuple[pd.DataFrame, str]:
    """The table and its separator. Numbers whose spelling may matter are left as text."""
    from clevercsv import Detector

    text = io.StringIO(content.replace("\0", ""), newline=None)
    sample = text.read(SNIFFED_CHARACTERS) + text.readline(10 * SNIFFED_CHARACTERS)
    dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"]) if sample.strip() else None
    separator = (dialect and dialect.delimiter) or ","
    options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    text.seek(0)
    top = list(itertools.islice(csv.reader(text, **options), TOP_ROWS))
    _within(max(map(len, top), default=0), MAX_COLUMNS, "columns")
    place = find_header(top, wanted)[1]
    header = top[place] if top else []
    _within(len(header) * text.getvalue().count("\n"), MAX_CELLS, "cells")
    text.seek(0)
    list(itertools.islice(csv.reader(text, **options), place + 1))
    start = text.tell()

    def parse(**more: Any) -> pd.DataFrame:
        text.seek(start)
        return pd.read_csv(text, names=range(len(header) or 1), **more, **options, **AS_WRITTEN)

    categories = {loosely(name) for name, column in known.items() if column.categories}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            body = parse(
                dtype={k: str for k, name in enumerate(header) if loosely(cell_name(name)) in categories}
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        text.seek(start)
        for number, row in enumerate(csv.reader(text, **options), place + 2):
            if len(row) > len(header):
                raise ValueError(
                    f"row {number}: expected {len(header)} cells, as the header has, got {len(row)}"
                ) from None
        raise
    if len(body) and (again := [k for k, cells in body.items() if _may_hide_spelling(cells)]):
        spelled = {
            k: cells for k, cells in parse(usecols=again, dtype=str).items() if _spelling_matters(cells)
        }
        body = pd.DataFrame(dict(body.items()) | spelled)
    return labelled(body, header, place + 2), separator


def _chosen_sheet(book: Any, wanted: Sequence[str], name: str | None) -> tuple[Any, int]:
    """The sheet and its header's index.

    Without a `name`, it is the visible sheet that has most of the `wanted` columns. Among equals it is the
    one that was active when the workbook was saved.
    """
    if name is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheets.sort(key=lambda sheet: sheet is not book.active)
    else:
        sheets = [sheet for sheet in book.worksheets if loosely(sheet.title) == loosely(name)]
    if not sheets:
        raise ValueError(f"expected --sheet to be one of {listed(book.sheetnames, 12)}, got {name!r}")
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs write wrong ones
    headers = [find_header(list(itertools.islice(sheet.values, TOP_ROWS)), wanted) for sheet in sheets]
    sheet, (_, place) = max(zip(sheets, headers, strict=True), key=lambda each: each[1][0])
    return sheet, place


def _cell_value(cell: Any) -> Any:
    """A workbook cell's value. A format such as `00000` gives the leading zeros that the user sees."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return None if isinstance(cell.value, str) and cell.value.strip() in EMPTY else cell.value


def _read_workbook(path: Path, wanted: Sequence[str], name: str | None) -> tuple[pd.DataFrame, str]:
    """The table, and a sentence that names its sheet. A formula with no stored value gives `NO_VALUE`."""
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import EMPTY_CELL

    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles
        _within(sum(each.file_size for each in zipfile.ZipFile(file).infolist()), MAX_BYTES, "bytes unpacked")
        book = load_workbook(file, read_only=True, data_only=True)
        sheet, place = _chosen_sheet(book, wanted, name)
        rows: list[list[Any]] = []
        width, valueless = 0, set()
        for cells in itertools.islice(sheet.rows, place, None):
            rows.append([_cell_value(cell) for cell in cells])
            _within(width := max(width, len(cells)), MAX_COLUMNS, "columns")
            _within(len(rows) * width, MAX_CELLS, "cells")
            # These cells may be formulas with no stored value. A stored empty text does not have type "n".
            valueless |= {
                (c.row, c.column)
                for c in cells
                if c.value is None and c is not EMPTY_CELL and c.data_type == "n"
            }
        if valueless:  # openpyxl shows either values or formulas, so finding the formulas takes a second pass
            formulas = load_workbook(file, read_only=True)[sheet.title]
            formulas.reset_dimensions()
            for cell in itertools.chain.from_iterable(formulas.rows):
                if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                    rows[cell.row - place - 1][cell.column - 1] = NO_VALUE
    header, *body = [row + [None] * (width - len(row)) for row in rows] or [[]]
    others = [each for each in book.sheetnames if each != sheet.title]
    advice = f"; --sheet chooses another ({listed(others)})" if others and name is None else ""
    table = labelled(pd.DataFrame(body, dtype=object), header, place + 2)
    return table, f"sheet {sheet.title!r} was read{advice}"


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    _within(file.metadata.num_columns, MAX_COLUMNS, "columns")
    _within(file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
    table = file.read().to_pandas()
    table = table.reset_index(drop=not any(table.index.names))
    return table.rename(columns=cell_name).set_axis(table.index + 1)


def _refuse_formulas(table: pd.DataFrame) -> None:
    for name, cells in table.items():
        if (bad := cells.isin([NO_VALUE]).to_numpy()).any():
            raise ValueError(
                f"column {name!r}, row {table.index[bad.argmax()]}: the formula has no stored value; "
                "open the workbook in a spreadsheet program and save it again"
            )


def _refuse_totals(table: pd.DataFrame) -> None:
    """Raises if, in most columns of numbers, the last row is the sum of the others."""
    totals = {}
    for name, cells in table.items():
        with contextlib.suppress(ValueError):  # the column does not hold numbers
            if cells.dtype.kind != "b" and not np.isnan(last := Column(name).read(cells.iloc[-1:])[0]):
                values = Column(name).read(cells)
                adds_up = np.isclose(last, np.nansum(values[:-1]), rtol=1e-4, atol=0)
                totals[name] = bool(adds_up and len(np.unique(values)) > 5)
    if sum(totals.values()) > len(totals) / 2:
        name = max(totals, key=totals.__getitem__)
        raise ValueError(
            f"column {name!r}, row {table.index[-1]}: it is the total of the rows above; delete that row"
        )


def read_table(
    path: Path,
    wanted: Sequence[str],
    options: FileOptions = DETECTED,
    *,
    ignore: Sequence[str] = (),
    known: Sequence[Column] = (),
) -> pd.DataFrame:
    """The table whose header has the `wanted` names, in any letter case.

    Args:
        path, wanted: The file, and the columns that it must have.
        options: What the user says about the file.
        ignore: Columns that it must have too, and that are left out unread.
        known: How a model's columns were read in training. If given, only the `wanted` columns are read.
    """
    suffix, names, columns = path.suffix.lower(), [*wanted, *ignore], {each.name: each for each in known}
    separator, note = None, ""
    size = path.stat().st_size
    try:
        _within(size, MAX_BYTES, "bytes")
        if options.sheet is not None and suffix not in WORKBOOKS:
            raise ValueError("expected an xlsx file, since --sheet is given")
        if suffix in PARQUET:
            table = _read_parquet(path)
        elif suffix in WORKBOOKS:
            table, note = _read_workbook(path, names, options.sheet)
        elif suffix in (".xls", ".ods", ".numbers"):
            raise ValueError("expected CSV, TSV, Parquet or xlsx; save it as one of those")
        else:
            content, note = _decoded(_unpacked(path), options.encoding)
            table, separator = _read_text(content, names, columns)
        table = matched(table, names)
        if not len(table):
            raise ValueError("expected rows below the header, got none")
        used = list(wanted) if known else [name for name in table if name not in ignore]
        if suffix in WORKBOOKS:
            _refuse_formulas(table[used])
        if suffix not in PARQUET:
            table = without_units(table)
        table = with_clear_numbers(table, used, columns, separator, options.decimal)
        _refuse_totals(table)
    except (ValueError, *DAMAGED) as error:
        raise ValueError(f"cannot read {path}: {error}" + f" ({note})" * bool(note)) from error
    if note:
        warn(f"{path.name}: {note}")
    return table


def _as_text(cell: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def write_csv(table: pd.DataFrame) -> None:
    """Writes `table` to standard output."""
    texts = {name: cells.map(_as_text) for name, cells in table.items() if cells.dtype.kind == "O"}
    table.assign(**texts).rename(columns=_as_text).to_csv(sys.stdout, index=False, lineterminator="\n")

"""A file as users save it reads as a clean one does, or gets an error that names the cause."""

import pandas as pd
import pytest

from fckan_kernels.tables import files as table_files
from fckan_kernels.tables.columns import describe_columns, read_columns
from fckan_kernels.tables.files import read_table

CLEAN = "größe,side,price\n1.5,north,10.25\n-2.25,far south,7\n,north,1200.5\n4,north,3\n"
NAMES = ["größe", "side", "price"]
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")


def cells(path):
    table = read_table(path, NAMES)[NAMES]
    return pd.DataFrame(read_columns(describe_columns(table), table))


def written(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.fixture
def clean(tmp_path):
    found = cells(written(tmp_path, CLEAN, "clean.csv"))
    assert found.fillna(99).to_numpy().tolist() == [
        [1.5, 0, 10.25],
        [-2.25, 1, 7],
        [99, 0, 1200.5],
        [4, 0, 3],
    ]
    return found


SAVED = {
    "semicolons and decimal commas": CONTINENTAL,
    "tabs and decimal commas": CONTINENTAL.replace(";", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CONTINENTAL.replace("\n", "\r\n").encode("cp1252"),
    "names in another case, with spaces": CLEAN.replace("größe,side,price", "Größe , SIDE,Price "),
    "empty rows": CLEAN.replace("\n4", "\n\n,,\n  \n4") + "\n,,\n",
    "title": "price\nExported on 3 May, by the office\n\n" + CLEAN,
    "title over semicolons": "Prices, in euros;;\n;;\n" + CONTINENTAL,
    "separator at the end": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_text_file_reads_as_the_clean_one(tmp_path, clean, content):
    assert cells(written(tmp_path, content)).equals(clean)


def test_parquet_and_a_workbook_with_notes_read_as_the_clean_file(tmp_path, clean):
    table = pd.read_csv(tmp_path / "clean.csv")
    table.set_index("side").to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="notes")
        pd.DataFrame([["A title"]]).to_excel(book, sheet_name="data", header=False, index=False)
        table.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
    assert cells(tmp_path / "table.parquet").equals(clean)
    assert cells(tmp_path / "table.xlsx").equals(clean)


MANY = "größe\tside\tprice\n" + "".join(f"{k}\tnorth\t{k * k}\n" for k in range(1, 21))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONTINENTAL.replace("1,5", "1.500"), "column 'größe', row 2: expected a decimal comma"),
        ("\n" + MANY + "1,200\tnorth\t5\n", "column 'größe', row 23: expected a plain number.*'1,200'"),
        (MANY + "210\tTotal\t2870\n", "column 'größe', row 22: it is the total"),
        (CLEAN + "1,5,north,3\n", "row 6: expected 3 cells"),
        (CLEAN + "1,5,north,3,5\n", "row 6: expected 3 cells"),
        (CLEAN.replace("price", "cost"), "expected one column named 'price', got 'größe', 'side', 'cost'"),
        (CLEAN.replace("side", "price"), "each column's name once, got 'price'"),
        (CLEAN.splitlines()[0], "expected rows"),
        ("", "got no columns"),
        (",".join(["a"] * 10_001), "at most 10,000 columns"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        cells(written(tmp_path, content))


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.xls"])
def test_a_file_that_is_not_what_its_name_says_is_named(tmp_path, name):
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        cells(written(tmp_path, CLEAN, name))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_size_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(table_files, limit, 10)
    with pytest.raises(ValueError, match="at most 10 "):
        cells(written(tmp_path, CLEAN))

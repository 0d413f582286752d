"""A file as users save it reads as a clean one does, or gets an error that names the cause."""

import bz2
import gzip
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fckan_kernels.tables import files as table_files
from fckan_kernels.tables.columns import Column, TableWarning, describe_columns, read_columns
from fckan_kernels.tables.files import FileOptions, read_table
from fckan_kernels.tables.targets import read_examples

pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.tables.columns.TableWarning")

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
    "group titles": ",,price\n" + CLEAN,
    "row of units": CLEAN.replace("price\n", "price\nm,,€\n"),
    "row of units over semicolons": CONTINENTAL.replace("price\n", "price\n[-];name;EUR/kg\n"),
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


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_within_the_limit(tmp_path, monkeypatch, clean, suffix, module):
    packed = module.compress((CLEAN + "\n" * 1000).encode())
    assert cells(written(tmp_path, packed, f"table.csv.{suffix}")).equals(clean)
    with pytest.raises(ValueError, match="cannot read"):
        cells(written(tmp_path, packed[:-20], f"cut.csv.{suffix}"))
    monkeypatch.setattr(table_files, "MAX_BYTES", 500)
    with pytest.raises(ValueError, match="at most 500 bytes unpacked"):
        cells(tmp_path / f"table.csv.{suffix}")


@pytest.mark.parametrize("names", [["a", "flag", "y"], [0, 1, "y"]])
@pytest.mark.parametrize("flags", [["Y", "N"] * 10, ["N"] * 19 + ["Y"]])
def test_a_row_of_values_is_not_taken_for_the_header(tmp_path, names, flags):
    table = pd.DataFrame(dict(zip(names, [np.arange(20) / 7, flags, np.arange(20) % 7], strict=True)))
    path = written(tmp_path, table.to_csv())
    assert read_table(path, ["y"])["y"].tolist() == table["y"].tolist()
    with pytest.raises(ValueError, match="expected one column named 'y'"):
        read_table(written(tmp_path, table.rename(columns={"y": "z"}).to_csv()), ["y"])


def test_a_table_that_pandas_wrote_several_times_loses_all_its_row_numbers(tmp_path):
    table = pd.DataFrame({"a": np.arange(20) / 7, "y": np.arange(20) % 7})
    for copies in (1, 2, 3):
        path = written(tmp_path, table.to_csv())
        kinds = [column.kind for column in describe_columns(read_table(path, ["y"]))]
        assert kinds == ["ignored"] * copies + ["number"] * 2
        table = pd.read_csv(path)


@pytest.mark.parametrize("flags", [["Y", "N"] * 10, ["Y"] + ["N"] * 19])
@pytest.mark.parametrize("y", [["y", "n", "n", "y", "n"] * 4, [f"{k}%" for k in range(20)]])
@pytest.mark.parametrize("index", [False, True])
def test_words_that_look_like_names_are_not_taken_for_the_header(tmp_path, flags, y, index):
    table = pd.DataFrame({"flag": flags, "y": y}, [f"car {k}" for k in range(20)])
    assert read_table(written(tmp_path, table.to_csv(index=index)), ["y"])["y"].tolist() == y


@pytest.mark.parametrize("name", ["BMI kg/m²", "temp °C", "Größe", "prix €", "año", "µg/m³"])
def test_a_western_file_is_read_and_its_encoding_is_named(tmp_path, name):
    with pytest.warns(TableWarning, match="assumed to be Windows-1252.*--encoding"):
        assert list(read_table(written(tmp_path, f"{name},y\n1,2\n".encode("cp1252")), ["y"])) == [name, "y"]


def test_another_encoding_is_named_by_the_user(tmp_path):
    path = written(tmp_path, "цена,y\n1,2\n".encode("cp1251"))
    assert read_table(path, ["цена"], FileOptions(encoding="cp1251"))["цена"].tolist() == [1]
    for encoding in (None, "utf-8", "klingon"):
        with pytest.raises(ValueError, match="--encoding"):
            read_table(path, ["цена"], FileOptions(encoding=encoding))


def test_the_active_sheet_is_read_and_a_hidden_one_only_by_name(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for k, name in enumerate(["hidden", "old", "new"]):
        for row in (["x", "y"], [1, k]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book["hidden"].sheet_state, book.active = "hidden", book["new"]
    book.save(path)
    with pytest.warns(TableWarning, match="sheet 'new' was read; --sheet"):
        assert read_table(path, ["y"])["y"].tolist() == [2]
    assert read_table(path, ["y"], FileOptions(sheet="Hidden"))["y"].tolist() == [0]
    with pytest.raises(ValueError, match=r"--sheet to be one of .*'new', got 'other'"):
        read_table(path, ["y"], FileOptions(sheet="other"))


def test_a_formula_with_no_stored_value_is_named_unless_its_column_is_ignored(tmp_path):
    path = tmp_path / "table.xlsx"
    pd.DataFrame({"x": [1, "=B3*2"], "y": [None, 2]}).to_excel(path, startrow=1, index=False)
    with pytest.raises(ValueError, match="column 'x', row 4: the formula has no stored value"):
        read_table(path, ["y"])
    assert list(read_table(path, ["y"], ignore=["x"])) == ["y"]


def test_a_workbook_keeps_the_leading_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["zip"])
    book.active.cell(2, 1, 2134).number_format = "00000"
    book.save(tmp_path / "table.xlsx")
    assert read_table(tmp_path / "table.xlsx", ["zip"])["zip"].tolist() == ["02134"]


def numbers(path, options=table_files.DETECTED, known=()):
    table = read_table(path, ["a"], options, known=known)[["a"]]
    columns = known or describe_columns(table)
    return columns, read_columns(columns, table)[:, 0].tolist()


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_a_mark_that_may_part_thousands_is_settled_by_the_file_or_the_user(tmp_path, separator, mark, other):
    def file(b):
        return written(tmp_path, f"a;b\n1{mark}638;{b}\n999;3\n".replace(";", separator))

    with pytest.raises(ValueError, match=f"column 'a', row 2: .*'1{mark}638'.*--decimal"):
        numbers(file(2))
    assert numbers(file(2), FileOptions(decimal=mark))[1] == [1.638, 999]
    assert numbers(file(f"2{mark}5"))[1] == [1.638, 999]
    columns, values = numbers(file(f"2{other}5"))
    assert values == [1638, 999]
    assert numbers(written(tmp_path, f"a;b\n2{mark}500;1\n".replace(";", separator)), known=columns)[1] == [
        2500
    ]


def test_a_comma_separated_file_may_have_points_for_thousands(tmp_path):
    assert numbers(written(tmp_path, 'a,b\n1.638,"2,5"\n999,3\n'))[1] == [1638, 999]


def test_a_workbooks_numbers_are_not_read_again_with_its_texts_mark(tmp_path):
    pd.DataFrame({"a": [1.638, "?", "2,500"], "b": "2,5"}).to_excel(tmp_path / "table.xlsx", index=False)
    np.testing.assert_array_equal(numbers(tmp_path / "table.xlsx")[1], [1.638, np.nan, 2.5])


def test_a_row_of_units_gets_no_prediction(tmp_path):
    path = written(tmp_path, "a,b,c\n-,kg,\n1,2,x\n")
    with pytest.warns(TableWarning, match="left out row 2, which holds units: 'kg'"):
        assert numbers(path, known=[Column("a")])[1] == [1]


def test_a_column_that_counts_up_is_set_aside_only_if_the_rows_are_sorted_by_the_target(tmp_path):
    random, count = np.random.default_rng(0), np.arange(1, 101)
    noise = random.normal(size=100)

    def kept(y, task="auto", **others):
        path = written(tmp_path, pd.DataFrame({"k": count, **others, "y": y}).to_csv())
        return "k" in read_examples(path, "y", [], task).X

    for y in (np.sort(noise), np.sort(noise)[::-1].round(1), np.repeat(list("bacd"), 25)):
        assert not kept(y, x=noise)
        assert kept(y)
    for y in (count**2, np.exp(-count / 9), count + noise, random.poisson(20, 100).cumsum(), noise > 0):
        assert kept(y, x=noise)


def test_parquet_with_durations_lists_and_codes_is_read(tmp_path):
    table = pd.DataFrame({"wait": pd.to_timedelta([36, 6], "h"), "tags": [[1], []], "zip": ["101", "205"]})
    table.assign(y=[0.5, 2]).to_parquet(tmp_path / "table.parquet")
    columns = describe_columns(read_table(tmp_path / "table.parquet", ["y"]))
    assert [column.kind for column in columns] == ["number", "ignored", "category", "number"]
    with pytest.raises(ValueError, match="column 'tags'"):
        read_examples(tmp_path / "table.parquet", "tags", [], "regression")


def test_a_total_of_amounts_is_named(tmp_path):
    rows = "".join(f'"${k},000.00",x\n' for k in [*range(1, 11), 55])
    with pytest.raises(ValueError, match="column 'a', row 12: it is the total"):
        numbers(written(tmp_path, "a,b\n" + rows))


@pytest.mark.parametrize(("values", "classes"), [(2, True), (3, None), (10, None), (11, False)])
def test_three_to_ten_whole_numbers_need_a_task(tmp_path, values, classes):
    path = written(tmp_path, pd.DataFrame({"x": np.arange(60) / 7, "y": np.arange(60) % values}).to_csv())
    if classes is None:
        with pytest.raises(ValueError, match="--task regression or --task classification"):
            read_examples(path, "y", [], "auto")
        assert read_examples(path, "y", [], "classification").classes
        assert not read_examples(path, "y", [], "regression").classes
    else:
        assert read_examples(path, "y", [], "auto").classes == classes

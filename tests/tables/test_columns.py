"""What kind each column is taken for, and its numbers."""

from datetime import time, timedelta

import numpy as np
import pandas as pd
import pytest

from fckan_kernels.tables.columns import TableWarning, as_frame, describe_columns, read_columns, variables

NAN = np.nan
NUMBERS = [f"{k}.5" for k in range(20)]


def read(cells, name="a"):
    frame = pd.DataFrame({name: cells})
    (column,) = describe_columns(frame)
    return column, read_columns([column], frame)[:, 0]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (pd.array([1, None], "Int64"), "number", [1, NAN]),
        ([True, None, False], "number", [1, NAN, 0]),
        (["TRUE", "false"], "number", [1, 0]),
        ([" 1.5", "?", "\u22122e3", "n/a"], "number", [1.5, NAN, -2000, NAN]),
        (pd.to_timedelta([36, None], "h"), "number", [1.5, NAN]),
        (["1970-02", "1971-01", ""], "date", [31, 365, NAN]),
        (["02/01/1970", "31/01/1970"], "date", [1, 30]),
        (["1/2/1970", "1/31/1970"], "date", [1, 30]),
        (["b", "a ", "b", None, "None"], "category", [0, 2, 0, NAN, 1]),
        (["1", "2", "3+", "2"], "category", [1, 0, 2, 0]),
        (["usa"] * 5 + ["USA."], "category", [0] * 6),
        (["AA", "Aa", "aa"], "category", [0, 1, 2]),
        (pd.Categorical([10, 30, 30]), "category", [1, 0, 0]),
        (range(1990, 2010), "number", range(1990, 2010)),
        (["12%", "-0.5 %", "0", None], "number", [0.12, -0.005, 0, NAN]),
        (["$1,200.50", "($30)", "-$2,000", "$ -"], "number", [1200.5, -30, -2000, 0]),
        (["$1,200", "$950"], "number", [1200, 950]),
        (["1.200,50 €", "3 €"], "number", [1200.5, 3]),
        (["1 200 000", "1'500.5", "12,34,567"], "number", [1.2e6, 1500.5, 1234567]),
        (["2021.5", "2021.1"], "number", [2021.5, 2021.1]),
        (["10%", "$5", "10%"], "category", [0, 1, 0]),
        (["1980s", "1990s"], "category", [0, 1]),
        (["1 days 12:00:00", "6:00:00", "3 days", "-1 days +18:00:00"], "number", [1.5, 0.25, 3, -0.25]),
        ([timedelta(hours=36), time(6), "PT12H", "1h 30min"], "number", [1.5, 0.25, 0.5, 0.0625]),
        (["1:30", "0:04.5"], "number", [90 / 86400, 4.5 / 86400]),
        (["59:30", "1:02:03"], "number", [3570 / 86400, 3723 / 86400]),
        ([1.638, "2,5", 1.25], "number", [1.638, 2.5, 1.25]),
        (["6:00 PM", "12:00 AM"], "number", [0.75, 0]),
        (["02134", "10001", "02134"], "category", [0, 1, 0]),
        ([f"0{k}" for k in range(10, 30)] * 3 + ["K1A"], "category", [*range(20)] * 3 + [20]),
    ],
)
def test_a_column_is_read_as_its_kind(cells, kind, values):
    column, found = read(cells)
    assert column.kind == kind
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize(("name", "cells"), [("a", [f"car {k}" for k in range(20)]), ("CarId", range(20))])
def test_names_and_ids_are_set_aside(name, cells):
    with pytest.warns(TableWarning, match=f"names or ids.*'{name}'"):
        assert read(cells, name)[0].kind == "ignored"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*NUMBERS, "about 3"], "row 20: expected a plain number.*'about 3'"),
        ([f"1,20{k}" for k in range(10)] + ["999", "12"], "row 0: .*'1,200', and 9 more.*or thousands"),
        ([*NUMBERS, "4,500"], "row 20: expected a plain number.*'4,500'"),
        ([*NUMBERS, "4,5"], "row 20: expected a plain number.*'4,5'"),
        ([f"${each}" for each in NUMBERS] + ["€3"], "row 20: expected a number written like"),
        ([f"{each}%" for each in NUMBERS] + ["3"], "row 20: expected a number written like"),
        ([f"1:{k}:00" for k in range(10, 30)] + ["9:30"], "row 20: expected a number written like"),
        (["03/04/21", "05/06/21"], "row 0: expected a date whose day and month are clear"),
        (["21-03-14", "21-03-25"], "row 0: expected a date whose day and month are clear"),
        ([f"{each} kg" for each in NUMBERS], "row 0: .*'0.5 kg'"),
        (["01/01/2024", "01/02/2024"], "row 1: expected a date whose day and month are clear"),
    ],
)
def test_what_is_unclear_is_named(cells, message):
    with pytest.raises(ValueError, match=f"column 'a', {message}"):
        read(cells)


def test_masked_cells_are_missing():
    frame = as_frame(np.ma.masked_greater([[1, 9], [2, 3]], 5))
    np.testing.assert_array_equal(read_columns(describe_columns(frame), frame), [[1, NAN], [2, 3]])


def test_a_formulas_variables_are_years_and_indicators():
    frame = pd.DataFrame({"day": ["2024-01-01", "2024-07-02", None], "side": ["n", "n", "s"]})
    columns = describe_columns(frame)
    names, values = variables(columns, read_columns(columns, frame))
    assert names == ["day", "side_s"]
    np.testing.assert_allclose(values, [[2024, 0], [2024.5, 0], [NAN, 1]], atol=0.002)


def days(*dates):
    return (np.array(dates, "datetime64[s]") - np.datetime64("1970")) / np.timedelta64(1, "D")


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["7 May 2021", "8 Jun 2021", "1st September 2021"], ["2021-05-07", "2021-06-08", "2021-09-01"]),
        (["May 7, 2021", "Tuesday, Sept. 7, 2021"], ["2021-05-07", "2021-09-07"]),
        (["04-Mar-21", "05-MAR-21", "06mar2021"], ["2021-03-04", "2021-03-05", "2021-03-06"]),
        (["3/4/21", "12/31/99"], ["2021-03-04", "1999-12-31"]),
        (["25.03.21", "01.04.21"], ["2021-03-25", "2021-04-01"]),
        (["25/03/21", "01/04/21"], ["2021-03-25", "2021-04-01"]),
        (["99-03-25", "98-12-01"], ["1999-03-25", "1998-12-01"]),
        (["04-Mar-45", "04-Mar-75", "04-Mar-02"], ["1945-03-04", "1975-03-04", "2002-03-04"]),
        (["3/14/2021 1:05 PM", "3/15/2021"], ["2021-03-14T13:05", "2021-03-15"]),
        (["04MAR21:15:30:00", "05/Mar/2021:08:00:00"], ["2021-03-04T15:30", "2021-03-05T08:00"]),
        (["Mar-21", "April 2021", "05/2021"], ["2021-03", "2021-04", "2021-05"]),
        (["20210304", "20210305"], ["2021-03-04", "2021-03-05"]),
    ],
)
def test_written_dates_are_read(cells, dates):
    np.testing.assert_array_equal(read(cells)[1], days(*dates))


@pytest.mark.parametrize(
    ("training", "new", "value"),
    [
        (["02134", "10001"], 2134, 0),
        (["02134", "10001"], "2134.0", 0),
        (["007", "7", "7"], "007", 1),
        (["25/03/2021"], "01/02/21", days("2021-02-01")[0]),
        (["03/25/21"], "01/02/2021", days("2021-01-02")[0]),
        (["04-Mar-45", "04-Mar-75"], "04-Mar-30", days("1930-03-04")[0]),
        (pd.to_datetime(["1945-03-04"]), "04-Mar-50", days("1950-03-04")[0]),
        (["12%", "30%"], 0.2, 0.2),
        ([0.12, 0.3], "20%", 0.2),
        (["$1,200.50", "$3"], 7, 7),
        (["1,200.5", "3"], "1,638", 1638),
        (["1.200,5", "3"], "1.638", 1638),
        ([1.5, 3], "1,638", 1.638),
        (["1.200,5", "3"], 1.638, 1.638),
        (["45:00", "1:02:03"], "1:30", 90 / 86400),
        (["1:30.5"], "1:30", 90 / 86400),
        (["8:30", "17:00"], "0:45:00", 45 / 1440),
        (pd.to_timedelta([36], "h"), "6:00", 0.25),
    ],
)
def test_one_new_cell_is_read_as_the_training_cells_were(training, new, value):
    assert read(training)[0].read(pd.Series([new], dtype=object)).tolist() == [
        pytest.approx(value, rel=1e-14)
    ]


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["12%", "30%"], 20),
        ([12, 30], "20%"),
        (["$5"], "€5"),
        (["0:59:30"], "58:10"),
        (["45:10", "58:10"], "1:02:03"),
        ([5.0], "1:30:00"),
        (["7 May 2021"], "03/04/2021"),
    ],
)
def test_a_new_cell_that_may_mean_something_else_is_named(training, new):
    with pytest.raises(ValueError, match=f"column 'a', row 0: expected .*{new}"):
        read(training)[0].read(pd.Series([new]))


def test_stored_durations_are_refused_where_training_had_plain_numbers():
    with pytest.raises(ValueError, match="expected a plain number, as in training"):
        read([5400])[0].read(pd.Series([timedelta(minutes=90)]))


@pytest.mark.filterwarnings("ignore::fckan_kernels.tables.columns.TableWarning")
def test_digits_stored_as_text_are_codes_unless_something_else_explains_the_text():
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(
        {
            "height": random.normal(170, 9, 400).round(1),
            "age": random.integers(18, 60, 400),
            "power": random.lognormal(4.6, 0.35, 400).astype(int),
            "zip": random.choice(random.integers(10_000, 99_999, 30), 400),
            "store": random.integers(1, 30, 400),
        }
    )
    text = numbers.astype(str)

    def categories(frame):
        return [column.name for column in describe_columns(frame) if column.kind == "category"]

    assert categories(numbers) == categories(text[["age", "power"]]) == []
    assert categories(text[["store"]]) == ["store"]
    assert categories(as_frame(text[["store"]].to_numpy(str))) == []
    assert categories(text) == categories(text.assign(added=0.5)) == ["zip"]
    assert (
        categories(numbers.assign(age=text["age"].mask(numbers.index == 3, "?"), power=text["power"])) == []
    )
    with pytest.warns(TableWarning, match="read as categories.*'zip', 'store'"):
        assert categories(numbers.assign(zip=text["zip"], store=text["store"])) == ["zip", "store"]


@pytest.mark.filterwarnings("ignore::fckan_kernels.tables.columns.TableWarning")
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("ignored", ["row", "No.", "#", "Unnamed: 0", "S.No.", "Obs", "rowid", "Lfd. Nr."]),
        (
            "number",
            ["day", "t", "s", "X", "harmonic", "carbon number", "week no", "Konzentration"],
        ),
    ],
)
def test_row_numbers_are_set_aside_and_quantities_that_count_up_are_not(kind, names):
    for name in names:
        for counter in (np.arange(30), np.delete(np.arange(1, 32), 4), np.arange(30).astype(str)):
            assert describe_columns(pd.DataFrame({name: counter, "b": 0.5}))[0].kind == kind, name


@pytest.mark.filterwarnings("ignore::fckan_kernels.tables.columns.TableWarning")
def test_row_numbers_are_kept_when_no_other_column_is_of_use():
    frame = pd.DataFrame({"Unnamed: 0": range(30), "number": range(1, 31)})
    assert [column.kind for column in describe_columns(frame)] == ["ignored", "number"]


def test_lists_are_set_aside():
    with pytest.warns(TableWarning, match="hold lists: 'a'"):
        assert read([[1, 2], None, np.arange(3)])[0].kind == "ignored"

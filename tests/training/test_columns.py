"""What kind each column is taken for, and its numbers."""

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
        ([f"1,20{each}" for each in NUMBERS[:10]] + NUMBERS, "row 0: .*'1,200.5', and 9 more"),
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

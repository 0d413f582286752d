"""The matrix in docs/pytorch.md is what `matrix.py` made of a run, and a tick there is a pass."""

from types import SimpleNamespace

import pytest

from .matrix import PAGE, TABLE, Outcomes


def cells(table):
    return [line.strip("| ").split(" | ") for line in table.splitlines()]


def test_the_docs_have_every_row_no_failure_and_no_gpu_result_without_a_gpu():
    printed = TABLE.search(PAGE.read_text("utf-8"))
    assert [row[0] for row in cells(printed[1])] == [row[0] for row in cells(Outcomes().table())]
    assert "fails" not in printed[1]
    if "no GPU" in printed[0]:
        assert {row[2] for row in cells(printed[1])[2:] if len(row) == 4} == {"-"}


def test_nothing_is_ticked_before_a_test_has_run():
    assert "✓" not in Outcomes().table()


@pytest.mark.parametrize(
    ("when", "outcome", "shown"),
    [
        ("call", "passed", "✓"),
        ("setup", "passed", "1 of 2"),
        ("setup", "skipped", "1 of 2"),
        ("call", "skipped", "1 of 2"),
        ("collection", "deselected", "1 of 2"),
        ("call", "failed", "fails"),
        ("teardown", "failed", "fails"),
    ],
)
def test_only_a_pass_of_every_layer_gives_a_tick(when, outcome, shown):
    outcomes = Outcomes()

    def report(cell, when, outcome):
        nodeid = f"tests/compat/test_modules.py::test_casting[{cell}]"
        item = SimpleNamespace(nodeid=nodeid, when=when, outcome=outcome, passed=outcome == "passed")
        outcomes.pytest_deselected([item]) if when == "collection" else outcomes.pytest_runtest_logreport(
            item
        )

    report("KAN-native-dtype0", "call", "passed")
    report("tiled-conv-native-dtype0", when, outcome)
    assert outcomes.cell("test_modules", "test_casting", "native", ["KAN", "tiled-conv"]) == shown
    assert outcomes.cell("test_modules", "test_casting", "triton", ["KAN", "tiled-conv"]) == "-"

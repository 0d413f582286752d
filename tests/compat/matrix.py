"""`python -m tests.compat.matrix [pytest options]` runs the matrix and writes it into docs/pytorch.md."""

import collections
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "docs" / "pytorch.md"
COLUMNS = ("native", "triton", "reference")
SECTIONS = {
    "Derivatives": "test_derivatives",
    "Compilers": "test_compilers",
    "Modules": "test_modules",
    "Wrappers and loaders": "test_wrappers",
    "Several processes": "test_distributed",
    "Inputs": "test_inputs",
}
TABLE = re.compile(r"^Run with torch .*?\n\n(\|.*?)\n\n", re.MULTILINE | re.DOTALL)


def rows(file):
    """The name and title of each test in `file` that takes a `case`."""
    tests = vars(importlib.import_module(f".{file}", __package__)).items()
    return {
        name: test.__doc__
        for name, test in tests
        if name.startswith("test_") and "case" in inspect.signature(test).parameters
    }


class Outcomes:
    """A pytest plugin that notes what became of each test of a cell, which is a row on a backend."""

    def __init__(self):
        self.cells = collections.defaultdict(dict)

    def note(self, nodeid, outcome):
        if match := re.search(rf"(\w+)\.py::(\w+)\[(.*?)-({'|'.join(COLUMNS)})\b", nodeid):
            file, name, layer, backend = match.groups()
            tests = self.cells[file, name, backend].setdefault(layer, {})
            tests[nodeid] = "failed" if tests.get(nodeid) == "failed" else outcome

    def pytest_deselected(self, items):
        for item in items:
            self.note(item.nodeid, "deselected")

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.note(report.nodeid, report.outcome)

    def cell(self, file, name, backend, layers):
        """A tick only if every test passed for every one of `layers`."""
        found = {layer: set(tests.values()) for layer, tests in self.cells[file, name, backend].items()}
        passed = [layer for layer in layers if found.get(layer) == {"passed"}]
        if any("failed" in outcomes for outcomes in found.values()):
            return "fails"
        if len(passed) == len(layers):
            return "✓"
        return f"{len(passed)} of {len(layers)}" if passed else "-"

    def table(self):
        from .layers import LAYERS

        lines = [f"| Feature | {' | '.join(COLUMNS)} |", "| --- | :-: | :-: | :-: |"]
        for section, file in SECTIONS.items():
            lines.append(f"| **{section}** | | | |")
            for name, title in rows(file).items():
                layers = {each: [k for k in LAYERS if (k, each) != ("Linear", "native")] for each in COLUMNS}
                cells = [self.cell(file, name, each, layers[each]) for each in COLUMNS]
                lines.append(f"| {title} | {' | '.join(cells)} |")
        return "\n".join(lines)


def main(options):
    outcomes, folder = Outcomes(), Path(__file__).parent
    files = [str(folder / f"{file}.py") for file in SECTIONS.values()]
    status = pytest.main(["-m", "", "-k", " or ".join(COLUMNS), *options, *files], plugins=[outcomes])
    gpu = f"on one {torch.cuda.get_device_name()}" if torch.cuda.is_available() else "and no GPU"
    text = f"Run with torch {torch.__version__.split('+')[0]} {gpu}:\n\n{outcomes.table()}\n\n"
    PAGE.write_text(TABLE.sub(lambda _: text, PAGE.read_text("utf-8")), "utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""docs/pytorch.md prints the matrix. `python -m tests.compat.test_docs` prints it anew."""

import inspect
from pathlib import Path

from . import test_compilers, test_derivatives, test_distributed, test_inputs, test_modules

SECTIONS = {
    "Derivatives": test_derivatives,
    "Compilers": test_compilers,
    "Modules": test_modules,
    "Several processes": test_distributed,
    "Inputs": test_inputs,
}


def table():
    lines = ["| Feature | native | triton | reference |", "| --- | :-: | :-: | :-: |"]
    for title, module in SECTIONS.items():
        lines.append(f"| **{title}** | | | |")
        for name, test in vars(module).items():
            if name.startswith("test_") and "case" in inspect.signature(test).parameters:
                on_gpu = "not tested" if getattr(test, "cpu_only", False) else "✓"
                lines.append(f"| {test.__doc__} | ✓ | {on_gpu} | ✓ |")
    return "\n".join(lines)


def test_the_docs_print_every_row_of_the_matrix():
    assert f"\n\n{table()}\n\n" in (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text("utf-8")


if __name__ == "__main__":
    print(table())

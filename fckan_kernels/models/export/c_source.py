"""One C function being written: its constant tables, its arrays and its statements."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .c_helpers import HELPERS

# At -O2 GCC vectorises a loop only if its count is a known multiple of the vector's length.
LANES = 4
# The stack that is allowed for saved registers and spills, in the function and in a helper that was not
# inlined.
FRAME_BYTES = 512
_DTYPES: dict[str, Any] = {"float": np.float32, "double": np.float64}


def literals(values: Any, ctype: str = "float") -> list[str]:
    """The shortest text that reads back as each value. Denormals, which are slow, become 0."""
    with np.errstate(over="ignore"):
        flat = np.asarray(values).astype(_DTYPES[ctype]).ravel()
    if not np.isfinite(flat).all():
        raise ValueError(f"expected the model's numbers to be finite in a C {ctype}, got NaN or inf")
    flat[abs(flat) < np.finfo(flat.dtype).tiny] = 0
    return [str(value) + "f" * (ctype == "float") for value in flat]


def literal(value: Any, ctype: str = "float") -> str:
    (text,) = literals(value, ctype)
    return f"({text})" if text.startswith("-") else text


class Source:
    """Names that start with `@` are private to the file; a helper is written only if its name is used."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, str], str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self.table_bytes, self.stack_bytes = 0, FRAME_BYTES

    def table(self, role: str, values: Any, ctype: str = "float") -> str:
        """The name of a flat constant array. Equal ones, such as a shared weight, are stored once."""
        texts = literals(values, ctype)
        rows = ",\n  ".join(", ".join(texts[k : k + 8]) for k in range(0, len(texts), 8))
        if (ctype, rows) not in self._tables:
            self._tables[ctype, rows] = f"@{role}{len(self._tables)}"
            self.table_bytes += len(texts) * np.dtype(_DTYPES[ctype]).itemsize
        return self._tables[ctype, rows]

    def array(self, name: str, size: int, ctype: str = "float") -> str:
        self.add(f"{ctype} {name}[{size}];")
        self.stack_bytes += -(-size * np.dtype(_DTYPES[ctype]).itemsize // 16) * 16
        return name

    def add(self, *lines: str) -> None:
        self._lines += [textwrap.indent(line, "  " * self._depth) for line in lines]

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def each(self, count: int, statement: str, index: str = "o") -> None:
        """Run `statement` for each `index` below `count`, in a loop of whole vectors and one for the rest."""
        whole = count - count % LANES
        for start, end in ((0, whole), (whole, count)):
            if start < end:
                self.add(f"for (int {index} = {start}; {index} < {end}; {index}++) {statement}")

    def code(self) -> tuple[str, str]:
        """The helpers that are used, and the function's body."""
        body, helpers = "\n".join(self._lines), ""
        for name, helper in reversed(HELPERS.items()):
            if re.search(rf"@{name}\b", helpers + body):
                helpers = f"{helper}\n{helpers}"
        return helpers, body

    def tables(self) -> str:
        return "".join(
            f"\nstatic const {ctype} {name}[] = {{\n  {rows}\n}};\n"
            for (ctype, rows), name in self._tables.items()
        )

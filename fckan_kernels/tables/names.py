"""The names of a table's columns."""

from collections.abc import Iterable
from typing import Any


def column_names(
    given: Iterable[Any] | None,
    count: int,
    argument: str = "names",
    letter: str = "x",
    *,
    distinct: bool = False,
) -> list[str]:
    """One name for each of `count` columns: those `given`, or else `x1, x2, ...`."""
    if given is None:
        return [f"{letter}{k + 1}" for k in range(count)]
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != count:
        raise ValueError(f"expected {count} {argument}, got {len(names)}: {names}")
    if distinct and len(set(names)) != count:
        raise ValueError(f"expected {count} different {argument}, got {names}")
    return names

"""The largest settings that a model may have, and the check that enforces them."""

import operator
from typing import Any

MAX_GRID_SIZE = 10_000
MAX_SPLINE_ORDER = 8
MAX_DEGREE = 256
MAX_BRANCHES = 16
# The largest size of a grid's ends. They must also be at least 1 / MAX_GRID_END apart, so that float32 can
# hold the spacing of the knots.
MAX_GRID_END = 1e30


def whole_number(name: str, value: Any, low: int, high: int | None = None) -> int:
    """Return `value` as an int, or raise an error that names the setting and its bounds."""
    expected = f"from {low} to {high:,}" if high is not None else f"of at least {low}"
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected {name} to be a whole number {expected}, got {value!r}")
    number = operator.index(value)
    if number < low or (high is not None and number > high):
        raise ValueError(f"expected {name} to be a whole number {expected}, got {number}")
    return number

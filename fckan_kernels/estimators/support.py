"""How many rows a feature's effect rests on, and how far such an effect can be believed."""

import numpy as np
from numpy.typing import ArrayLike

from ..tables.columns import Array

# An effect that rests on more rows than this is fully credible.
CREDIBLE_ROWS = 10


def support(r: Array) -> Array:
    """For each feature, the rows that differ from its median: for an indicator, those of its rarer side."""
    middle = len(r) // 2
    return np.array([np.count_nonzero(each != np.partition(each, middle)[middle]) for each in r.T], float)


def credibility(count: ArrayLike, rows: int) -> Array:
    """From 0 to 1, for an effect that rests on `count` of a table's `rows`.

    One row cannot tell an effect from its own noise, so it gets 0. A small table needs fewer rows for 1, and
    a quarter of any table is enough.
    """
    count = np.asarray(count, float)
    needed = np.clip(rows / 10, 1, CREDIBLE_ROWS)
    return np.where(4 * count >= rows, 1, ((count - 1) / needed).clip(0, 1))

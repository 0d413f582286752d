"""Cutting a large array into boxes of bounded size."""

import itertools
from collections.abc import Sequence

Box = tuple[slice, ...]


def split_box(shape: Sequence[int], limit: int) -> list[Box]:
    """Cover `shape` with near-equal boxes of at most `limit` elements, cutting the first dimensions first."""
    cuts = []
    for size in reversed(shape):
        count = -(-size // max(limit, 1))
        cuts.append([slice(size * k // count, size * (k + 1) // count) for k in range(count)])
        limit //= size
    return list(itertools.product(*reversed(cuts)))

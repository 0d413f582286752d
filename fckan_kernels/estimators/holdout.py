"""Which rows are kept from a fit, so that its score on them is what new rows would get."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..tables.columns import Array

Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]

# Fewer held-out rows than this say nothing, so none are held out.
MIN_HELD_OUT = 5
# For early stopping and for folds, the times are cut into this many spans with equal numbers of rows.
SPANS = 40


def _of_each_stratum(strata: Codes, share: float, random: np.random.RandomState) -> Mask:
    """`share` of each stratum's rows, rounded down: a rare class stays in the training rows."""
    order = np.lexsort((random.random_sample(len(strata)), strata))
    counts = np.bincount(strata)
    rank = np.arange(len(strata)) - np.repeat(counts.cumsum() - counts, counts)
    held = np.empty(len(strata), dtype=bool)
    held[order] = rank < np.repeat(np.floor(counts * share), counts)
    return held


def _last(keys: Array | Codes, share: float) -> Mask:
    """The rows with the largest keys, as near to `share` of all as is possible without parting equal keys."""
    distinct, counts = np.unique(keys, return_counts=True)
    if len(distinct) < 2:
        return np.zeros(len(keys), dtype=bool)
    from_each = 1 - counts.cumsum()[:-1] / len(keys)
    return keys >= distinct[1 + abs(from_each - share).argmin()]


class Holdout(NamedTuple):
    """How a table's rows belong together. Each field has a value for each row."""

    strata: Codes
    """Classes. Without `groups` and `times`, the same share of each is held out."""
    groups: Codes | None = None
    """A group is held out whole."""
    times: Array | None = None
    """The latest rows are held out."""

    def where(self, rows: Mask | Codes) -> Self:
        return type(self)(self.strata[rows], *(None if each is None else each[rows] for each in self[1:]))  # type: ignore[arg-type]

    def _shuffled_groups(self, random: np.random.RandomState) -> Codes:
        assert self.groups is not None
        return random.permutation(self.groups.max() + 1)[self.groups]

    def _spans(self) -> Codes:
        assert self.times is not None
        return np.sort(self.times).searchsorted(self.times) * SPANS // len(self.times)

    def for_stopping(self, random: np.random.RandomState) -> Self:
        """One whose `split` holds out whole groups, or else whole spans of time but never the last.

        A network that is stopped on the latest rows hardly learns them, though they matter most to a
        forecast. That took R² from 0.66 to 0.2 on daily demand for electricity.
        """
        if self.times is None or self.groups is not None:
            return self._replace(times=None)
        spans, order = self._spans(), random.permutation(SPANS).astype(float)
        order[spans.max()] = -1
        return self._replace(times=order[spans])

    def split(self, share: float, random: np.random.RandomState) -> tuple[Mask, Mask]:
        """The training rows, and about `share` of the rows to judge by, or none.

        Given both groups and times, the held-out rows are the late rows of some groups, and the training rows
        are the early rows of the others. The remaining rows are in neither.
        """
        keys: list[Array | Codes] = [] if self.times is None else [self.times]
        keys += [] if self.groups is None else [self._shuffled_groups(random)]
        parts = [_last(each, min(share * len(keys), max(share, 0.5))) for each in keys]
        parts = [part for part in parts if part.any()] or [_of_each_stratum(self.strata, share, random)]
        training, held = ~np.any(parts, axis=0), np.all(parts, axis=0)
        if not share or held.sum() < MIN_HELD_OUT or not training.any():
            return np.ones_like(held), np.zeros_like(held)
        return training, held

    def folds(self, count: int, random: np.random.RandomState) -> Codes:
        """A fold for each row, from 0 to `count - 1`. A fold is whole groups, or else spans of time.

        The spans are dealt out in turn, so that each fold has some of every season.
        """
        if self.groups is not None:
            return self._shuffled_groups(random) % count
        if self.times is not None:
            return self._spans() % count
        return random.randint(count, size=len(self.strata))

    def independent_rows(self, weights: Array) -> float:
        """How many independent rows of equal weight the table is worth, if a group counts as one row."""
        masses = weights if self.groups is None else np.bincount(self.groups, weights)
        return float(masses.sum() ** 2 / np.square(masses).sum())

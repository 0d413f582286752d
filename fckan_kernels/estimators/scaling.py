"""From columns in any units to values on the network's grids, by maps that a formula can state."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# A value this many times the 10-90 % spread beyond it is an outlier: 6.4 standard deviations of a normal.
FENCE = 2.0
# A column whose upper half is this many times as spread as its lower half is read on a log scale.
SKEW = 3.5
# One value, such as -9999, is an outlier however often it occurs if it widens a column this many times.
SENTINEL = 5.0
# The share of its range by which a column is followed past the training data, before it is held.
MARGIN = 0.2
# Quantiles need no more rows than this.
SORTED_ROWS = 100_000


def _deciles(column: Array) -> Array:
    """The first, fifth and ninth. If one value all but fills the column, the others set the outer two."""
    sample = column[:: -(-len(column) // SORTED_ROWS)]
    deciles = np.quantile(sample, (0.1, 0.5, 0.9))
    if deciles[0] < deciles[2]:
        return deciles
    first, ninth = np.quantile(np.unique(column), (0.1, 0.9))
    return np.array([min(first, deciles[1]), deciles[1], max(ninth, deciles[1])])


@dataclass(frozen=True)
class Bulk:
    """The range, mean and standard deviation of a column without its outliers."""

    low: float
    high: float
    mean: float
    std: float

    @classmethod
    def of(cls, column: Array, fence: float = FENCE) -> Self:
        first, _, ninth = _deciles(column)
        reach = fence * (ninth - first) if first < ninth else 0
        values = column[(column >= first - reach) & (column <= ninth + reach)]
        low, high = values.min(), values.max()
        if high - low <= 4 * np.spacing(max(abs(low), abs(high))):  # constant, but for rounding
            return cls(low, low, low, 0.0)
        unit = (values - low) / (high - low)  # squares of the values themselves could overflow
        return cls(low, high, low + (high - low) * unit.mean(), (high - low) * unit.std())


def _log_shift(column: Array) -> float | None:
    """`c` if the column is better read as `log(x + c)`."""
    first, median, ninth = _deciles(column)
    if column.min() < 0 or first == median or ninth - median < SKEW * (median - first):
        return None
    return 0.0 if column.min() > 0 else float(np.quantile(column[column > 0], 0.1))


@dataclass(frozen=True)
class Scale:
    """One input's map: `(x - offset) / unit`, of `log(x + log_shift)` for a long-tailed positive column.

    That holds from `low` to `high`, which are scaled values. Past them the map flattens out, and it is
    constant beyond `limits`.
    """

    offset: float
    unit: float
    low: float
    high: float
    limits: tuple[float, float]
    log_shift: float | None

    @classmethod
    def of(cls, column: Array) -> Self:
        shift = _log_shift(column)
        values = column if shift is None else np.log(column + shift)
        bulk, distinct = Bulk.of(values), Bulk.of(np.unique(values))
        if 0 < SENTINEL * distinct.std < bulk.std:
            bulk = distinct
        if not bulk.std:
            return cls(bulk.mean, 1.0, 0.0, 0.0, (0.0, 0.0), shift)
        unit = max(1.5 * bulk.std, (bulk.high - bulk.mean) / 2, (bulk.mean - bulk.low) / 2)
        margin = MARGIN * (bulk.high - bulk.low)
        ends = np.array([bulk.low - margin, bulk.high + margin, values.min(), values.max()])
        low, high, least, most = (ends - bulk.mean) / unit
        return cls(bulk.mean, unit, low, high, (min(low, least), max(high, most)), shift)

    def exact(self, column: Array) -> Array:
        """The map that a formula states."""
        with np.errstate(divide="ignore", over="ignore"):
            values = column if self.log_shift is None else np.log(np.maximum(column + self.log_shift, 0))
            return (values - self.offset) / self.unit

    def __call__(self, column: Array) -> Array:
        values = self.exact(column).clip(*self.limits)
        inside = values.clip(self.low, self.high)
        return inside + (values - inside) / (1 + np.abs(values - inside))

"""Chooses the map from a feature's values to the network's grids, whatever their offset and unit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..models.pipeline import Scale
from ..tables.columns import Array

# A value is an outlier if it lies this many times the 10-90 % range outside that range. For a normal
# distribution, that is 6.4 standard deviations from the mean.
FENCE = 2.0
# A column whose upper half is this many times as spread as its lower half is read on a log scale.
SKEW = 2.2
# One value, such as -9999, is an outlier however often it occurs if it widens a column this many times.
SENTINEL = 5.0
# A map goes on for this share of the usual values' range past them, and then flattens out.
MARGIN = 0.2
# A column is read by rank if some 5 % of its values get less than this share of the scaled range. The middle
# 5 % of a normal distribution get 2 %.
CROWDED = 0.008
# A column is also read by rank if it has this many different outliers, which may have a shape of their own.
GROUP = 8
# The most corners of a map that reads a column by rank.
MAX_KNOTS = 16
# How many of the gaps between a column's most extreme values measure the spacing at its ends.
END_VALUES = 3
# Values count as equal within this share of the 10-90 % range. The sines of two Mondays differ by 1e-12.
ROUNDING = 1e-10


def quantiles(ordered: Array, shares: Array | tuple[float, ...]) -> Array:
    places = np.multiply(shares, len(ordered) - 1)
    below = places.astype(int)
    above = np.minimum(below + 1, len(ordered) - 1)
    return ordered[below] + (places - below) * (ordered[above] - ordered[below])


def _distinct(ordered: Array) -> Array:
    first, ninth = quantiles(ordered, (0.1, 0.9))
    return ordered[np.append(True, np.diff(ordered) > ROUNDING * (ninth - first))]


def _deciles(ordered: Array) -> Array:
    """The 10, 50 and 90 % quantiles. If the outer two are equal, they are taken of the distinct values."""
    deciles = quantiles(ordered, (0.1, 0.5, 0.9))
    if deciles[0] < deciles[2]:
        return deciles
    first, ninth = quantiles(_distinct(ordered), (0.1, 0.9))
    return np.array([min(first, deciles[1]), deciles[1], max(ninth, deciles[1])])


def moments(values: Array) -> tuple[float, float]:
    """The mean and standard deviation. That is 0 for values that only differ by rounding."""
    low, high = values.min(), values.max()
    if high - low <= 4 * np.spacing(max(abs(low), abs(high))):
        return float(low), 0.0
    unit = (values - low) / (high - low)  # squares of the values themselves could overflow
    return float(low + (high - low) * unit.mean()), float((high - low) * unit.std())


def usual_moments(values: Array) -> tuple[float, float]:
    """The median, and a standard deviation that far values leave alone."""
    distinct = np.unique(values)
    first, median, third = quantiles(np.sort(values), (0.25, 0.5, 0.75))
    if first == third:
        first, third = quantiles(distinct, (0.25, 0.75))
    return float(median), float(third - first) / 1.35 if moments(distinct)[1] else 0.0


def _without_outliers(ordered: Array) -> Array:
    first, _, ninth = _deciles(ordered)
    width = FENCE * (ninth - first)
    return ordered[ordered.searchsorted(first - width) : ordered.searchsorted(ninth + width, "right")]


def _log_shift(ordered: Array) -> float | None:
    """For a long upper tail, the `c` that makes `log(x + c)` nearly symmetric."""
    first, median, ninth = _deciles(ordered)
    if first == median or ninth - median < SKEW * (median - first):
        return None
    kept = ordered[ordered.searchsorted(first - FENCE * (median - first)) :]
    heights = quantiles(kept, np.linspace(0, 1, min(len(kept), 200))) - kept[0]
    heights /= median - kept[0]
    trials = np.geomspace(max(heights[heights > 1e-6][0] / 4, 1e-6), 2, 24)
    logs = np.log(heights + trials[:, None])
    logs -= logs.mean(1, keepdims=True)
    skews = (logs * logs * logs).mean(1) / logs.var(1) ** 1.5
    # A small `c` puts the logarithm's pole just below the data and stretches the lowest values apart. So of
    # the trials within half a standard error of the least skew, the largest wins.
    symmetric = abs(skews) <= abs(skews).min() + 0.5 * (6 / len(kept)) ** 0.5
    return float(trials[symmetric][-1] * (median - kept[0]) - kept[0])


def _knots(distinct: Array, inside: NDArray[np.intp]) -> tuple[Array, Array]:
    """A few straight pieces that follow the values' ranks. `inside` has the ranks of all but outliers."""
    last = len(distinct) - 1
    ends = [0, inside[0] - 1, inside[0], inside[-1], inside[-1] + 1, last]
    places = np.unique(np.clip(ends, 0, last))
    tried = np.unique(np.linspace(0, last, 2000).round().astype(int))
    while len(places) < MAX_KNOTS:
        misses = abs(np.interp(distinct[tried], distinct[places], places) - tried)
        if misses.max() < max(0.02 * last, 0.7 * last**0.5):
            break
        places = np.union1d(places, tried[misses.argmax()])
    # Each piece gets some room beyond its share of the values, so that a small group or a gap has a shape.
    return distinct[places], places / last + 0.5 * np.linspace(0, 1, len(places))


def _mapping(ordered: Array) -> Scale:
    shift = _log_shift(ordered)
    values = ordered if shift is None else np.log(ordered[ordered + shift > 0] + shift)
    usual, usual_distinct = _without_outliers(values), _without_outliers(_distinct(values))
    if 0 < SENTINEL * moments(usual_distinct)[1] < moments(usual)[1]:
        usual = usual_distinct
    scale = _around(usual, values, log_shift=shift)
    distinct = _distinct(ordered)
    if len(distinct) < 2 * GROUP or scale.low == scale.high:
        return scale
    placed, window = scale(distinct), max(GROUP, len(distinct) // 20)
    inside = np.flatnonzero((placed >= scale.low) & (placed <= scale.high))
    crowded = (placed[window:] - placed[:-window]).min() < CROWDED * (scale.high - scale.low)
    if not crowded and len(distinct) - len(inside) < max(GROUP, len(distinct) // 500):
        return scale
    knots, levels = _knots(distinct, inside)
    values = np.interp(ordered, knots, levels)
    return _around(values, values, knots=tuple(knots.tolist()), levels=tuple(levels.tolist()))


def _around(usual: Array, values: Array, **bend: object) -> Scale:
    """A scale that centres the `usual` values, and whose limits cover all `values`. Both are sorted."""
    mean, std = moments(usual)
    if not std:
        return Scale(mean, 1.0, 0.0, 0.0, (0.0, 0.0))
    unit = max(1.5 * std, (usual[-1] - mean) / 2, (mean - usual[0]) / 2)
    margin = MARGIN * (usual[-1] - usual[0])
    ends = np.array([usual[0] - margin, usual[-1] + margin, values[0], values[-1]])
    low, high, least, most = ((ends - mean) / unit).tolist()
    return Scale(mean, float(unit), low, high, (min(low, least), max(high, most)), **bend)  # type: ignore[arg-type]


def choose_scale(column: Array) -> Scale:
    """The scale for a feature with these training values."""
    ordered = np.sort(column)
    scale = _mapping(ordered)
    # New rows of the same population overshoot the extremes by about the spacing of the last few values.
    # The network follows that far. For tied values, such as years, that is no distance at all.
    inner = min(END_VALUES, len(ordered) - 1)
    least, near_least, near_most, most = scale(ordered[[0, inner, -1 - inner, -1]]).tolist()
    return replace(scale, reach=(2 * least - near_least, 2 * most - near_most))

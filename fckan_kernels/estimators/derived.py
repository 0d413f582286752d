"""Features for what a network cannot read from single columns, which are kept only if the targets show them.

The effect of a holiday is too narrow for a curve along the date. The difference between two columns that
nearly repeat each other is too small a part of either.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from ..models.pipeline import Feature
from ..tables.columns import DAYS_A_YEAR, Array
from . import screening
from .features import FOLDS, MAX_MEAN_TARGETS, MIN_CYCLES, mean_targets
from .holdout import Codes
from .ridge import EXACT, price
from .table import TrainingTable

# Years are counted from 1 March 2000, less three quarters of a day. With years of 365.25 days, each date from
# 1901 to 2099 then has the same place every year, and 29 February has the last.
YEAR_START, YEAR = 11_017 - 0.75, 365.25
# Single days get an entry each if they span at most this many, with this many rows a day on average.
MAX_DAYS, ROWS_A_DAY = 4000, 3
# Columns form a group if each is correlated with another of them by more than this.
CORRELATED = 0.95
# This many principal components of a group are tried, on at most this many rows.
COMPONENTS, MIXED_ROWS = 15, 10_000
# A row takes no part in finding components if it lies this many quartile ranges out along one of them.
OUTLYING = 6.0


def _calendars(column: int, days: Array) -> Iterator[tuple[Feature, int]]:
    """Features that lack only their table, and how many days that needs."""
    distinct = np.unique(np.floor(days[~np.isnan(days)]))
    if len(distinct) < 2 or np.median(np.diff(distinct)) > 1:
        return
    span = int(distinct[-1] - distinct[0]) + 1
    if span >= MIN_CYCLES * DAYS_A_YEAR:
        yield Feature(column, "day of year", period=YEAR, first_day=YEAR_START), 366
    if span <= MAX_DAYS and len(days) >= ROWS_A_DAY * len(distinct):
        yield Feature(column, "day", first_day=float(distinct[0])), span


def _day_features(
    table: TrainingTable, sample: Codes, misses: Array, random: np.random.RandomState
) -> Iterator[tuple[Feature, Array]]:
    """The mean miss on each day of the year, and on each single day."""
    for k in np.flatnonzero(
        [column.kind == "date" for column in table.columns] & (table.signs == 0)
    ).tolist():
        days = table.cells[sample, k]
        for feature, size in _calendars(k, days):
            # Only other years can vouch for a day of the year, and a forecast has no rows of its own day.
            by_day = feature.period or table.holdout.times is not None
            holdout = table.holdout.where(sample)
            if by_day:
                holdout = holdout._replace(groups=np.unique(np.floor(days), return_inverse=True)[1])
            codes, folds = (
                np.nan_to_num(feature.day_places(days), nan=size).astype(int),
                holdout.folds(FOLDS, random),
            )
            for values in misses.T[:MAX_MEAN_TARGETS]:
                means, unseen = mean_targets(codes, size + 1, values, table.weights[sample], folds)
                if unseen @ values > screening.CLEAR * np.linalg.norm(unseen * values):
                    found = replace(feature, table=(*means[:size].tolist(), 0.0))
                    raw = found(table.cells)
                    raw[sample] = unseen
                    yield found, raw


def _usual_rows(x: Array) -> Array:
    first, median, third = np.quantile(x, (0.25, 0.5, 0.75), axis=0)
    return (abs(x - median) <= OUTLYING * (third - first)).all(1)


def _groups(cells: Array, candidates: Codes) -> list[Codes]:
    """Columns that nearly repeat each other. Their tails are clipped, so that a wrong cell parts none."""
    ordered = np.sort(x := cells[:, candidates], axis=0)  # empty cells come last
    counts = np.count_nonzero(~np.isnan(x), axis=0)
    low, first, median, third, high = np.take_along_axis(
        ordered, np.outer((0.02, 0.25, 0.5, 0.75, 0.98), counts).astype(int), axis=0
    )
    spread = np.where(third > first, high - low, np.inf)
    x = np.nan_to_num((x.clip(low, high) - median) / spread).astype(np.float32)
    x -= x.mean(0)
    x /= np.maximum(np.linalg.norm(x, axis=0), 1e-12)
    labels = connected_components(abs(x.T @ x) > CORRELATED, directed=False)[1]
    return [candidates[labels == each] for each in np.flatnonzero(np.bincount(labels) > 1)]


def _components(cells: Array, group: Codes) -> tuple[list[Feature], Array]:
    """The group's principal components, and their variances in standardised columns."""
    x = cells[:, group][~np.isnan(cells[:, group]).any(1)]
    if len(x) < 2 * COMPONENTS:
        return [], np.zeros(0)
    centres, ranges = np.median(x, axis=0), np.ptp(x, axis=0) + 1e-300
    x = (x - centres) / ranges
    for _ in range(3):
        spreads = x.std(0) + 1e-12
        _, sizes, directions = np.linalg.svd((x - x.mean(0)) / spreads, full_matrices=False)
        variances, weights = sizes[:COMPONENTS] ** 2 / len(x), directions[:COMPONENTS] / spreads
        x = x[usual] if (usual := _usual_rows(x @ weights.T)).mean() > 0.8 else x
    # A component's sign is arbitrary, and is fixed here so that it does not depend on the units.
    weights *= np.sign(directions[:COMPONENTS, :1])
    features = [
        Feature(
            int(group[0]),
            f"mixture {k + 1}",
            mixture=tuple(zip(group.tolist(), each.tolist(), centres.tolist(), strict=True)),
        )
        for k, each in enumerate(weights / ranges)
        if variances[k] > EXACT
    ]
    return features, variances[: len(features)]


def _mixtures(table: TrainingTable, sample: Codes, misses: Array) -> Iterator[tuple[Feature, Array]]:
    """Principal components that explain enough to pay the `price` of slopes that cancel."""
    rows, misses = sample[:MIXED_ROWS], misses[:MIXED_ROWS]
    cells, targets = table.cells[rows], (table.y[rows], misses)
    numbers = np.flatnonzero([column.kind == "number" for column in table.columns] & (table.signs == 0))
    for group in _groups(cells, numbers) if len(numbers) > 1 else []:
        features, variances = _components(cells, group)
        if not features:
            continue
        ranks = np.stack([feature(cells).argsort(kind="stable").argsort() for feature in features], 1).astype(
            float
        )
        shares = np.max([screening.explained_squares(ranks, each)[0].max(1) for each in targets], 0) / len(
            rows
        )
        pays = -np.log1p(-shares.clip(max=0.999)) >= price(torch.from_numpy(variances)).numpy()
        kept = pays & (screening.evidence(ranks, *targets) > screening.CLEAR)
        kept[0] = False  # any one of the columns says as much as the first component
        # For a group as wide as a spectrum, the components are a summary, and are kept or dropped together.
        for k in np.flatnonzero(kept | (kept.any() and len(group) > COMPONENTS)):
            yield features[k], features[k](table.cells)


def derived_features(
    table: TrainingTable, sample: Codes, misses: Array, random: np.random.RandomState
) -> list[tuple[Feature, Array]]:
    """Each with its values for training. `misses` are the linear part's residuals on the `sample` of rows."""
    return [*_day_features(table, sample, misses, random), *_mixtures(table, sample, misses)]

"""From a table's columns to numbers with no gaps: one feature for each of the network's inputs."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..models.pipeline import Feature, feature_values
from ..tables.columns import DAYS_A_YEAR, Array
from .holdout import Codes
from .support import credibility
from .table import TrainingTable

# The most frequent categories of a column get an input each. With more, their mean targets are inputs too.
MAX_INDICATORS = 24
# Only this many of several targets give such an input.
MAX_MEAN_TARGETS = 8
# A category's mean target starts as if this many average rows were among its own.
PRIOR_ROWS = 5.0
# A training row gets its category's mean target from the other folds, so that it never sees its own target.
FOLDS = 5
# Dates must span this many periods of a cycle, or the cycle cannot be told from a trend.
MIN_CYCLES = 1.5
CYCLES = {"time of day": 1.0, "day of week": 7.0, "time of year": DAYS_A_YEAR}


def feature_names(features: Sequence[Feature], names: Sequence[str]) -> list[str]:
    return [f"{names[each.column]}_{each.label}" if each.label else names[each.column] for each in features]


def _cycles(column: int, days: Array) -> Iterator[Feature]:
    """A sine and a cosine for each cycle that the dates repeat, and sample at more than one place."""
    gaps = np.diff(np.unique(days))
    for name, period in CYCLES.items():
        if gaps.sum() >= MIN_CYCLES * period and gaps.min() < period / 2:
            yield Feature(column, f"sin {name}", period=period)
            yield Feature(column, f"cos {name}", period=period, phase=0.25)


def _indicators(column: int, categories: Sequence[str], counts: Array, blanks: int) -> Iterator[Feature]:
    """A 0 or 1 for each of the most frequent categories.

    A row that is 0 in all the common categories' indicators stands out as clearly as one with an indicator of
    its own. So where few rows would, they get each common category's share, as an unseen category does.
    """
    rows, marked = int(counts.sum()) + blanks, min(len(categories), MAX_INDICATORS)
    common = (credibility(counts, rows) == 1) & (np.arange(len(counts)) < marked)
    few_others = credibility(counts[~common].sum(), rows) < 1
    # Of two categories, one indicator says it all.
    for code in range(len(categories) == 2 and not blanks, marked):
        table, share = (np.arange(len(counts)) == code).astype(float), counts[code] / counts.sum()
        if common[code] and few_others:
            table[~common] = share = counts[code] / counts[common].sum()
        fill = 0.0 if credibility(blanks, rows) == 1 else float(share)
        yield Feature(column, categories[code], fill, table=(*table.tolist(), float(share)))


def mean_targets(codes: Codes, size: int, y: Array, weights: Array, folds: Codes) -> tuple[Array, Array]:
    """Each of `size` codes' mean target less the overall mean, and each row's as the other folds give it.

    A code that occurs once gets 0, since one row cannot tell an effect from its own noise.
    """
    weights = weights / weights.mean()
    totals = np.stack(
        [
            np.bincount(folds * size + codes, each, FOLDS * size).reshape(FOLDS, size)
            for each in (weights * (y - np.average(y, weights=weights)), weights, None)
        ]
    )

    def means(sums: Array, masses: Array, rows: Array) -> Array:
        # Each set of folds is centred on its own mean. Otherwise a span of time with high targets would show
        # as low means in all of its rows, and the model would learn to read that.
        centre = sums.sum(-1, keepdims=True) / np.maximum(masses.sum(-1, keepdims=True), 1e-300)
        return (sums - masses * centre) / (masses + PRIOR_ROWS) * (1 - 1 / np.maximum(rows, 1))

    return means(*totals.sum(1)), means(*(totals.sum(1, keepdims=True) - totals))[folds, codes]


def without_shares(features: Sequence[Feature], r: Array) -> Array:
    """`r` with the most frequent category in place of each average one.

    The network trains on these. It would learn by heart the few rows whose indicators are neither 0 nor 1.
    """
    r = r.copy(order="K")
    for feature, values in zip(features, r.T, strict=True):
        if 1 in feature.table:
            values[values % 1 != 0] = feature.table[0]
    return r


def choose_features(table: TrainingTable, random: np.random.RandomState) -> tuple[list[Feature], Array]:
    """The features of a training table, and their values."""
    columns, cells, y, weights, holdout, signs = table
    features: list[Feature] = []
    cross_fitted: dict[int, Array] = {}
    for k, column in enumerate(columns):
        present = cells[~np.isnan(cells[:, k]), k]
        if not len(present):
            continue
        if column.kind == "category":
            counts = np.bincount(present.astype(int), minlength=len(column.categories)).astype(float)
            features += _indicators(k, column.categories, counts, len(cells) - len(present))
        else:
            features.append(Feature(k, fill=float(np.median(present))))
        if column.kind == "date" and not signs[k]:
            features += _cycles(k, present)
        if len(column.categories) > MAX_INDICATORS:
            folds, blank = holdout.folds(FOLDS, random), len(column.categories)
            codes = np.nan_to_num(cells[:, k], nan=blank).astype(int)
            for target, values in enumerate(y.T[:MAX_MEAN_TARGETS], 1):
                means, cross_fitted[len(features)] = mean_targets(codes, blank + 1, values, weights, folds)
                entries = (*means[:blank].tolist(), 0.0)
                features.append(Feature(k, f"mean y{target}", float(means[blank]), table=entries))
        if len(present) < len(cells):
            features.append(Feature(k, "missing", missing=True))
    if not features:
        raise ValueError("expected a column to learn from, got only empty columns, names and ids")
    raw = feature_values(features, cells)
    for k, values in cross_fitted.items():
        raw[:, k] = values
    return features, raw

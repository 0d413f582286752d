"""From a table's columns to numbers with no gaps: one feature for each of the network's inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..models.pipeline import Feature, feature_values
from ..tables.columns import DAYS_A_YEAR, Array, Column

# The most frequent categories of a column get an input each. With more, their mean targets are inputs too.
MAX_INDICATORS = 24
MAX_MEAN_TARGETS = 8
# A category's mean target starts as if this many average rows were among its own.
PRIOR_ROWS = 5.0
FOLDS = 5
CYCLES = {"time of day": 1.0, "day of week": 7.0, "time of year": DAYS_A_YEAR}


def feature_names(features: Sequence[Feature], names: Sequence[str]) -> list[str]:
    return [f"{names[each.column]}_{each.label}" if each.label else names[each.column] for each in features]


def _cycles(column: int, days: Array) -> Iterator[Feature]:
    """Those that the dates go through at least twice, and that they do not all share a place in."""
    gaps = np.diff(np.unique(days))
    for name, period in CYCLES.items():
        if gaps.sum() >= 2 * period and gaps.min() < period / 2:
            yield Feature(column, f"sin {name}", period=period)
            yield Feature(column, f"cos {name}", period=period, phase=0.25)


def _indicators(column: int, categories: Sequence[str], counts: Array, empty: bool) -> Iterator[Feature]:
    # Of two categories, one says it all.
    for code in range(len(categories) == 2 and not empty, min(len(categories), MAX_INDICATORS)):
        share = float(counts[code] / counts.sum())
        table = (*(float(k == code) for k in range(len(categories))), share)
        yield Feature(column, categories[code], 0.0 if empty else share, table=table)


def _mean_target(
    column: int, label: str, cells: Array, size: int, y: Array, folds: Any
) -> tuple[Feature, Array]:
    """The feature, and its values for training, in which no row sees its own target.

    `size` counts the categories and the empty cell.
    """
    codes, centred = np.nan_to_num(cells, nan=size - 1).astype(int), y - y.mean()
    sums, counts = (
        np.bincount(folds * size + codes, each, FOLDS * size).reshape(FOLDS, size) for each in (centred, None)
    )
    *means, fill = (sums.sum(0) / (counts.sum(0) + PRIOR_ROWS)).tolist()
    others = (sums.sum(0) - sums) / (counts.sum(0) - counts + PRIOR_ROWS)
    return Feature(column, label, fill, table=(*means, 0.0)), others[folds, codes]


def choose_features(
    columns: Sequence[Column], cells: Array, y: Array, random: np.random.RandomState
) -> tuple[list[Feature], Array]:
    """The features of a training table, and their values. `y` is `[rows, targets]`, of order 1."""
    features: list[Feature] = []
    cross_fitted: dict[int, Array] = {}
    for k, column in enumerate(columns):
        present = cells[~np.isnan(cells[:, k]), k]
        if not len(present):
            continue
        if column.kind == "category":
            counts = np.bincount(present.astype(int), minlength=len(column.categories)).astype(float)
            features += _indicators(k, column.categories, counts, len(present) < len(cells))
        else:
            features.append(Feature(k, fill=float(np.median(present))))
        if column.kind == "date":
            features += _cycles(k, present)
        if len(column.categories) > MAX_INDICATORS:
            folds = random.randint(FOLDS, size=len(y))
            for target, values in enumerate(y.T[:MAX_MEAN_TARGETS]):
                feature, cross_fitted[len(features)] = _mean_target(
                    k, f"mean y{target + 1}", cells[:, k], len(column.categories) + 1, values, folds
                )
                features.append(feature)
        if len(present) < len(cells):
            features.append(Feature(k, "missing", missing=True))
    if not features:
        raise ValueError("expected a column to learn from, got only empty columns, names and ids")
    raw = feature_values(features, cells)
    for k, values in cross_fitted.items():
        raw[:, k] = values
    return features, raw

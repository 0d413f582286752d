"""What a fitted model's predictions do when one column is changed and the others stay."""

from typing import NamedTuple

import numpy as np

from ..models.pipeline import Pipeline, linked
from ..tables.columns import Array

# Shuffling each column in turn costs the square of their number, so a wide table uses fewer rows.
SHUFFLED_CELLS, MIN_ROWS = 10_000, 64
# An effect is evaluated at this many of a column's values, each for this many rows.
CURVE_POINTS, CURVE_ROWS = 60, 100
MAX_CATEGORIES = 12
# A date's cycle is drawn if it repeats at most this often, and otherwise averaged over.
MAX_CYCLES = 10


def _some(cells: Array, rows: int) -> Array:
    return cells[np.random.default_rng(0).permutation(len(cells))[:rows]]


def importances(model: Pipeline, cells: Array) -> Array:
    """For each column, the root mean square change of the predictions when it is shuffled, as a share."""
    inputs, linear = model.network.in_features, model.linear
    r, z = model.encode(_some(cells, max(SHUFFLED_CELLS // inputs, MIN_ROWS)))
    network = model.network_outputs(z)
    outputs, owners = network + linear(r, z), np.array([feature.column for feature in model.features])
    predictions = linked(model.link, outputs)
    # Changes are divided by each output's spread, so that all targets or classes count alike.
    spreads = np.where(model.unit > 0, predictions.std(0), 0)
    weights = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    partners, sizes = np.roll(np.arange(len(r)), 1), np.zeros(cells.shape[1])
    for column in np.unique(owners):
        own = np.flatnonzero(owners == column)
        raw, scaled = (each[:, own][partners] - each[:, own] for each in (r, z))
        change = raw @ linear.raw[own] + scaled @ linear.scaled[own]
        if own[0] < inputs:
            shuffled = z[:, :inputs].copy()
            shuffled[:, own[own < inputs]] += scaled[:, own < inputs]
            change += model.network_outputs(shuffled) - network
        moves = linked(model.link, outputs + change) - predictions
        sizes[column] = np.sqrt(np.square(moves * weights).mean())
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))


class Effect(NamedTuple):
    """A column's partial dependence."""

    points: Array
    """Values, or categories' codes. NaN stands for an empty cell."""
    outputs: Array
    """`[points, rows, outputs]`: targets or logits, with the column set to each point."""
    discrete: bool
    logarithmic: bool


def _points(values: Array, is_category: bool) -> tuple[Array, bool, bool]:
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    if is_category or len(distinct) <= 2:
        frequent = np.sort(distinct[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
        return np.append(frequent, [np.nan] * (len(present) < len(values))), True, False
    low, median, high = np.quantile(present, (0.005, 0.5, 0.995))
    low, high = (low, high) if low < high else distinct[[0, -1]]
    logarithmic = bool(low > 0 and high > 50 * low and median < (low + high) / 8)
    return (np.geomspace if logarithmic else np.linspace)(low, high, CURVE_POINTS), False, logarithmic


def effect(model: Pipeline, cells: Array, column: int) -> Effect:
    points, discrete, logarithmic = _points(cells[:, column], model.columns[column].kind == "category")
    rows = _some(cells, CURVE_ROWS)
    r, z = (np.tile(each, (len(points), 1)) for each in model.encode(rows))
    for k, feature in enumerate(model.features):
        too_quick = feature.period and points[-1] - points[0] > MAX_CYCLES * feature.period
        if feature.column == column and not too_quick:
            r[:, k] = np.repeat(feature(points), len(rows))
            z[:, k] = model.scales[k](r[:, k])
    outputs = model.decode(r, z)
    return Effect(points, outputs.reshape(len(points), len(rows), -1), discrete, logarithmic)

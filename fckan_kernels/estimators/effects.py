"""What a fitted model's predictions do when one column is changed and the others stay."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from ..models.pipeline import Pipeline, linked
from ..tables.columns import Array

# Shuffling each column in turn costs the square of their number, so a wide table uses fewer rows.
SHUFFLED_CELLS, MIN_ROWS = 10_000, 64
# An effect is evaluated at this many of a column's values, each for this many rows.
CURVE_POINTS, CURVE_ROWS = 60, 100
MAX_CATEGORIES = 12
# A date's cycle is drawn if it repeats at most this often, and otherwise averaged over.
MAX_CYCLES = 10
# A curve's standard error is that of a cubic spline with this many intervals, measured on this many rows.
ERROR_INTERVALS, ERROR_ROWS = 12, 4000
# The other columns are allowed for through at most this many of their features.
ERROR_FEATURES = 100


def _some(cells: Array, rows: int) -> Array:
    return cells[np.random.default_rng(0).permutation(len(cells))[:rows]]


def importances(model: Pipeline, cells: Array) -> Array:
    """For each column, the root mean square change of the predictions when it is shuffled, as a share."""
    inputs, linear = model.network.in_features, model.linear
    cells = _some(cells, max(SHUFFLED_CELLS // inputs, MIN_ROWS))
    r, z = model.encode(cells)
    network = model.network_outputs(z)
    sums = network + linear(r, z)
    predictions = linked(model.link, sums)
    # Changes are divided by each output's spread, so that all targets or classes count alike.
    spreads = np.where(model.unit > 0, predictions.std(0), 0)
    weights = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    mixed, sizes = cells.copy(), np.zeros(cells.shape[1])
    for column, own in enumerate(model.readers):
        if not len(own):
            continue
        mixed[:, column] = np.roll(cells[:, column], 1)
        raw, scaled = (
            new - old[:, own] for new, old in zip(model.encode_column(mixed, column), (r, z), strict=True)
        )
        mixed[:, column] = cells[:, column]
        change = raw @ linear.raw[own] + scaled @ linear.scaled[own]
        if own[0] < inputs:
            shuffled = z[:, :inputs].copy()
            shuffled[:, own[own < inputs]] += scaled[:, own < inputs]
            change += model.network_outputs(shuffled) - network
        moves = linked(model.link, sums + change) - predictions
        sizes[column] = np.sqrt(np.square(moves * weights).mean())
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))


class Effect(NamedTuple):
    """A column's partial dependence."""

    points: Array
    """Values, or categories' codes. A last NaN stands for an empty cell."""
    outputs: Array
    """`[points, rows, outputs]`: targets or logits, with the column set to each point."""
    discrete: bool
    logarithmic: bool


def _points(values: Array, is_category: bool) -> tuple[Array, bool, bool]:
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    blank = [np.nan] * (len(present) < len(values))
    if is_category or len(distinct) <= 2:
        frequent = np.sort(distinct[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
        return np.append(frequent, blank), True, False
    low, median, high = np.quantile(present, (0.005, 0.5, 0.995))
    low, high = (low, high) if low < high else distinct[[0, -1]]
    logarithmic = bool(low > 0 and high > 50 * low and median < (low + high) / 8)
    return (
        np.append((np.geomspace if logarithmic else np.linspace)(low, high, CURVE_POINTS), blank),
        False,
        logarithmic,
    )


def effect(model: Pipeline, cells: Array, column: int) -> Effect:
    points, discrete, logarithmic = _points(cells[:, column], model.columns[column].kind == "category")
    rows = _some(cells, CURVE_ROWS)
    r, z = (np.tile(each, (len(points), 1)) for each in model.encode(rows))
    changed, span = np.tile(rows, (len(points), 1)), np.nanmax(points) - points[0]
    changed[:, column] = np.repeat(points, len(rows))
    for k in model.readers[column]:
        feature = model.features[k]
        # A curve's points are too far apart to show single days or values, or a cycle that repeats often.
        fine = feature.first_day is not None or (feature.period and span > MAX_CYCLES * feature.period)
        if discrete or not fine:
            r[:, k] = feature(changed)
            z[:, k] = model.scales[k](r[:, k])
    outputs = model.decode(r, z)
    return Effect(points, outputs.reshape(len(points), len(rows), -1), discrete, logarithmic)


def nearest_points(values: Array, found: Effect) -> Array:
    """`[rows, points]`, 1 at the point that stands for each value. A left-out category has none."""
    points, blank = found.points, np.isnan(values)[:, None] & np.isnan(found.points)
    if found.discrete:
        return (blank | (values[:, None] == points)).astype(float)
    edges = (points[1:CURVE_POINTS] + points[: CURVE_POINTS - 1]) / 2
    nearest = (edges.searchsorted(values)[:, None] == np.arange(len(points))) & ~np.isnan(values)[:, None]
    return (blank | nearest).astype(float)


class Noise(NamedTuple):
    """What a fit had to learn from."""

    deviations: Callable[[Array], Array]
    """From predictions to the standard deviations of the targets around them."""
    rows: float
    """The number of independent rows."""


def standard_errors(model: Pipeline, cells: Array, column: int, found: Effect, noise: Noise) -> Array:
    """`[points, outputs]`: how far the effect, less its mean, would vary between samples of training rows.

    These are the sandwich standard errors of a regression with a curve for this column, and a slope for each
    feature of the others. So they grow where rows are few or noisy, and where other columns could stand in.
    """
    cells = _some(cells, ERROR_ROWS)
    members, basis = nearest_points(cells[:, column], found), np.eye(len(found.points))
    if not found.discrete:
        # Half of a knot's place follows the rows' ranks, so that the curve is finer where they are dense.
        shares = members[:, :CURVE_POINTS].sum(0).cumsum()
        along = (shares / shares[-1] + np.linspace(0, 1, CURVE_POINTS)) / 2
        knots = np.pad(np.linspace(0, 1, ERROR_INTERVALS + 1), 3, "edge")
        curve = BSpline.design_matrix(along, knots, 3).toarray()
        basis = basis[:, :CURVE_POINTS] @ curve
        basis = np.c_[basis, np.isnan(found.points)]
    r, z = model.encode(cells)
    others = z[:, [column not in each.columns for each in model.features]][:, :ERROR_FEATURES]
    own = members @ basis
    x = np.c_[own, others - others.mean(0), 1 - members.sum(1)]
    # The ridge stands for the fit's priors. It is worth a quarter of a row for a curve, and one for a slope.
    ridge = np.diag(np.where(np.arange(x.shape[1]) < own.shape[1], 0.25, 1)) / noise.rows
    inverse = np.linalg.inv(x.T @ x / len(x) + ridge)[: own.shape[1]]
    influences = (basis - own.sum(0) / members.sum()) @ inverse @ x.T
    deviations = noise.deviations(linked(model.link, model.decode(r, z)))
    unit = deviations.max(0) + 1e-300  # the deviations' own squares could overflow
    return unit * np.sqrt(np.square(influences) @ np.square(deviations / unit) / (len(x) * noise.rows))

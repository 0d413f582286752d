"""A fitted estimator as a formula of the user's own columns."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import sympy
import torch

from ..analysis import prune
from ..models.pipeline import Feature, Pipeline, Scale
from ..nn import Network
from ..nn.spec import one_of
from ..symbolic import Formulas, FormulaWarning, formula
from ..symbolic.discovery import MAX_SIZE, MIN_ROWS, search_table
from ..symbolic.expressions.printing import symbol
from ..symbolic.from_network.extract import MAX_EDGES
from ..symbolic.result import check_tolerance, spreads
from ..symbolic.search import Limits
from ..symbolic.search.templates import FUNCTIONS
from ..tables.columns import DAYS_A_YEAR, FEW_VALUES, Array, Column, variables
from .readable_sum import readable_sum

# The search for a law runs in full on a table of at most this many variables, or if the estimator's error is
# under this share of the spread. Otherwise it ends unless its first formulas halve the readable sum's error.
FEW_VARIABLES, CLOSE_FIT = 3, 0.05
# An untrusted formula from the search is preferred to the readable sum if it is about as close, and has at
# most this many operations and constants. A longer one has to divide the sum's error by `MUCH_CLOSER`.
READABLE_SIZE, READABLE_CONSTANTS, MUCH_CLOSER = 12, 3, 2
# An untrusted formula also needs this many distinct rows for each operation. With fewer, the search may have
# fitted its form to chance, which cross-validating its constants does not show.
ROWS_AN_OPERATION = 2
USEFUL_SUM = "This is an approximation: no law was found, and this sum is closer than a linear model."
USELESS_SUM = "No useful formula was found: this sum, the best, does not clearly beat a linear model."


def _filled(columns: Sequence[Column], cells: Array) -> Array:
    """`cells` with the median, or the most frequent category, in each empty one."""
    filled = cells.copy()
    for column, values in zip(columns, filled.T, strict=True):
        empty = np.isnan(values)
        values[empty] = 0 if column.categories or empty.all() else np.median(values[~empty])
    return filled


def _feature_expression(
    feature: Feature, columns: Sequence[Column], symbols: dict[str, sympy.Symbol]
) -> sympy.Expr:
    if feature.missing or feature.first_day is not None:
        return sympy.S.Zero
    if feature.mixture:
        return sympy.Add(*(weight * (symbols[columns[k].name] - mean) for k, weight, mean in feature.mixture))
    column = columns[feature.column]
    if feature.table:
        first, *others = feature.table
        pairs = zip(column.categories[1:FEW_VALUES], others, strict=False)
        return sympy.Add(
            first, *((value - first) * symbols[f"{column.name}_{each}"] for each, value in pairs)
        )
    value = symbols[column.name] if column.kind == "number" else (symbols[column.name] - 1970) * DAYS_A_YEAR
    return sympy.sin(math.tau * (value / feature.period + feature.phase)) if feature.period else value


def _bent_expression(scale: Scale, value: sympy.Expr) -> sympy.Expr:
    if not scale.knots:
        return value if scale.log_shift is None else sympy.log(value + scale.log_shift)
    turns = np.diff(np.diff(scale.levels) / np.diff(scale.knots), prepend=0, append=0)
    corners = (turn / 2 * abs(value - knot) for turn, knot in zip(turns.tolist(), scale.knots, strict=True))
    return sympy.Add((scale.levels[0] + scale.levels[-1]) / 2, *corners)


def _readable(model: Network, x: torch.Tensor) -> Network:
    """`model`, pruned until it has few enough edges for `formula`."""
    small = model
    for threshold in (0.003, 0.01, 0.03, 0.1, 0.3):
        if sum(block.in_features * block.spec.nodes for block in small.blocks()) > MAX_EDGES:
            small = prune(model, x, threshold)
    return small


def _by_edges(model: Pipeline, cells: Array, y: Array, tolerance: float) -> Formulas:
    """The network edge by edge, plus the linear model, on the rows that have no outlier or rare category."""
    columns, features, scales = model.columns, model.features, model.scales
    r, z = model.encode(cells)
    usual = ((z >= [scale.low for scale in scales]) & (z <= [scale.high for scale in scales])).all(1)
    usual &= (model.network_inputs(z).numpy() == z[:, : model.network.in_features]).all(1)
    codes = cells[:, [column.kind == "category" for column in columns]]
    usual &= ((codes >= 0) & (codes < FEW_VALUES)).all(1)
    if not usual.any():
        raise ValueError("expected rows within the range of the training data, got an outlier in every row")
    offset, unit, linear, x = model.offset, model.unit, model.linear, model.network_inputs(z[usual])
    wanted = (y[usual] - offset) / np.where(unit > 0, unit, np.inf) - linear(r[usual], z[usual])
    with warnings.catch_warnings(action="ignore", category=FormulaWarning):
        found = formula(_readable(model.network, x), x, wanted, tolerance=tolerance)

    names, table = variables(columns, cells[usual])
    symbols = {name: sympy.Symbol(name, **found.symbols[0].assumptions0) for name in names}
    raw = [_feature_expression(feature, columns, symbols) for feature in features]
    scaled = [(_bent_expression(s, each) - s.offset) / s.unit for s, each in zip(scales, raw, strict=True)]
    centred = [each - centre for each, centre in zip(raw, linear.centre.tolist(), strict=True)]
    replaced = dict(zip(found.symbols, scaled, strict=False))
    for k, expression in enumerate(found):
        pairs = zip(
            [*linear.scaled[:, k].tolist(), *linear.raw[:, k].tolist()], scaled + centred, strict=True
        )
        terms = [expression.xreplace(replaced), float(linear.bias[k]), *(w * each for w, each in pairs if w)]
        found[k] = (
            float(offset[k]) + float(unit[k]) * sympy.Add(*terms) if unit[k] else sympy.Float(offset[k])
        )
    found.symbols = list(symbols.values())
    rmse = np.sqrt(np.square(found.evaluate(table) - y[usual]).mean(0))
    found.rmse, found.relative_error = rmse.tolist(), (rmse / spreads(y[usual].T)).tolist()
    found.held_out_error = ()  # it was only measured for the network's part
    return found


def _short(names: list[str], x: Array, y: Array, tolerance: float, fits_closely: bool) -> Formulas:
    """For each output its law, or a formula that is as short and close as one, or else a readable sum."""
    if len(y) <= MIN_ROWS:
        raise ValueError(f"expected more than {MIN_ROWS} rows for a formula, got {len(y)}")
    sums = [readable_sum(x, each, list(map(symbol, names)), tolerance) for each in y.T]
    thorough = fits_closely or len(names) <= FEW_VARIABLES
    limits = Limits(
        FUNCTIONS, MAX_SIZE, tolerance, math.inf if thorough else max(each.error for each in sums) / 2
    )
    found = search_table(x, y, np.ones(y.shape), names, limits, seed=0)
    verdicts, errors = list(found.verdicts), list(found.held_out_error)
    distinct = len(np.unique(x, axis=0))
    for k, (expression, error, linear, useful) in enumerate(sums):
        size, numbers = found[k].count_ops(), len(found[k].atoms(sympy.Float))
        as_close = errors[k] <= min(error + tolerance, max(error, linear))
        readable = size <= READABLE_SIZE and numbers <= READABLE_CONSTANTS
        is_better = (readable and as_close) or errors[k] < error / MUCH_CLOSER
        if found.trusted[k] or (is_better and distinct >= ROWS_AN_OPERATION * size):
            continue
        found[k], errors[k] = expression, error
        found.constants = [each for each in found.constants if each.output != k]
        verdicts[k] = USEFUL_SUM if useful else USELESS_SUM
    found.verdicts, found.held_out_error, found.relative_error = verdicts, errors, errors.copy()
    found.rmse = (spreads(y.T) * errors).tolist()
    found.warn_of_doubts()
    return found


def table_formula(model: Pipeline, cells: Array, y: Array | None, method: str, tolerance: float) -> Formulas:
    """The work of `FCKANEstimator.formula`. A formula cannot state an empty cell, so those are filled."""
    one_of("method", method, ("auto", "short", "edges"))
    columns = model.columns
    if y is not None:
        complete = ~np.isnan(variables(columns, cells)[1]).any(1)
        cells, y = (cells[complete], y[complete]) if complete.mean() > 0.5 else (cells, y)
    cells = _filled(columns, cells)
    check_tolerance(tolerance)
    modelled = model(cells)
    fits_closely = y is not None and bool(((modelled - y).std(0) < CLOSE_FIT * spreads(y.T)).all())
    y = modelled if y is None else y
    if method == "edges":
        found = _by_edges(model, cells, y, tolerance)
    else:
        found = _short(*variables(columns, cells), y, tolerance, fits_closely)
    found.columns, found.frame_names = columns, None
    return found

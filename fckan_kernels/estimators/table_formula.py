"""A fitted estimator as a formula of the user's own columns."""

import warnings
from collections.abc import Sequence

import numpy as np
import sympy
import torch

from ..nn import Network
from ..nn.spec import one_of
from ..symbolic import Formulas, FormulaWarning, discover, formula
from ..symbolic.extract import MAX_EDGES
from ..training import predict
from .scaling import Array, Scale

# A short formula this close, as a share of the spread, is preferred to a long one.
CLOSE_ENOUGH = 0.05
# With more columns than this, a search among network shapes takes minutes: only a sum of curves is tried.
SEARCHED_COLUMNS = 8


def _short(columns: Array, targets: Array, names: Sequence[str], tolerance: float) -> Formulas:
    widths = None if len(names) <= SEARCHED_COLUMNS else [len(names), 1]
    found, *others = (discover(columns, y, widths, names=names, tolerance=tolerance) for y in targets.T)
    for other in others:
        found += other
        found.rmse += other.rmse
        found.relative_error += other.relative_error
        found.unfitted += other.unfitted
    return found


def table_formula(
    model: Network,
    scales: Sequence[Scale],
    output_units: tuple[Array, Array],
    names: Sequence[str],
    X: Array,
    y: Array | None,
    method: str,
    tolerance: float,
) -> Formulas:
    """The work of `FCKANEstimator.formula`."""
    one_of("method", method, ("auto", "short", "edges"))
    x = np.stack([scale.exact(column) for scale, column in zip(scales, X.T, strict=True)], axis=1)
    usual = ((x >= [scale.low for scale in scales]) & (x <= [scale.high for scale in scales])).all(1)
    if not usual.any():
        raise ValueError("expected rows within the range of the training data, got an outlier in every row")
    x = x[usual]
    input_units = np.array([(scale.offset, scale.unit) for scale in scales]).T
    offset, unit = output_units
    targets = offset + unit * predict(model, torch.from_numpy(x)).numpy() if y is None else y[usual]

    def by_edges() -> Formulas:
        units = offset, np.where(unit > 0, unit, 1)
        wanted = (targets - offset) / units[1]
        found = formula(
            model, x, wanted, names=names, input_units=input_units, output_units=units, tolerance=tolerance
        )
        for k in np.flatnonzero(unit == 0):  # a constant target does not go through the network
            found[k], found.rmse[k], found.relative_error[k] = sympy.Float(offset[k]), 0.0, 0.0
        return found

    readable = sum(block.in_features * block.out_features for block in model.blocks()) <= MAX_EDGES
    with warnings.catch_warnings(action="ignore", category=FormulaWarning):
        if method == "edges":
            found = by_edges()
        else:
            found = _short(input_units[0] + input_units[1] * x, targets, names, tolerance)
        if method == "auto" and readable and not max(found.relative_error) <= CLOSE_ENOUGH:
            full = by_edges()
            found = full if 2 * max(full.relative_error) < max(found.relative_error) else found
    logarithms = {
        symbol: sympy.log(symbol + scale.log_shift if scale.log_shift else symbol)
        for symbol, scale in zip(found.symbols, scales, strict=True)
        if scale.log_shift is not None
    }
    found[:] = [expression.xreplace(logarithms) for expression in found]
    found.warn_of_misfits(tolerance)
    return found

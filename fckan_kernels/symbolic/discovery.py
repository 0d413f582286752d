"""From a table of data to a formula, in one call."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..functions.elementary import elementary
from ..limits import whole_number
from ..tables.columns import Column, as_frame, describe_columns, listed, read_columns, variables, warn
from ..tables.names import column_names
from .result import Formulas, check_tolerance, frame_names, spreads
from .search import Limits

MIN_ROWS, MAX_SIZE = 4, 30
# A column is set aside if it lacks more than this share of its cells, as its rows would go with them.
MAX_MISSING = 0.5
# The functions that the search builds from an exponential.
_FROM_EXP = ("gaussian", "sigmoid")


def _functions(names: Iterable[str] | None) -> frozenset[str]:
    from .search.templates import FUNCTIONS

    if names is None:
        return FUNCTIONS
    chosen = {"identity"}
    for name in [names] if isinstance(names, str) else names:
        function = elementary(name)
        if function.exponent is None:
            if function.name not in (*FUNCTIONS, *_FROM_EXP):
                raise ValueError(f"expected functions among {', '.join(sorted(FUNCTIONS))}, got {name!r}")
            chosen.add("exp" if function.name in _FROM_EXP else function.name)
    return frozenset(chosen)


def _numbers(table: Any, argument: str, rows: int) -> np.ndarray:
    """`[rows, columns]`, with NaN for what is missing."""
    frame = as_frame(table, argument)
    if len(frame) != rows:
        raise ValueError(
            f"expected {argument} to have {rows} rows, one for each row of x, got shape {list(frame.shape)}"
        )
    return read_columns([Column(name) for name in frame_names(frame) or [argument] * frame.shape[1]], frame)


def _weights(weights: Any, rows: int, outputs: int) -> np.ndarray:
    values = np.ones((rows, 1)) if weights is None else _numbers(weights, "weights", rows)
    if values.shape[1] not in (1, outputs) or not (values >= 0).all():
        raise ValueError("expected weights to be a number of at least 0 for each row, or for each cell of y")
    return np.broadcast_to(values, (rows, outputs))


def _complete_rows(x: np.ndarray, y: np.ndarray, names: list[str]) -> np.ndarray:
    """The rows that have every cell. A mostly empty column becomes a constant, which no formula uses."""
    if (sparse := np.isnan(x).mean(0) > MAX_MISSING).any():
        warn(f"set aside, since most of their cells are missing: {listed(np.array(names)[sparse].tolist())}")
        x[:, sparse] = 1
    gaps = np.isnan(np.column_stack([x, y]))
    if gaps.any():
        where = dict.fromkeys(np.array([*names, *["y"] * y.shape[1]])[gaps.any(0)].tolist())
        warn(
            f"left out {gaps.any(1).sum():,} of {len(x):,} rows, which have missing cells in {listed(where)}"
        )
    return ~gaps.any(1)


def discover(
    x: Any,
    y: Any,
    *,
    names: Sequence[str] | None = None,
    functions: Iterable[str] | None = None,
    weights: Any = None,
    max_size: int = MAX_SIZE,
    tolerance: float = 0.01,
    seed: int = 0,
) -> Formulas:
    """A short formula for each column of `y` in the columns of `x`, all in any units.

    The errors are measured on held-out rows, or by cross-validation if the rows are few. The result's
    `trusted` says whether each formula looks like the law; if one does not, a `FormulaWarning` says why.

    Args:
        x, y: `[rows, in]` and `[rows, out]`, as tensors, arrays or DataFrames. A vector is one column.
            Rows with missing cells are left out.
        names: Of the inputs. By default a DataFrame's own, or `x1, x2, ...`.
        functions: Those that a formula may use beside arithmetic and powers, such as `["sin", "exp"]`.
        weights: Of each row's squared error, such as `1 / sigma**2`.
        max_size: The most operations in a formula, as `sympy.count_ops` counts them.
        tolerance: The share of the spread that an approximation may lose to be shorter.
        seed: Of the choice of held-out rows. The global generator is left alone.

    Example:
        >>> import torch
        >>> x = 1 + 4 * torch.rand(500, 2)
        >>> found = discover(x, x[:, 0] * x[:, 1] ** 2 / 2, names=["m", "v"])
        >>> found, found.trusted
        ([m*v**2/2], [True])
    """
    check_tolerance(tolerance)
    limits = Limits(_functions(functions), whole_number("max_size", max_size, 1), tolerance)
    frame = as_frame(x, "x")
    columns = describe_columns(frame, names)
    names, table = variables(columns, read_columns(columns, frame))
    targets = _numbers(y, "y", len(table))
    shares = _weights(weights, *targets.shape)
    rows = np.flatnonzero(_complete_rows(table, targets, names) & (shares > 0).all(1))
    if len(rows) < MIN_ROWS:
        raise ValueError(f"expected at least {MIN_ROWS} complete rows with a weight above 0, got {len(rows)}")
    result = search_table(table[rows], targets[rows], shares[rows], names, limits, seed)
    result.columns, result.frame_names = columns, frame_names(frame)
    result.warn_of_doubts()
    return result


def search_table(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, names: list[str], limits: Limits, seed: int
) -> Formulas:
    """The work of `discover`, on `[rows, in]` and `[rows, out]` with no missing cell."""
    from threadpoolctl import threadpool_limits

    from .expressions.printing import symbol
    from .search.find import find

    weights = weights / weights.max(0)  # their sum could overflow
    symbols = list(map(symbol, column_names(names, len(names), distinct=True)))
    with threadpool_limits(1, "blas"):  # the matrices are small, and threads would change their rounding
        found = [find(x.T, each, weights[:, k], symbols, k, limits, seed) for k, each in enumerate(y.T)]
    result = Formulas(each.chosen.expression for each in found)
    result.symbols, result.unfitted = symbols, []
    result.relative_error = [each.chosen.held_out_error for each in found]
    result.held_out_error = result.relative_error.copy()
    result.rmse = (spreads(y.T, weights.T) * result.relative_error).tolist()
    result.trusted = [each.verdict.trusted for each in found]
    result.verdicts = [str(each.verdict) for each in found]
    result.candidates = [candidate for each in found for candidate in each.candidates]
    result.constants = [constant for each in found for constant in each.constants]
    return result

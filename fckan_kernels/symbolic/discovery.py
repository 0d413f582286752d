"""From a table of data to a formula, in one call."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..functions.elementary import elementary
from ..limits import whole_number
from ..nn.layout import Width
from ..tables.columns import Column, as_frame, describe_columns, listed, read_columns, variables, warn
from ..tables.names import column_names
from .from_network.trained_network import network_formulas
from .result import Candidate, Formulas, FormulaWarning, frame_names, spreads

if TYPE_CHECKING:
    from .search.find import Found

MIN_ROWS = 4
# A column is set aside if it lacks more than this share of its cells, as its rows would go with them.
MAX_MISSING = 0.5
# The search's names for functions that have others, and for those that it builds from others.
_SEARCHED_AS = {"arcsin": "asin", "arctan": "atan", "arctanh": "atanh", "gaussian": "exp", "sigmoid": "exp"}


def _functions(names: Iterable[str] | None) -> frozenset[str]:
    from .expressions.tree import FUNCTIONS, SUM

    if names is None:
        return frozenset(FUNCTIONS)
    chosen = {SUM}
    for name in [names] if isinstance(names, str) else names:
        function = elementary(name)
        if function.exponent is None:
            if (own := _SEARCHED_AS.get(function.name, function.name)) not in FUNCTIONS:
                raise ValueError(
                    f"expected functions among {', '.join(filter(None, FUNCTIONS))}, got {name!r}"
                )
            chosen.add(own)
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
    """Those that have every cell. A column that is mostly empty becomes a constant, which no formula uses."""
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


def _with_network(
    found: "Found", read: Formulas, x: np.ndarray, y: np.ndarray, weights: np.ndarray, limits: dict[str, Any]
) -> "Found":
    """`found`, or the network's formula if that is within the `limits` and much closer on held-out rows."""
    import sympy

    from .search.find import held_out_rows
    from .search.verdict import Verdict

    output, held = found.chosen.output, slice(-held_out_rows(len(y)), None)
    squares, spread = (read.evaluate(x)[:, output] - y) ** 2, spreads(y[None], weights)[0]
    errors = [
        math.sqrt(np.average(squares[rows], weights=weights[rows])) / spread for rows in (slice(None), held)
    ]
    expression = read[output]
    if found.verdict.trusted or not errors[1] < found.chosen.held_out_error / 2:
        return found
    used = {type(each).__name__.lower() for each in expression.atoms(sympy.Function)}
    if (size := int(expression.count_ops())) > limits["max_size"] or not used <= limits["functions"]:
        return found
    chosen = Candidate(expression, size, errors[0], errors[1], output)
    others = [each for each in found.candidates if each.size < size]
    return type(found)(
        chosen, [*others, chosen], [], Verdict(False, "it was read off a network, edge by edge")
    )


def discover(
    x: Any,
    y: Any,
    widths: Sequence[Width] | None = None,
    *,
    names: Sequence[str] | None = None,
    functions: Iterable[str] | None = None,
    weights: Any = None,
    max_size: int = 30,
    tolerance: float = 0.01,
    seed: int = 0,
) -> Formulas:
    """A short formula for each column of `y` in the columns of `x`, all in any units.

    A fifth of the rows is held out of the search, and the errors are measured there. The result's `trusted`
    says whether each formula looks like the law; if one does not, a `FormulaWarning` says why.

    Args:
        x, y: `[rows, in]` and `[rows, out]`, as tensors, arrays or DataFrames. A vector is one column.
            Rows with missing cells are left out.
        widths: Of a `KAN`, such as `[2, 5, 1]`, whose formula is tried too if the search finds no law.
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
    from threadpoolctl import threadpool_limits

    from .expressions.printing import symbol
    from .search.find import find, held_out_rows

    if not 0 < tolerance < math.inf:
        raise ValueError(f"expected a positive, finite tolerance, got {tolerance!r}")
    limits: dict[str, Any] = {
        "functions": _functions(functions),
        "max_size": whole_number("max_size", max_size, 1),
    }
    frame = as_frame(x, "x")
    columns = describe_columns(frame, names)
    names, table = variables(columns, read_columns(columns, frame))
    symbols = list(map(symbol, column_names(names, len(names), distinct=True)))
    targets = _numbers(y, "y", len(table))
    shares = _weights(weights, *targets.shape)
    rows = np.flatnonzero(_complete_rows(table, targets, names) & (shares > 0).all(1))
    if len(rows) < MIN_ROWS:
        raise ValueError(f"expected at least {MIN_ROWS} complete rows with a weight above 0, got {len(rows)}")
    rows = np.random.default_rng(seed).permutation(rows)
    table, targets, shares = table[rows], targets[rows], shares[rows]

    with threadpool_limits(1, "blas"):  # the matrices are small, and threads would change their rounding
        found = [
            find(table.T, each, shares[:, k], symbols, output=k, tolerance=tolerance, **limits)
            for k, each in enumerate(targets.T)
        ]
    if widths is not None and not all(each.verdict.trusted for each in found):
        seen = slice(-held_out_rows(len(rows)))
        read = network_formulas(table[seen], targets[seen], widths, names, tolerance, seed)
        found = [
            _with_network(each, read, table, targets[:, k], shares[:, k], limits)
            for k, each in enumerate(found)
        ]

    result = Formulas(each.chosen.expression for each in found)
    result.symbols, result.columns, result.frame_names = symbols, columns, frame_names(frame)
    result.unfitted = []
    result.relative_error = [each.chosen.held_out_error for each in found]
    result.held_out_error = result.relative_error.copy()
    result.rmse = (spreads(targets.T, shares.T) * result.relative_error).tolist()
    result.trusted = [each.verdict.trusted for each in found]
    result.verdicts = [str(each.verdict) for each in found]
    result.candidates = [candidate for each in found for candidate in each.candidates]
    result.constants = [constant for each in found for constant in each.constants]
    if not all(result.trusted):
        doubts = (
            f"{text}: {each.verdict}"
            for text, each in zip(result.text(), found, strict=True)
            if not each.verdict.trusted
        )
        warnings.warn(" ".join(doubts), FormulaWarning, stacklevel=2)
    return result

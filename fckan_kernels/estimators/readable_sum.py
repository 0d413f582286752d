"""A short sum of readable terms, such as `log(age)` and `cement/water`, for a table that follows no law."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from ..symbolic.expressions.program import Program, fewest_digits, finish, substitute
from ..symbolic.expressions.tree import Array
from ..symbolic.result import origin, shifts, spreads
from ..symbolic.search.screen import Bank, Screen
from .holdout import Codes, Mask

# The most terms beside the constant. A sum only gets more than `FEW_TERMS` if those do not bring its error
# down to `CLEARLY_CLOSER` times a linear model's.
FEW_TERMS, MAX_TERMS, CLEARLY_CLOSER = 8, 14, 0.8
# The most rows that the terms are chosen on.
ROWS = 5000
# The variables that matter most, up to this many, are tried times each other's curves and any variable.
MULTIPLIED = 8
# At each step, this many of the terms that fit best are compared by their leave-one-out error.
COMPARED = 6
# Each operation in a term counts as this share of the error, so that the plainer of two close terms wins.
OPERATION = 0.01
# With few rows a longer term often wins by chance, so an operation also counts as this many rows' share.
CHANCE_ROWS = 2
# The number of terms is chosen on this many folds, or on as few of them as hold this many rows.
FOLDS, JUDGED_ROWS = 5, 1000
# The search for that number ends once this many more terms have not lowered the error.
PATIENCE = 4
# A lead over a linear model may be chance if, as a share of the error, it is below this over the rows' root.
CHANCE_LEAD = 0.5
# A reciprocal needs the least value to be this share of the median, or its pole is too near the data.
POLE_MARGIN = 0.05


class ReadableSum(NamedTuple):
    """With its error and a linear model's, both on held-out rows and as a share of the spread."""

    expression: sympy.Expr
    error: float
    linear_error: float
    useful: bool
    """Whether it is closer than the linear model by more than chance."""


def _curves(symbol: sympy.Symbol, column: Array) -> list[sympy.Expr]:
    """The variable itself, and the plain functions of it that are smooth wherever it has values."""
    least, curves = column.min(), [symbol, symbol**2]
    if len(np.unique(column)) <= 2:
        return curves[:1]
    if least >= 0:
        curves += [sympy.sqrt(symbol), sympy.log(symbol if least else symbol + 1)]
    return curves + [1 / symbol] * bool(least > POLE_MARGIN * abs(np.median(column)))


def _fit(values: Array, y: Array) -> tuple[Array, float]:
    """The coefficients of `[terms, rows]`, and their leave-one-out error."""
    sizes = np.linalg.norm(values, axis=1) + 1e-300
    inverse = np.linalg.pinv(values.T / sizes, 1e-10) / sizes[:, None]
    slopes, leverage = inverse @ y, np.einsum("ij,ij->j", values, inverse)
    return slopes, math.sqrt(np.mean(((y - slopes @ values) / (1 - leverage).clip(1e-3)) ** 2))


def _sizes(terms: Sequence[sympy.Expr]) -> Array:
    return np.array([each.count_ops() for each in terms])


def _selections(sizes: Array, values: Array, y: Array) -> Iterator[list[int]]:
    """The best terms at each length. Term 0 is the constant, and `sizes` counts each term's operations."""
    centred = values - values.mean(1, keepdims=True)
    bank, ones = Bank(centred / (centred.std(1, keepdims=True) + 1e-300)), np.ones(len(y))
    handicaps = (1 + OPERATION + CHANCE_ROWS / len(y)) ** sizes

    def extended(chosen: list[int], *also: int) -> list[int]:
        gains = Screen(values[chosen], y)(bank, ones)[0]
        options = [
            [*chosen, k]
            for k in (*also, *np.argsort((1 - gains) * handicaps**2)[:COMPARED].tolist())
            if k not in chosen
        ]
        return min(options, key=lambda each: _fit(values[each], y)[1] * handicaps[each[-1]], default=chosen)

    def revised(chosen: list[int]) -> list[int]:
        for k in chosen[1:]:  # an earlier term may have stood in for two
            chosen = extended([j for j in chosen if j != k], k)
        return chosen

    def cost(chosen: list[int]) -> float:
        return _fit(values[chosen], y)[1] * float(handicaps[chosen].prod())

    chosen = [0]
    for _ in range(min(MAX_TERMS, len(y) // 5)):
        longer = revised(extended(chosen))
        # Revising the longer sum can leave one of its terms idle, and the rest better than `chosen`.
        yield min([chosen, *([j for j in longer if j != k] for k in longer[1:])], key=cost)
        chosen = longer
    yield chosen


def _far_rows(x: Array) -> Codes:
    """The rows with a variable's least or greatest value, if that lies far from most of its others."""
    low, high = np.quantile(x, (0.01, 0.99), axis=0)
    far = (high > low) & [x.min(0) < 2 * low - high, x.max(0) > 2 * high - low]
    return np.unique(np.array([x.argmin(0), x.argmax(0)])[far])


def _settings(x: Array) -> Codes:
    """A number for each row, counted in the order of the rows. Rows with equal inputs share theirs.

    If all the variables are indicators, each row has its own: there is nothing to predict between values.
    """
    if all(len(np.unique(column)) <= 2 for column in x.T):
        return np.arange(len(x))
    _, first, settings = np.unique(x, axis=0, return_index=True, return_inverse=True)
    return first.argsort().argsort()[settings.ravel()]


def _squares(table: Array, y: Array, folds: Sequence[Mask], sums: Sequence[list[int]]) -> Array:
    """The squared misses on each fold's rows, of its own one of the `sums` fitted to the other rows."""
    misses = [
        _fit(table[each][:, ~held], y[~held])[0] @ table[each][:, held] - y[held]
        for held, each in zip(folds, sums, strict=True)
    ]
    return np.square(np.concatenate(misses))


def _cross_validated(sizes: Array, table: Array, y: Array, folds: Sequence[Mask], linear: float) -> Array:
    """`[lengths, rows]` of `_squares`, for terms that were chosen without the fold."""
    squares = []
    for sums in zip(*(_selections(sizes, table[:, ~held], y[~held]) for held in folds), strict=False):
        squares.append(_squares(table, y, folds, sums))
        errors = np.sqrt(np.mean(squares, 1))
        long_enough = len(errors) > FEW_TERMS and errors.min() < CLEARLY_CLOSER * linear
        if long_enough or len(errors) - errors.argmin() > PATIENCE:
            break
    return np.array(squares)


def _by_setting(squares: Array, settings: Array) -> Array:
    """`[lengths, rows]` as `[lengths, settings]`, scaled so that each length keeps its mean."""
    _, places = np.unique(settings, return_inverse=True)
    return np.array([np.bincount(places, each) for each in squares]) * ((places.max() + 1) / len(places))


def _length(squares: Array, to_beat: float, tolerance: float) -> int:
    """The fewest terms whose error is within a standard error of the least, or within `tolerance` of it."""
    errors = np.sqrt(squares.mean(1))
    best = errors.argmin()
    close = errors**2 <= errors[best] ** 2 + (squares - squares[best]).std(1) / math.sqrt(squares.shape[1])
    if errors[best] < to_beat:  # a shorter sum must not give up the lead over a linear model
        close &= errors < to_beat
        tolerance = min(tolerance, (to_beat - errors[best]) / 4)
    return int((close | (errors <= errors[best] + tolerance)).argmax())


@np.errstate(all="ignore")
def readable_sum(x: Array, y: Array, symbols: Sequence[sympy.Symbol], tolerance: float) -> ReadableSum:
    """The shortest sum that is about as close as the best, and closer than a linear model if any is.

    Among hundreds of terms some fit the noise, even of a row that is left out of their coefficients. So each
    length is judged on rows that had no say in the choice of its terms. Rows with equal inputs are held out
    together, and count as one. `x` is `[rows, variables]`.
    """
    shuffled = np.random.default_rng(0).permutation(len(y))
    spread, origins = spreads(y[None])[0], dict(zip(symbols, map(origin, x.T), strict=True))
    columns = {symbol: column - origins[symbol] for symbol, column in zip(symbols, x.T, strict=True)}
    curves = {symbol: _curves(symbol, column) for symbol, column in columns.items() if np.ptp(column)}

    def values(terms: Sequence[sympy.Expr], rows: Array) -> Array:
        return Program(terms)({symbol: column[rows] for symbol, column in columns.items()})

    # Every fold is fitted to the far rows, so that no term is chosen that explodes on them.
    far = _far_rows(x)
    rows = np.append(shuffled[~np.isin(shuffled, far)][:ROWS], far)
    settings = _settings(x[rows])
    places = np.where(np.isin(settings, settings[np.isin(rows, far)]), -1, settings % FOLDS)
    folds = [places == k for k in range(min(FOLDS, math.ceil(FOLDS * JUDGED_ROWS / (settings.max() + 1))))]
    terms, targets = [sympy.S.One, *itertools.chain(*curves.values())], y[rows] / spread
    *_, ranked = itertools.islice(_selections(_sizes(terms), values(terms, rows), targets), FEW_TERMS + 1)
    needed = list(dict.fromkeys(symbol for k in ranked for symbol in terms[k].free_symbols))[:MULTIPLIED]
    for first, second in itertools.permutations(needed, 2):
        terms += [first * curve for curve in curves[second] if not curve.is_Pow or curve.exp == -1]
    terms = list(
        dict.fromkeys([*terms, *(first * second for first in needed for second in curves if first != second)])
    )
    table, sizes, lines = values(terms, rows), _sizes(terms), [0, *map(terms.index, curves)]
    linear = math.sqrt(_squares(table, targets, folds, [lines] * len(folds)).mean())
    squares = _cross_validated(sizes, table, targets, folds, linear)
    squares = _by_setting(squares, np.concatenate([settings[held] for held in folds]))
    to_beat = linear * (1 - CHANCE_LEAD / math.sqrt(squares.shape[1]))
    length = _length(squares, to_beat, tolerance)
    chosen = [terms[k] for k in next(itertools.islice(_selections(sizes, table, targets), length, None))]

    table, wanted = values(chosen, shuffled[: 4 * ROWS]), y[shuffled[: 4 * ROWS]]
    slopes = _fit(table, wanted)[0]

    def miss(trial: Array) -> float:
        return float(np.linalg.norm((trial @ table - wanted) / spread))

    allowed = 1.001 * miss(slopes) + 1e-9 * miss(0 * slopes)
    slopes = fewest_digits(slopes, lambda trial: miss(trial) <= allowed)
    total = sympy.Add(*(slope * term for slope, term in zip(slopes.tolist(), chosen, strict=True)))
    error = math.sqrt(squares[length].mean())
    return ReadableSum(substitute(total, shifts(origins), finish), error, linear, error < to_beat)

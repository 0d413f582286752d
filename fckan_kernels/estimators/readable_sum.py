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
# A reciprocal needs the least value to be this share of the median, or its pole is too near the data.
POLE_MARGIN = 0.05


class ReadableSum(NamedTuple):
    """With its error and a linear model's, both on held-out rows and as a share of the spread."""

    expression: sympy.Expr
    error: float
    linear_error: float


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


def _selections(terms: list[sympy.Expr], values: Array, y: Array) -> Iterator[list[int]]:
    """The best terms at each length. Term 0 is the constant, and all have it."""
    centred = values - values.mean(1, keepdims=True)
    bank, ones = Bank(centred / (centred.std(1, keepdims=True) + 1e-300)), np.ones(len(y))
    handicaps = (1 + OPERATION) ** np.array([each.count_ops() for each in terms])

    def extended(chosen: list[int], *also: int) -> list[int]:
        gains = Screen(values[chosen], y)(bank, ones)[0]
        options = [
            [*chosen, k]
            for k in (*also, *np.argsort((1 - gains) * handicaps**2)[:COMPARED].tolist())
            if k not in chosen
        ]
        return min(options, key=lambda each: _fit(values[each], y)[1] * handicaps[each[-1]], default=chosen)

    chosen = [0]
    for _ in range(min(MAX_TERMS, len(y) // 5)):
        yield chosen
        chosen = extended(chosen)
        for k in chosen[1:-1]:  # an earlier term may have stood in for two
            chosen = extended([j for j in chosen if j != k], k)
    yield chosen


@np.errstate(all="ignore")
def readable_sum(x: Array, y: Array, symbols: Sequence[sympy.Symbol], tolerance: float) -> ReadableSum:
    """The shortest sum that is within `tolerance` of the best, and closer than a linear model if any is.

    `x` is `[rows, variables]`.
    """
    shuffled = np.random.default_rng(0).permutation(len(y))
    held, seen = shuffled[: len(y) // 5][:ROWS], shuffled[len(y) // 5 :][:ROWS]
    spread, origins = spreads(y[None])[0], dict(zip(symbols, map(origin, x.T), strict=True))
    columns = {symbol: column - origins[symbol] for symbol, column in zip(symbols, x.T, strict=True)}
    curves = {symbol: _curves(symbol, column) for symbol, column in columns.items() if np.ptp(column)}

    def values(terms: Sequence[sympy.Expr], rows: Array) -> Array:
        return Program(terms)({symbol: column[rows] for symbol, column in columns.items()})

    def held_out_error(terms: list[sympy.Expr]) -> float:
        misses = _fit(values(terms, seen), y[seen])[0] @ values(terms, held) - y[held]
        return math.sqrt(np.mean((misses / spread) ** 2))

    terms = [sympy.S.One, *itertools.chain(*curves.values())]
    table = values(terms, seen)
    *_, ranked = itertools.islice(_selections(terms, table, y[seen]), FEW_TERMS + 1)
    needed = list(dict.fromkeys(symbol for k in ranked for symbol in terms[k].free_symbols))[:MULTIPLIED]
    for first, second in itertools.permutations(needed, 2):
        terms += [first * curve for curve in curves[second] if not curve.is_Pow or curve.exp == -1]
    terms = list(
        dict.fromkeys([*terms, *(first * second for first in needed for second in curves if first != second)])
    )
    table, lines = values(terms, seen), [sympy.S.One, *curves]
    linear, options = _fit(values(lines, seen), y[seen])[1] / spread, []
    for each in _selections(terms, table, y[seen]):
        options.append((_fit(table[each], y[seen])[1] / spread, each))
        if len(each) > FEW_TERMS and min(options)[0] < CLEARLY_CLOSER * linear:
            break
    least = min(options)[0]
    enough = min(least + tolerance, (3 * least + linear) / 4 if least < linear else math.inf)
    chosen = [terms[k] for k in next(each for error, each in options if error <= enough)]

    table, wanted = values(chosen, shuffled[: 4 * ROWS]), y[shuffled[: 4 * ROWS]]
    slopes = _fit(table, wanted)[0]
    allowed = 1.001 * np.linalg.norm(slopes @ table - wanted) + 1e-9 * np.linalg.norm(wanted)
    slopes = fewest_digits(slopes, lambda trial: bool(np.linalg.norm(trial @ table - wanted) <= allowed))
    total = sympy.Add(*(slope * term for slope, term in zip(slopes.tolist(), chosen, strict=True)))
    return ReadableSum(
        substitute(total, shifts(origins), finish), held_out_error(chosen), held_out_error(lines)
    )

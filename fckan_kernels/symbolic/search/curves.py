"""The curves of one monomial that a move can bring into a formula, each at many scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..expressions.tree import FUNCTIONS, SUM, Array, Factor, Term
from .prices import COMMON_FUNCTIONS, FUNCTION, RARE_FUNCTION, TERM, VARIABLE, exponent_price
from .sample import Sample
from .screen import Bank

# A wave is tried with up to this many radians over the middle 90 % of the rows, or half as many as rows.
MAX_RADIANS = 170


class Spread(NamedTuple):
    """Where a monomial's values lie."""

    least: float
    low: float
    high: float
    greatest: float
    usual: float
    rows: int

    @property
    def largest(self) -> float:
        return max(-self.least, self.greatest)


Starts = Callable[[Spread], tuple[Array, Array | float]]


def _rates(low: float, high: float, count: int, signs: tuple[int, ...] = (1,)) -> Starts:
    rates = np.outer(signs, np.geomspace(low, high, count)).ravel()
    return lambda m: (rates / m.usual, 0.0)


def _inside(end: float) -> Starts:
    return lambda m: (end * np.array([0.5, 0.8, 0.95, 0.995]) / m.largest, 0.0)


def _shifts(m: Spread) -> tuple[Array, Array]:
    """`1 + a·m`, and `a·m - 1` where it is the positive one, with their zeros near the data or far."""
    gaps = np.array([0.01, 0.05, 0.2, 0.6, 2.0])
    if m.least <= 0:
        below = m.least - (m.greatest - m.least) * gaps
    else:
        below = np.concatenate([m.least / (1 + gaps), -m.usual * np.geomspace(0.1, 10, 7)])
    zeros = np.concatenate([below, m.greatest + abs(m.greatest or m.usual) * gaps])
    sides = np.where(zeros < m.least, 1, -1)
    return sides / abs(zeros), -sides * np.sign(zeros)


def _crossings(m: Spread) -> tuple[Array, Array]:
    zeros = np.linspace(m.low, m.high, 11)
    return 1 / abs(zeros), -np.sign(zeros)


def _features(m: Spread) -> tuple[Array, Array]:
    rates, centres = np.meshgrid(np.array([2, 5, 12]) / (m.high - m.low), np.linspace(m.low, m.high, 9))
    return rates.ravel(), -(rates * centres).ravel()


def _waves(step: float, most: float) -> Starts:
    def starts(m: Spread) -> tuple[Array, float]:
        span = m.high - m.low
        # Far from 0, a small change of rate already shifts the phase, so slow waves are tried more finely.
        slow = np.arange(1, 25) * step / 2 / max(m.high, -m.low, span)
        fast = np.arange(slow[-1] * span + step, min(most, m.rows / 2), step) / span
        return np.concatenate([slow, fast]), 0.0

    return starts


class Curve(NamedTuple):
    """`function(a·m + b)`, which `outer` may build on, with `starts` for `(a, b)`.

    It may multiply a term, at a fitted power, and be added at each of the powers `added`.
    """

    function: str
    starts: Starts
    multiplies: bool = True
    added: tuple[float, ...] = ()
    plus: float = 0.0
    """A constant added to the function's value."""
    squared: bool = False
    """The function takes `-(a·m + b)²`, or as a plain sum `(a·m + b)²`."""
    powers: tuple[float, ...] = (1, -1, 2, -2)
    """Of the direction, that `m` may be."""

    def values(self, v: Array) -> Array:
        if self.squared:
            v = v * v if self.function == SUM else -v * v
        return FUNCTIONS[self.function][0](v) + np.float32(self.plus)

    def price(self, shifted: bool) -> float:
        function = FUNCTION if self.function in COMMON_FUNCTIONS else RARE_FUNCTION
        return function * (self.function != SUM) + TERM * (shifted + bool(self.plus)) + 2 * self.squared

    def build(self, a: float, b: float, exponents: Array, power: float) -> Factor:
        inner = Term.of(a, exponents)
        terms = [inner.constant(b, exact=self.function == SUM and not self.squared), inner] if b else [inner]
        if self.squared:
            terms = [inner.constant(1 if self.function == SUM else -1, Factor(SUM, terms, 2), exact=True)]
        if self.plus:
            if self.function != SUM:
                terms = [inner.constant(1, Factor(self.function, terms), exact=not b)]
            return Factor(SUM, [inner.constant(self.plus, exact=True), *terms], power)
        return Factor(self.function, terms, power)


_ONE = (1, -1)
CURVES = [
    Curve(SUM, _shifts, added=(-1, 0.5)),
    Curve(SUM, _crossings, powers=(1, 2)),
    Curve(SUM, _features, added=(-1,), plus=1, squared=True, powers=(1,)),
    Curve("exp", _rates(1, 1, 1), powers=(1, -1, 2, -2, 0.5)),
    Curve("exp", _rates(0.2, 6, 7, signs=(1, -1)), multiplies=False, added=(1,)),
    Curve("exp", _rates(0.05, 5, 9), plus=-1),
    Curve("exp", _rates(0.1, 5, 8, signs=(-1,)), plus=-1),
    Curve("exp", _rates(0.3, 8, 6), plus=1, powers=_ONE),
    Curve("exp", _features, added=(-1,), plus=1, powers=(1,)),
    Curve("exp", _features, multiplies=False, added=(1,), squared=True, powers=(1,)),
    Curve("log", _rates(1, 1, 1), multiplies=False, added=(1,), powers=(1,)),
    Curve("log", lambda m: (np.array([1.02, 1.1, 1.4, 2, 4, 10]) / m.least, 0.0), powers=_ONE),
    Curve("log", lambda m: (1 / np.geomspace(abs(m.low) + 1e-9, abs(m.high) + 1e-9, 21), 0.0), powers=(1,)),
    Curve("log", _shifts, added=(1,), powers=(1, -1, 2)),
    Curve("sin", _waves(1.0, MAX_RADIANS), multiplies=False, added=(1,), powers=_ONE),
    Curve("cos", _waves(1.0, MAX_RADIANS), multiplies=False, added=(1,), powers=_ONE),
    Curve("sin", _waves(0.3, 10), powers=_ONE),
    Curve("cos", _waves(0.3, 10), powers=_ONE),
    Curve("sin", _waves(1.5, 40), multiplies=False, added=(1,), powers=(2,)),
    Curve("cos", _waves(1.5, 40), multiplies=False, added=(1,), powers=(2,)),
    Curve("tan", _inside(math.pi / 2), added=(1,), powers=_ONE),
    Curve("tanh", _rates(0.2, 5, 7), added=(1,), powers=_ONE),
    Curve("tanh", _features, multiplies=False, added=(1,), powers=(1,)),
    Curve("sinh", _rates(0.3, 4, 5), added=(1,), powers=_ONE),
    Curve("cosh", _rates(0.2, 5, 7), added=(1,), powers=_ONE),
    Curve("asin", _inside(1), added=(1,), powers=_ONE),
    Curve("atan", _rates(0.3, 5, 5), added=(1,), powers=_ONE),
    Curve("atanh", _inside(1), added=(1,), powers=_ONE),
    Curve("abs", _crossings, multiplies=False, added=(1,), powers=(1,)),
    Curve("abs", _rates(1, 1, 1), multiplies=False, added=(1,), powers=(1,)),
]


class Family(NamedTuple):
    """One curve of one monomial at many `(a, b)`. An added one has a `power`."""

    curve: Curve
    exponents: Array
    a: Array
    b: Array
    power: float
    price: float

    def factor(self, k: int, power: float | None = None) -> Factor:
        return self.curve.build(self.a[k], self.b[k], self.exponents, self.power if power is None else power)


class Families:
    """The columns of many families in one `bank`. Family `k` has those from `starts[k]`."""

    def __init__(self, members: list[tuple[Family, Array]], rows: int) -> None:
        self.members = [family for family, _ in members]
        self.bank = Bank(
            np.concatenate([np.zeros((0, rows), np.float32), *(values for _, values in members)])
        )
        self.starts = np.cumsum([0, *(len(values) for _, values in members)])
        self.prices = np.array([family.price for family in self.members])


def along(direction: Array, sample: Sample, functions: frozenset[str]) -> tuple[Families, Families]:
    """The curves of powers of `direction`: the values of those to add, and the logarithms of the factors."""
    added: list[tuple[Family, Array]] = []
    factors: list[tuple[Family, Array]] = []
    for power in (1, -1, 2, -2, 0.5):
        exponents = power * direction + 0.0
        if (exponents[sample.has_zero] < 0).any() or (exponents[sample.signed] % 1).any():
            continue
        values = sample.monomials(exponents, exponents % 2 == 1)
        ordered, usual = np.sort(values), float(np.median(abs(values[values != 0])) if values.any() else 0)
        ends = ordered[[0, len(values) // 20, -1 - len(values) // 20, -1]] / usual
        if not (np.isfinite(ends).all() and ends[1] < ends[2]):
            continue
        spread, m = (
            Spread(ends[0], ends[1], ends[2], ends[3], 1.0, sample.rows),
            (values / usual).astype(np.float32),
        )
        price = sum(VARIABLE + exponent_price(e) for e in exponents.tolist() if e)
        for curve in CURVES:
            if power not in curve.powers or curve.function not in functions:
                continue
            a, b = np.broadcast_arrays(*curve.starts(spread))
            bases = curve.values(a.astype(np.float32)[:, None] * m + b.astype(np.float32)[:, None])
            total = price + curve.price(bool(b.any()))
            columns = [(added, each, bases if each == 1 else bases**each) for each in curve.added]
            if curve.multiplies:
                logs = (
                    a[:, None] * m
                    if curve.function == "exp" and not curve.plus
                    else np.log(abs(bases) + 1e-6)
                )
                columns.append((factors, 1.0, logs))
            for members, each, table in columns:
                if (usable := np.isfinite(table.sum(1))).any():
                    family = Family(
                        curve, exponents, a[usable] / usual, b[usable], each, total + exponent_price(each)
                    )
                    members.append((family, table[usable]))
    return Families(added, sample.rows), Families(factors, sample.rows)

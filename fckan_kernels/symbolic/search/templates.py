"""The curves of one monomial that a move can bring into a formula, each at many scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...functions.elementary import ELEMENTARY
from ..expressions.prices import COMMON_FUNCTIONS, FUNCTION, RARE_FUNCTION, TERM, VARIABLE, exponent_price
from ..expressions.sample import Sample
from ..expressions.tree import SUM, Array, Factor, Product
from .screen import Bank

# A wave is tried with up to this many radians over the middle 90 % of the rows, and with at most
# half as many radians as there are rows.
MAX_RADIANS = 170


class Spread(NamedTuple):
    """Where a monomial's values lie. The middle 90 % of them are between `low` and `high`."""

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
    """Lines `a·m ± 1` that are positive on the data, with their zeros at several distances from it."""
    gaps = np.array([0.01, 0.05, 0.2, 0.6, 2.0])
    if m.least <= 0:
        below = m.least - (m.greatest - m.least) * gaps
    else:
        below = np.concatenate([m.least / (1 + gaps), -m.usual * np.geomspace(0.1, 10, 7)])
    zeros = np.concatenate([below, m.greatest + abs(m.greatest or m.usual) * gaps])
    sides = np.where(zeros < m.least, 1, -1)
    return sides / abs(zeros), -sides * np.sign(zeros)


def _crossings(m: Spread) -> tuple[Array, Array]:
    """Lines that cross 0 inside the data."""
    zeros = np.linspace(m.low, m.high, 11)
    return 1 / abs(zeros), -np.sign(zeros)


def _features(m: Spread) -> tuple[Array, Array]:
    """Arguments for a bump or a step, at several places and widths."""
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


class Template(NamedTuple):
    """The curve `function(a·m + b)` of a monomial `m`, with `starts` for `(a, b)`.

    If it `multiplies`, it is tried as a factor of a term. It is tried as a new term at each power in `added`.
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
    """The powers of a direction that `m` may be."""

    def values(self, v: Array) -> Array:
        if self.squared:
            v = v * v if self.function == SUM else -v * v
        return ELEMENTARY[self.function].numpy(v) + np.float32(self.plus)

    def logarithms(self, v: Array, values: Array) -> Array:
        """Of the absolute `values` at `v`. They stay finite where an exponential overflows."""
        logs = np.log(abs(values) + 1e-6)
        return logs if self.function != "exp" else np.where(v > 30, v, logs) if self.plus else v

    def price(self, shifted: bool) -> float:
        function = FUNCTION if self.function in COMMON_FUNCTIONS else RARE_FUNCTION
        return function * (self.function != SUM) + TERM * (shifted + bool(self.plus)) + 2 * self.squared

    def build(self, a: float, b: float, exponents: Array, power: float) -> Factor:
        inner = Product.of(a, exponents)
        terms = [inner.constant(b, exact=self.function == SUM and not self.squared), inner] if b else [inner]
        if self.squared:
            terms = [inner.constant(1 if self.function == SUM else -1, Factor(SUM, terms, 2), exact=True)]
        if self.plus:
            if self.function != SUM:
                terms = [inner.constant(1, Factor(self.function, terms), exact=not b)]
            return Factor(SUM, [inner.constant(self.plus, exact=True), *terms], power)
        return Factor(self.function, terms, power)


_ONE = (1, -1)
TEMPLATES = [
    Template(SUM, _shifts, added=(-1, 0.5, -0.5), powers=(1, -1, 2, -2, 0.5, 3, 4)),
    Template(SUM, _crossings, powers=(1, 2)),
    Template(SUM, _features, added=(-1,), plus=1, squared=True, powers=(1,)),
    Template("exp", _rates(1, 1, 1), powers=(1, -1, 2, -2, 0.5)),
    Template("exp", _rates(0.2, 6, 7, signs=(1, -1)), multiplies=False, added=(1,)),
    Template("exp", _rates(0.01, 30, 14), plus=-1),
    Template("exp", _rates(0.02, 12, 12, signs=(-1,)), plus=-1),
    Template("exp", _rates(0.3, 8, 6), plus=1, powers=_ONE),
    Template("exp", _features, added=(-1,), plus=1, powers=(1,)),
    Template("exp", _features, multiplies=False, added=(1,), squared=True, powers=(1,)),
    Template("log", _rates(1, 1, 1), multiplies=False, added=(1,), powers=(1,)),
    Template("log", lambda m: (np.array([1.02, 1.1, 1.4, 2, 4, 10]) / m.least, 0.0), powers=_ONE),
    Template(
        "log", lambda m: (1 / np.geomspace(abs(m.low) + 1e-9, abs(m.high) + 1e-9, 21), 0.0), powers=(1,)
    ),
    Template("log", _shifts, added=(1,), powers=(1, -1, 2)),
    Template("sin", _waves(1.0, MAX_RADIANS), multiplies=False, added=(1,), powers=_ONE),
    Template("cos", _waves(1.0, MAX_RADIANS), multiplies=False, added=(1,), powers=_ONE),
    Template("sin", _waves(0.3, 10), powers=_ONE),
    Template("cos", _waves(0.3, 10), powers=_ONE),
    Template("sin", _waves(1.5, 40), multiplies=False, added=(1,), powers=(2,)),
    Template("cos", _waves(1.5, 40), multiplies=False, added=(1,), powers=(2,)),
    Template("tan", _inside(math.pi / 2), added=(1,), powers=_ONE),
    Template("tanh", _rates(0.2, 5, 7), added=(1,), powers=_ONE),
    Template("tanh", _features, multiplies=False, added=(1,), powers=(1,)),
    Template("sinh", _rates(0.3, 4, 5), added=(1,), powers=_ONE),
    Template("cosh", _rates(0.2, 5, 7), added=(1,), powers=_ONE),
    Template("arcsin", _inside(1), added=(1,), powers=_ONE),
    Template("arctan", _rates(0.3, 5, 5), added=(1,), powers=_ONE),
    Template("arcsinh", _rates(0.3, 100, 8), added=(1,), powers=(1,)),
    Template("arctanh", _inside(1), added=(1,), powers=_ONE),
    Template("abs", _crossings, multiplies=False, added=(1,), powers=(1,)),
    Template("abs", _rates(1, 1, 1), multiplies=False, added=(1,), powers=(1,)),
]
FUNCTIONS = frozenset(each.function for each in TEMPLATES)


class Family(NamedTuple):
    """One curve of one monomial at many `(a, b)`. An added one has a `power`."""

    template: Template
    exponents: Array
    a: Array
    b: Array
    power: float
    price: float

    def factor(self, k: int, power: float | None = None) -> Factor:
        return self.template.build(
            self.a[k], self.b[k], self.exponents, self.power if power is None else power
        )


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
    """The curves of powers of `direction`: those to add, and then those to multiply by, as logarithms."""
    added: list[tuple[Family, Array]] = []
    factors: list[tuple[Family, Array]] = []
    for power in (1, -1, 2, -2, 0.5, 3, 4):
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
        for template in TEMPLATES:
            if power not in template.powers or template.function not in functions:
                continue
            a, b = np.broadcast_arrays(*template.starts(spread))
            arguments = a.astype(np.float32)[:, None] * m + b.astype(np.float32)[:, None]
            bases = template.values(arguments)
            total = price + template.price(bool(b.any()))
            columns = [(added, each, bases if each == 1 else bases**each) for each in template.added]
            if template.multiplies:
                columns.append((factors, 1.0, template.logarithms(arguments, bases)))
            for members, each, table in columns:
                if (usable := np.isfinite(table.sum(1))).any():
                    family = Family(
                        template, exponents, a[usable] / usual, b[usable], each, total + exponent_price(each)
                    )
                    members.append((family, table[usable]))
    return Families(added, sample.rows), Families(factors, sample.rows)

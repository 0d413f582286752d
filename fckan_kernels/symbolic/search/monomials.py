"""The simplest few thousand products of powers of a sample's variables."""

import functools
import itertools

import numpy as np

from ..expressions.prices import VARIABLE, exponent_price
from ..expressions.sample import Sample
from ..expressions.tree import Array
from .screen import Bank

COUNT = 6000
# For this many directions the rows are kept sorted. Residuals that follow any curve are smooth in that order.
SORTED = 1500


@functools.cache
def _exponents(choices: tuple[tuple[float, ...], ...]) -> tuple[Array, Array]:
    """The cheapest rows of exponents, each from its variable's `choices`, and their prices."""
    table, costs = np.zeros((1, 0)), np.zeros(1)
    for allowed in choices:
        # Roots and high powers are rarer inside a sum or a function than their prices say.
        extra = np.array(
            [e and VARIABLE + exponent_price(e) * (1 if abs(e) <= 2 and e % 1 == 0 else 2) for e in allowed]
        )
        costs = (costs[:, None] + extra).ravel()
        kept = np.argsort(costs, kind="stable")[:COUNT]
        table, costs = (
            np.column_stack([table[kept // len(allowed)], np.take(allowed, kept % len(allowed))]),
            costs[kept],
        )
    return table, np.array([sum(VARIABLE + exponent_price(e) for e in row if e) for row in table.tolist()])


def _choices(signed: bool, has_zero: bool, binary: bool) -> tuple[float, ...]:
    sizes = (1.0,) if binary else (1.0, 2.0, 3.0, 4.0) if signed else (1.0, 2.0, 0.5, 3.0, 4.0)
    return 0.0, *(sign * size for size, sign in itertools.product(sizes, (1,) if has_zero else (1, -1)))


class Monomials:
    """`exponents` (`[count, variables]`), their `prices`, and a `bank` of their values brought to about 1.

    `directions` are the monomials that are no power of another. For each, `bends` has a parabola in its
    logarithm, and `orders` has the rows sorted by it.
    """

    def __init__(self, sample: Sample) -> None:
        binary = [len(np.unique(column)) <= 2 for column in sample.x]
        choices = tuple(map(_choices, sample.signed, sample.has_zero, binary))
        self.exponents, self.prices = _exponents(choices)
        values = sample.monomials(self.exponents, self.exponents % 2 == 1, centred=True)
        self.bank = Bank(values)
        self.units = np.exp(-self.exponents @ sample.centres)

        halves = (2 * self.exponents).astype(int)
        leading = np.take_along_axis(halves, (halves != 0).argmax(1)[:, None], 1)[:, 0]
        reciprocal = ~(self.exponents[:, sample.has_zero] != 0).any(1)
        chosen = np.flatnonzero((np.gcd.reduce(halves, 1) == 2) & ((leading > 0) | ~reciprocal))
        self.directions, self.direction_prices = self.exponents[chosen], self.prices[chosen]
        along = self.bank.values[chosen]
        logs = np.where((along > 0).all(1, keepdims=True), np.log(abs(along)), np.arcsinh(along))
        self.bends = Bank((logs - logs.mean(1, keepdims=True)) ** 2)
        self.orders = np.argsort(along[:SORTED], axis=1).astype(np.int16 if sample.rows < 2**15 else int)

    @staticmethod
    def direction_of(exponents: Array) -> Array:
        halves = (2 * exponents).astype(int)
        return halves / (np.gcd.reduce(halves) or 1) * np.sign(halves[(halves != 0).argmax()]) + 0.0

"""What a formula costs to state, as -2 log(probability), and the plain numbers that cost least."""

import itertools
import math
from fractions import Fraction

import numpy as np

from .sample import Sample
from .tree import SUM, Product

# The prices of one more term, of a use of a variable, of a function, and of a variable's absolute value.
TERM, VARIABLE, FUNCTION, RARE_FUNCTION, ABSOLUTE = 3.0, 5.0, 9.0, 13.0, 12.0
COMMON_FUNCTIONS = ("exp", "log", "sin", "cos")
# A fitted exponent is rarer in a law than a fitted coefficient, and rarer still outside a bare power law.
FREE_EXPONENT, OUTSIDE_POWER_LAW = 6.0, 3.0
# Extra prices for forms that mostly come up as imitations of other curves: a function of a function, and a
# high power of a sum with a fitted number in it, such as (1 + a·x)² for an exponential.
NESTED, IMITATION = 5.0, 3.0
# The price of each plain exponent, of either sign.
_SIZES = {1: 0, 2: 2, 0.5: 3, 3: 4, 4: 6, 1.5: 7, 5: 8, 0.25: 9, 1 / 3: 9, 2.5: 10, 6: 10, 2 / 3: 11}
_SIZES |= {0.75: 12, 0.2: 12, 4 / 3: 12, 3.5: 12, 7: 12, 8: 12, 12: 12, 9: 14, 10: 14}
EXPONENTS = {sign * size: float(price) for size, price in _SIZES.items() for sign in (1, -1)}


def _coefficients() -> dict[float, tuple[float, Fraction, float]]:
    table = {}
    for power, extra in ((0, 0), (1, 6), (-1, 7), (2, 12), (-2, 12), (-0.5, 16), (0.5, 18)):
        for p, q in itertools.product(range(1, 33), repeat=2):
            if math.gcd(p, q) > 1 or (p > 3 and q > 12):
                continue
            ratio = Fraction(p, q)
            price = 3 * math.log(p * q) + extra + (3 if ratio != 1 or power else 0)
            table[float(ratio) * math.pi**power] = price, ratio, power
    return table | {float(p): (3 + 3 * math.log(p), Fraction(p), 0) for p in range(33, 1001)}


# Each plain coefficient's price, and its form `ratio · π ** power`.
COEFFICIENTS = _coefficients()
COEFFICIENT_VALUES = np.array(sorted(COEFFICIENTS))
COEFFICIENT_PRICES = np.array([COEFFICIENTS[value][0] for value in COEFFICIENT_VALUES])


def plain_coefficient(value: float) -> float | None:
    """The key of `COEFFICIENTS` that is `abs(value)` but for rounding, if there is one."""
    k = int(COEFFICIENT_VALUES.searchsorted(abs(value) * (1 - 1e-12)))
    found = k < len(COEFFICIENT_VALUES) and COEFFICIENT_VALUES[k] <= abs(value) * (1 + 1e-12)
    return float(COEFFICIENT_VALUES[k]) if found else None


def number_price(error: float) -> float:
    """The price of a fitted number. The closer the fit, the more digits the number needs."""
    return 4 - math.log(min(error, 1))


def exponent_price(value: float) -> float:
    return EXPONENTS.get(value, 14.0)


def price(root: Product, sample: Sample) -> tuple[float, int]:
    """The price of all but the fitted numbers' digits, and how many of those there are."""
    total, numbers, mixed, free_powers = 0.0, 0, False, False
    for term in root.terms():
        if term.exact:
            plain = plain_coefficient(term.coefficient)
            total += 20.0 if plain is None else COEFFICIENTS[plain][0]
        numbers += not term.exact
        for k in term.exponents.nonzero()[0]:
            value, free = float(term.exponents[k]), bool(term.free[k])
            total += VARIABLE + (FREE_EXPONENT if free else exponent_price(value))
            total += ABSOLUTE if sample.signed[k] and (free or value % 2 != term.odd[k]) else 0
            numbers, free_powers = numbers + free, free_powers or free
        for factor in term.factors:
            total += TERM * (len(factor.terms) - 1)
            if factor.function != SUM:
                total += exponent_price(factor.power) + 3 * (factor.power < 0)
                total += FUNCTION if factor.function in COMMON_FUNCTIONS else RARE_FUNCTION
                total += NESTED * any(
                    each.function != SUM for inner in factor.terms for each in inner.factors
                )
            elif len(factor.terms) > 1 and abs(factor.power) > 1:
                total += IMITATION * (not all(inner.exact for inner in factor.terms))
            total += FREE_EXPONENT if factor.free else exponent_price(factor.power)
            numbers, mixed = numbers + factor.free, mixed or len(factor.terms) > 1 or factor.function != SUM
    return total + OUTSIDE_POWER_LAW * (mixed and free_powers), numbers


def size(term: Product) -> int:
    """About the operations that sympy would count."""
    powers = [abs(each) for each in term.exponents.tolist() if each] + [abs(f.power) for f in term.factors]
    parts = len(powers) + (abs(term.coefficient) != 1)
    inner = sum(
        (factor.function != SUM) + len(factor.terms) - 1 + sum(map(size, factor.terms))
        for factor in term.factors
    )
    return max(parts - 1, 0) + sum(power != 1 for power in powers) + inner

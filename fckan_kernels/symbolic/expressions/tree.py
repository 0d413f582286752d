"""The form in which formulas are searched, simplified and rounded: a tree of products and sums.

sympy takes longer to build an expression than we take to fit one. A tree is its root `Product`.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

Array = np.ndarray
# The function of a factor that is a plain sum, or a power of one.
SUM = "identity"


@dataclass(eq=False, slots=True)
class Factor:
    """`function(sum of terms) ** power`, for a name in `ELEMENTARY`. The power is fitted if it is `free`."""

    function: str
    terms: list["Product"]
    power: float = 1.0
    free: bool = False

    @property
    def is_sum(self) -> bool:
        return self.function == SUM and self.power == 1 and not self.free

    def copy(self) -> "Factor":
        return Factor(self.function, [term.copy() for term in self.terms], self.power, self.free)

    def base_key(self) -> tuple:
        """Equal for factors that are powers of the same base."""
        return self.function, tuple(sorted((term.coefficient, term.like_key()) for term in self.terms))


@dataclass(eq=False, slots=True)
class Product:
    """`coefficient · Π |x| ** exponents · Π factors`, times the sign of each variable that is `odd`.

    The `free` exponents are fitted, and so is the coefficient unless it is `exact`.
    """

    coefficient: float
    exponents: Array
    odd: Array
    free: Array
    factors: list[Factor] = field(default_factory=list)
    exact: bool = False

    @staticmethod
    def of(coefficient: float, exponents: Array, *factors: Factor, exact: bool = False) -> "Product":
        """A term whose exponents are fixed."""
        exponents = np.array(exponents, dtype=float)
        free = np.zeros(len(exponents), dtype=bool)
        return Product(float(coefficient), exponents, exponents % 2 == 1, free, list(factors), exact)

    def constant(self, value: float, *factors: Factor, exact: bool = False) -> "Product":
        """`value · Π factors`, in as many variables as this term."""
        return Product.of(value, np.zeros(len(self.exponents)), *factors, exact=exact)

    def copy(self) -> "Product":
        arrays = self.exponents.copy(), self.odd.copy(), self.free.copy()
        return Product(self.coefficient, *arrays, [factor.copy() for factor in self.factors], self.exact)

    def bare(self) -> "Product":
        """A copy without the factors."""
        return dataclasses.replace(self, factors=[]).copy()

    @property
    def has_variables(self) -> bool:
        return bool(np.count_nonzero(self.exponents))

    @property
    def is_constant(self) -> bool:
        return not self.factors and not self.has_variables

    def multiply(self, other: "Product", power: float = 1.0) -> None:
        """Multiply by `other ** power` in place, taking over its factors."""
        self.coefficient *= np.float64(other.coefficient) ** power
        self.exact &= other.exact
        self.exponents += power * other.exponents
        self.free |= other.free
        self.odd ^= other.odd & (power % 2 == 1)
        for factor in other.factors:
            factor.power *= power
        self.factors += other.factors

    def terms(self) -> Iterator["Product"]:
        """This term and all those inside it, each before its own."""
        yield self
        for factor in self.factors:
            for term in factor.terms:
                yield from term.terms()

    def free_powers(self) -> int:
        """How many exponents and powers are fitted, in the whole tree."""
        return sum(int(term.free.sum()) + sum(each.free for each in term.factors) for term in self.terms())

    def all_factors(self) -> list[Factor]:
        return [factor for term in self.terms() for factor in term.factors]

    def variables(self) -> Array:
        """Whether each variable appears anywhere."""
        return np.any([term.exponents != 0 for term in self.terms()], axis=0)

    def like_key(self) -> tuple:
        """Equal for terms that differ only in their coefficient."""
        factors = sorted((factor.base_key(), factor.power) for factor in self.factors)
        return (self.exponents + 0.0).tobytes(), self.odd.tobytes(), tuple(factors)

    def key(self) -> tuple:
        """Equal for trees that differ only in the sizes of their fitted numbers."""
        exponents = np.where(self.free, np.sign(self.exponents) * 99, self.exponents) + 0.0
        factors = (
            (each.function, 99 if each.free else each.power, tuple(sorted(t.key() for t in each.terms)))
            for each in self.factors
        )
        return exponents.tobytes(), self.coefficient < 0, tuple(sorted(factors))


def sum_of(terms: list[Product]) -> Product:
    return terms[0].constant(1, Factor(SUM, terms), exact=True)


def opened(root: Product) -> Product:
    """A copy of `root` as 1 times a sum, to which terms can be added."""
    root = root.copy()
    terms = [root]
    if len(root.factors) == 1 and root.factors[0].is_sum:
        terms = root.factors.pop().terms
        for term in terms:
            term.multiply(root)
            term.exact = False
    return sum_of(terms)

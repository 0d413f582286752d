"""The formulas of the search, as plain objects: sympy takes longer to build one than we to fit it."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = np.ndarray
SUM = ""
# A function's value, and its derivative over its value, given the argument and the value.
FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    SUM: (lambda v: v, lambda v, value: 1 / v),
    "exp": (np.exp, lambda v, value: 1.0),
    "log": (np.log, lambda v, value: 1 / (v * value)),
    "sin": (np.sin, lambda v, value: np.cos(v) / value),
    "cos": (np.cos, lambda v, value: -np.tan(v)),
    "tan": (np.tan, lambda v, value: 1 / value + value),
    "tanh": (np.tanh, lambda v, value: 1 / value - value),
    "sinh": (np.sinh, lambda v, value: 1 / np.tanh(v)),
    "cosh": (np.cosh, lambda v, value: np.tanh(v)),
    "asin": (np.arcsin, lambda v, value: 1 / (np.sqrt(1 - v * v) * value)),
    "atan": (np.arctan, lambda v, value: 1 / ((1 + v * v) * value)),
    "atanh": (np.arctanh, lambda v, value: 1 / ((1 - v * v) * value)),
    "abs": (np.abs, lambda v, value: 1 / v),
}


@dataclass(eq=False, slots=True)
class Factor:
    """`function(sum of terms) ** power`. The power is fitted if it is `free`."""

    function: str
    terms: list["Term"]
    power: float = 1.0
    free: bool = False

    @property
    def is_sum(self) -> bool:
        return self.function == SUM and self.power == 1 and not self.free

    def copy(self) -> "Factor":
        return Factor(self.function, [term.copy() for term in self.terms], self.power, self.free)


@dataclass(eq=False, slots=True)
class Term:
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
    def of(coefficient: float, exponents: Array, *factors: Factor, exact: bool = False) -> "Term":
        """A term whose exponents are fixed."""
        exponents = np.array(exponents, dtype=float)
        free = np.zeros(len(exponents), dtype=bool)
        return Term(float(coefficient), exponents, exponents % 2 == 1, free, list(factors), exact)

    def constant(self, value: float, *factors: Factor, exact: bool = False) -> "Term":
        """`value · Π factors`, in as many variables as this term."""
        return Term.of(value, np.zeros(len(self.exponents)), *factors, exact=exact)

    def copy(self) -> "Term":
        arrays = self.exponents.copy(), self.odd.copy(), self.free.copy()
        return Term(self.coefficient, *arrays, [factor.copy() for factor in self.factors], self.exact)

    def bare(self) -> "Term":
        """A copy without the factors."""
        return dataclasses.replace(self, factors=[]).copy()

    @property
    def has_variables(self) -> bool:
        return bool(np.count_nonzero(self.exponents))

    @property
    def is_constant(self) -> bool:
        return not self.factors and not self.has_variables

    def multiply(self, other: "Term", power: float = 1.0) -> None:
        """Multiply by `other ** power` in place, taking over its factors."""
        self.coefficient *= np.float64(other.coefficient) ** power
        self.exact &= other.exact
        self.exponents += power * other.exponents
        self.free |= other.free
        self.odd ^= other.odd & (power % 2 == 1)
        for factor in other.factors:
            factor.power *= power
        self.factors += other.factors

    def terms(self) -> Iterator["Term"]:
        """This term and all those inside it, each before its own."""
        yield self
        for factor in self.factors:
            for term in factor.terms:
                yield from term.terms()

    def all_factors(self) -> list[Factor]:
        return [factor for term in self.terms() for factor in term.factors]

    def variables(self) -> Array:
        """Whether each variable appears anywhere."""
        return np.any([term.exponents != 0 for term in self.terms()], axis=0)

    def key(self) -> tuple:
        """Equal for trees that differ only in the sizes of their fitted numbers."""
        exponents = np.where(self.free, np.sign(self.exponents) * 99, self.exponents) + 0.0
        factors = (
            (each.function, 99 if each.free else each.power, tuple(sorted(t.key() for t in each.terms)))
            for each in self.factors
        )
        return exponents.tobytes(), self.coefficient < 0, tuple(sorted(factors))


def opened(root: Term) -> Term:
    """A copy of `root` as 1 times a sum, to which terms can be added."""
    root = root.copy()
    terms = [root]
    if len(root.factors) == 1 and root.factors[0].is_sum:
        terms = root.factors.pop().terms
        for term in terms:
            term.multiply(root)
            term.exact = False
    return root.constant(1, Factor(SUM, terms), exact=True)

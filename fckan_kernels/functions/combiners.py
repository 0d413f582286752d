"""The ways to combine branches. A new combiner needs an entry here, and a formula in C++ and in Triton."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Polynomial = Callable[[Sequence[Any], Sequence[Any]], Any]


@dataclass(frozen=True)
class Combiner:
    """Exactly one of `polynomial`, `selects` and `concatenates` is set."""

    gain: Callable[[int], float]
    """Given the number of branches, the factor on their initial weights that keeps the output's size."""
    polynomial: Polynomial | None = None
    """The formula, `f(branches, coefficients)`. It only adds and multiplies, so it works on symbols too."""
    degree: int = 1
    """1 if the result is proportional to the branches, 2 if it has products of them, and 3 for `cubic`."""
    coefficients: int = 0
    """How many coefficients are trained for each output."""
    flat_at_zero: bool = False
    """Whether the result is almost flat at 0. The stage then needs a random bias to pass a signal on."""
    selects: str | None = None
    """`"min"` or `"max"`."""
    concatenates: bool = False
    mixes: bool = False
    """Whether a trained linear map follows the concatenation."""


def _sum(values: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, values)


def _product(values: Sequence[Any]) -> Any:
    return functools.reduce(operator.mul, values)


def _squares(values: Sequence[Any]) -> Any:
    return _sum([each * each for each in values])


def _quadratic(values: Sequence[Any]) -> Any:
    return _sum(values) + _product(values) + _squares(values)


def _learned(values: Sequence[Any], abc: Sequence[Any]) -> Any:
    return _sum(values) * abc[0] + _product(values) * abc[1] + _squares(values) * abc[2]


def _over_root(gain: float) -> Callable[[int], float]:
    return lambda branches: gain / math.sqrt(branches)


COMBINERS = {
    "sum": Combiner(_over_root(1), lambda o, _: _sum(o)),
    "mean": Combiner(math.sqrt, lambda o, _: _sum(o) * (1 / len(o))),
    "product": Combiner(lambda n: 0.5 ** (1 / n - 1), lambda o, _: _product(o), degree=2, flat_at_zero=True),
    "sum_product": Combiner(_over_root(1), lambda o, _: _sum(o) + _product(o), degree=2),
    "quadratic": Combiner(_over_root(0.93), lambda o, _: _quadratic(o), degree=2),
    "cubic": Combiner(_over_root(1.1), lambda o, _: _quadratic(o) * _sum(o), degree=3, flat_at_zero=True),
    "min": Combiner(lambda _: 1.0, selects="min"),
    "max": Combiner(lambda _: 1.0, selects="max"),
    "learned": Combiner(_over_root(0.93), _learned, degree=2, coefficients=3),
    "concat": Combiner(lambda _: 1.0, concatenates=True),
    "concat_linear": Combiner(lambda _: math.sqrt(3), concatenates=True, mixes=True),
}
ELEMENTWISE = tuple(name for name, combiner in COMBINERS.items() if not combiner.concatenates)


def combiner(name: str | None) -> Combiner:
    """The entry for `name`. A lone branch has the name `None`, and passes through as in `concat`."""
    return COMBINERS["concat" if name is None else name]

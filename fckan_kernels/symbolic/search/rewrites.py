"""Trees that are the same as another, or nearly, in a different form."""

import math
from collections.abc import Iterator

import numpy as np

from ..expressions.tree import SUM, Factor, Term
from .fitting import evaluate
from .sample import Sample

POWERS = (-0.5, 0.5, -1, 1, -2, 2, -1.5, math.inf)


def _by_size(factor: Factor, sample: Sample) -> list[Term]:
    return sorted(factor.terms, key=lambda term: np.median(abs(evaluate(term, sample))))


def other_powers(root: Term, sample: Sample) -> Iterator[Term]:
    """`(1 + a·m)^p` is much the same for one product `a·p`, up to its limit `exp(a·p·m)`."""
    for k, original in enumerate(root.all_factors()):
        for power in POWERS if original.function == SUM and len(original.terms) == 2 else ():
            varied = root.copy()
            factor = varied.all_factors()[k]
            host = next(term for term in varied.terms() if factor in term.factors)
            small, large = _by_size(factor, sample)
            if power == factor.power or large.factors or large.coefficient <= 0:
                continue
            small.multiply(large, -1)
            host.multiply(large, factor.power)
            small.coefficient *= factor.power / (1 if power == math.inf else power)
            if power == math.inf:
                factor.function, factor.terms, factor.power = "exp", [small], 1.0
            else:
                factor.terms, factor.power = [small.constant(1, exact=True), small], power
            host.exact = small.exact = factor.free = False
            if not ((host.exponents < 0) | (small.exponents < 0))[sample.has_zero].any():
                yield varied


def familiar(root: Term, sample: Sample) -> Term:
    """A copy as people write it, though a little longer: `v/√(1 - v²/c²)` for `1/√(1/v² - 1/c²)`."""
    root = root.copy()
    for host in list(root.terms()):
        for factor in (each for each in host.factors if each.function == SUM and not each.free):
            if (
                host.coefficient < 0
                and factor.power % 2 == 1
                and any(t.coefficient < 0 for t in factor.terms)
            ):
                for term in (host, *factor.terms):
                    term.coefficient *= -1
            reciprocals = all(
                term.has_variables and (term.exponents <= 0).all() and not (term.factors or term.free.any())
                for term in factor.terms
            )
            if reciprocals and factor.power % 1 and not sample.signed.any():
                largest = Term.of(1, _by_size(factor, sample)[-1].exponents, exact=True)
                host.multiply(largest, factor.power)
                for term in factor.terms:
                    term.multiply(largest, -1)
    return root

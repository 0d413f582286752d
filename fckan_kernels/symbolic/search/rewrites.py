"""Trees that are the same as another, or nearly, in a different form."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..expressions.fitting import evaluate
from ..expressions.sample import Sample
from ..expressions.tree import SUM, Factor, Product

POWERS = (-0.5, 0.5, -1, 1, -2, 2, -1.5, math.inf)


def _by_size(factor: Factor, sample: Sample) -> list[Product]:
    return sorted(factor.terms, key=lambda term: np.median(abs(evaluate(term, sample))))


def other_powers(root: Product, sample: Sample) -> Iterator[Product]:
    """Copies with another `p` in a factor `(1 + a·m)^p`, or with its limit `exp(a·p·m)`.

    Such factors are nearly equal while `a·p` is, so fitting does not lead from one to another.
    """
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


def completed_squares(root: Product) -> Product | None:
    """A copy with each `a·x² + b·x·m` of a sum as `a·(x + d·m)² - a·d²·m²`, or `None` if there is none.

    `m` is 1, or another variable whose square is in the sum too.
    """
    root, changed = root.copy(), False
    units = np.eye(len(root.exponents))
    for factor in root.all_factors():
        bare = {
            tuple(term.exponents): term for term in factor.terms if not term.factors and not term.free.any()
        }
        for row, other in itertools.combinations([*units, 0 * units[0]], 2):
            mixed, square, rest = (bare.get(tuple(each)) for each in (row + other, 2 * row, 2 * other))
            if mixed and square and square.coefficient and (rest or not other.any()):
                shift, changed = mixed.coefficient / (2 * square.coefficient), True
                inner = Factor(SUM, [Product.of(1, row, exact=True), Product.of(shift, other)], 2)
                del bare[tuple(2 * row)]
                factor.terms = [term for term in factor.terms if term not in (mixed, square, rest)]
                left = (rest.coefficient if rest else 0) - square.coefficient * shift**2
                bare[tuple(2 * other)] = Product.of(left, 2 * other)
                factor.terms += [root.constant(square.coefficient, inner), bare[tuple(2 * other)]]
    return root if changed else None


def with_faint_factors(root: Product, sample: Sample) -> Product | None:
    """An exact tree times the powers of unused variables that its tiny errors still follow, or `None`.

    A column that varies only in its tenth digit changes no cost, but float64 data shows its power.
    """
    unused = np.flatnonzero(~root.variables() & sample.positive)
    misses = np.log(sample.y / evaluate(root, sample))
    if not (len(unused) and np.isfinite(misses).all()):
        return None
    logs = np.log(sample.x[unused] / sample.x[unused, :1])
    logs, misses = logs - logs.mean(1, keepdims=True), misses - misses.mean()
    powers = (2 * np.linalg.lstsq(logs.T, misses, rcond=1e-15)[0]).round() / 2
    if not np.linalg.norm(misses - powers @ logs) < np.linalg.norm(misses) / 10:
        return None
    root = root.copy()
    root.exponents[unused], root.odd[unused], root.exact = powers, powers % 2 == 1, False
    root.coefficient *= np.exp(-powers @ sample.centres[unused])
    return root


def familiar(root: Product, sample: Sample) -> Product:
    """A copy as people write it, though a little longer: `v/√(1 - v²/c²)` for `1/√(1/v² - 1/c²)`."""
    root = root.copy()
    for host in list(root.terms()):
        for factor in (each for each in host.factors if each.function == "log" and each.power == 1):
            inner = factor.terms[0]
            if host.coefficient < 0 and len(factor.terms) == 1 and (inner.exponents < 0).any():
                factor.terms, host.coefficient = [inner.constant(1, exact=True)], -host.coefficient
                factor.terms[0].multiply(inner, -1)
        for factor in (each for each in host.factors if each.function == SUM and not each.free):
            if (
                host.coefficient < 0
                and factor.power % 2 == 1
                and any(t.coefficient < 0 for t in factor.terms)
            ):
                for term in (host, *factor.terms):
                    term.coefficient *= -1
            if factor.is_sum and not any(term.free.any() for term in (host, *factor.terms)):
                # x²·(x + 1/x) becomes x·(x² + 1), which is defined at 0 too.
                lowest = np.min([term.exponents for term in factor.terms], axis=0)
                cleared = (lowest < 0) & (lowest % 1 == 0) & (host.exponents + lowest >= 0)
                divisor = Product.of(1, lowest * cleared, exact=True)
                host.multiply(divisor)
                for term in factor.terms:
                    term.multiply(divisor, -1)
            sizes = [abs(term.coefficient) for term in factor.terms]
            usual = max(sizes, key=sizes.count)
            if (
                sizes.count(usual) > sizes.count(1)
                and not host.exact
                and all(term.exact for term in factor.terms)
            ):
                host.coefficient *= usual**factor.power
                for term in factor.terms:
                    term.coefficient /= usual
            reciprocals = all(
                term.has_variables and (term.exponents <= 0).all() and not (term.factors or term.free.any())
                for term in factor.terms
            )
            if reciprocals and factor.power % 1 and not sample.signed.any():
                largest = Product.of(1, _by_size(factor, sample)[-1].exponents, exact=True)
                host.multiply(largest, factor.power)
                for term in factor.terms:
                    term.multiply(largest, -1)
    return root

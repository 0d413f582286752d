"""Rewriting a tree so that it has the same values and no redundant number."""

import itertools
import math

import numpy as np

from ...functions.elementary import ELEMENTARY
from .fitting import evaluate
from .prices import VARIABLE, exponent_price, plain_coefficient
from .sample import Sample
from .tree import SUM, Factor, Product, opened, sum_of


def _merged(terms: list[Product]) -> list[Product]:
    """The sum with its inner sums flattened, and like terms as one."""
    flat: list[Product] = []
    for term in terms:
        if len(term.factors) == 1 and term.factors[0].is_sum and not term.has_variables:
            inner = term.factors.pop().terms
            for each in inner:
                each.multiply(term)
            flat += inner
        else:
            flat.append(term)
    kept: dict[object, Product] = {}
    for term in flat:
        alike = term if term.free.any() else term.like_key()
        if (first := kept.setdefault(alike, term)) is not term:
            first.coefficient, first.exact = first.coefficient + term.coefficient, False
    terms = list(kept.values())
    if constant := next((term for term in terms if term.is_constant), None):
        for term in filter(_is_logarithm, terms):  # a scale inside it only adds to the constant
            inner = term.factors[0].terms
            if not any(each.exact for each in inner):
                unit = min(inner, key=lambda each: not each.is_constant)
                scale, unit.exact, constant.exact = abs(unit.coefficient) or 1.0, True, False
                constant.coefficient += term.coefficient * math.log(scale)
                for each in inner:
                    each.coefficient /= scale
    return terms


def _is_logarithm(term: Product) -> bool:
    """Whether it is a number times a logarithm."""
    kinds = [(each.function, each.power, each.free) for each in term.factors]
    return kinds == [("log", 1, False)] and not term.has_variables


def _take_fitted_power_out(host: Product, logarithm: Factor, sample: Sample) -> None:
    """`log(u·v^p)` becomes `|p|·log(u^(1/|p|)·v^±1)`, if `v` is a factor whose power `p` is fitted."""
    (argument,) = logarithm.terms
    fitted = next((each for each in argument.factors if each.free and each.power), None)
    if fitted is None or not _has_positive_parts(argument, sample):
        return
    size = abs(fitted.power)
    host.coefficient, host.exact = host.coefficient * size**logarithm.power, False

    # All the other numbers of the argument now depend on `p`, so they become fitted numbers.
    argument.coefficient, argument.exact = np.float64(argument.coefficient) ** (1 / size), False
    argument.exponents, argument.free = argument.exponents / size, argument.exponents != 0
    for each in argument.factors:
        each.power, each.free = each.power / size, each is not fitted


def _take_exponent_out(host: Product, logarithm: Factor, sample: Sample) -> None:
    """`log(a·x^p)` becomes `p·log(b·x)`, if the variable `x` is never negative."""
    (argument,) = logarithm.terms
    used = np.flatnonzero(argument.exponents)
    if argument.factors or len(used) != 1 or sample.signed[used[0]]:
        return
    exponent, is_fitted = argument.exponents[used[0]], bool(argument.free.any())
    if exponent != 1 or is_fitted:
        host.coefficient *= exponent**logarithm.power
        host.exact = host.exact and not is_fitted
        scale = np.float64(argument.coefficient) ** (1 / exponent)
        logarithm.terms = [Product.of(scale, argument.exponents != 0, exact=argument.exact)]


def _share_variables(host: Product, factor: Factor, sample: Sample) -> None:
    """Move each variable's power into or out of a sum, to wherever it is cheapest."""
    terms, power = [host, *factor.terms], factor.power
    table, free = np.array([term.exponents for term in terms]), np.array([term.free for term in terms])
    for k in np.flatnonzero(table[1:].any(0) & ~(sample.signed & (power % 1 != 0))):
        # A shift of 1 takes the variable out of each term once, and puts it in front `power` times.
        rates = np.array([power] + [-1.0] * len(factor.terms))
        column, fixed = table[:, k], ~free[:, k]
        shifts = [0.0, *{float(each) for each in (-column / rates)[fixed] if each}]
        if not sample.positive[k]:
            shifts = [each for each in shifts if each % 1 == 0 and (column + each * rates >= 0).all()] or [
                0.0
            ]

        options = [(column + shift * rates).round(12) for shift in shifts]
        costs = [
            sum(VARIABLE + exponent_price(e) + 0.1 * (e < 0) for e in option[fixed].tolist() if e)
            for option in options
        ]
        best = int(np.argmin(costs))
        for term, value, change in zip(terms, options[best], shifts[best] * rates, strict=True):
            if change:
                term.exponents[k] = (
                    round(3 * value) / 3 if abs(3 * value - round(3 * value)) < 1e-9 else value
                )
                term.odd[k] ^= change % 2 == 1


def _share_coefficient(host: Product, factor: Factor) -> None:
    """Give one term of a sum the coefficient ±1."""
    first = min(
        factor.terms,
        key=lambda term: (
            not (term.exact and abs(term.coefficient) == 1),
            bool(term.free.any()),
            not term.is_constant,
            term.coefficient < 0,
        ),
    )
    scale = abs(first.coefficient)
    whole = factor.function == SUM and factor.power % 1 == 0 and not factor.free
    if whole and all(term.coefficient < 0 for term in factor.terms):
        scale = -scale
    if scale:
        exact = first.exact
        for term in factor.terms:
            term.coefficient, term.exact = term.coefficient / scale, term.exact and exact
        host.coefficient, host.exact = (
            host.coefficient * np.float64(scale) ** factor.power,
            host.exact and exact,
        )
        first.exact = True


def _reduce_phase(host: Product, factor: Factor) -> None:
    """Shift a wave's phase by quarter turns: to a whole number if it can be one, and else nearest to 0."""
    phase = next((term for term in factor.terms if term.is_constant), None)
    if phase is not None and factor.power % 1 == 0 and not factor.free and math.isfinite(phase.coefficient):
        quarters = round(phase.coefficient / (math.pi / 2))
        for each in sorted(range(quarters - 3, quarters + 4), key=lambda k: -abs(k - quarters)):
            rest = phase.coefficient - each * math.pi / 2
            quarters = each if abs(rest - round(rest)) < 1e-7 else quarters
        turns = (quarters + (factor.function == "cos")) % 4
        phase.coefficient -= quarters * math.pi / 2
        factor.function = "cos" if turns % 2 else "sin"
        host.coefficient *= -1 if turns >= 2 and factor.power % 2 else 1
        if abs(phase.coefficient) < 1e-12:
            factor.terms.remove(phase)


def _has_positive_parts(term: Product, sample: Sample) -> bool:
    """Whether any power of it is the product of its parts' powers."""
    bases = (evaluate(term.constant(1, Factor(each.function, each.terms)), sample) for each in term.factors)
    return not term.exponents[sample.signed].any() and all((base > 0).all() for base in bases)


def _place(host: Product, factor: Factor, sample: Sample) -> None:
    """Multiply `host` by `factor`, whose terms are simplified."""
    factor.terms = _merged(factor.terms)
    first = factor.terms[0]
    if len(factor.terms) == 1 and first.is_constant:
        host.coefficient *= ELEMENTARY[factor.function].numpy(np.float64(first.coefficient)) ** factor.power
        host.exact = False
        return
    if factor.function == "abs" and not factor.free and factor.power % 2 == 0:
        factor.function = SUM
    is_whole_power = factor.power % 1 == 0 and not factor.free
    if factor.function == SUM:
        if len(factor.terms) == 1 and (is_whole_power or _has_positive_parts(first, sample)):
            for each in first.factors:
                each.free |= factor.free
            first.free |= factor.free & (first.exponents != 0)
            host.multiply(first, factor.power)
            return
        if not factor.free:
            _share_variables(host, factor, sample)
        _share_coefficient(host, factor)
    elif factor.function == "abs":
        _share_coefficient(host, factor)
    elif factor.function == "exp":
        for term in factor.terms:
            term.coefficient *= factor.power
            term.exact &= not factor.free
        factor.power, factor.free = 1.0, False
        for term in [term for term in factor.terms if term.is_constant and abs(term.coefficient) < 100]:
            factor.terms.remove(term)
            host.coefficient, host.exact = host.coefficient * math.exp(term.coefficient), False
        for term in list(filter(_is_logarithm, factor.terms)):  # exp(p·log u) is u^p
            factor.terms.remove(term)
            _place(host, Factor(SUM, term.factors[0].terms, term.coefficient, not term.exact), sample)
        if not factor.terms:
            return
        if twin := next((each for each in host.factors if each.function == "exp"), None):
            twin.terms = _merged(twin.terms + factor.terms)
            return
    elif factor.function in ("sin", "cos"):
        _reduce_phase(host, factor)
    elif factor.function == "log" and len(factor.terms) == 1 and is_whole_power:
        _take_fitted_power_out(host, factor, sample)
        _take_exponent_out(host, factor, sample)
    alike = (each for each in host.factors if each.function == factor.function)
    if twin := next((each for each in alike if each.base_key() == factor.base_key()), None):
        twin.power, twin.free = twin.power + factor.power, twin.free or factor.free
        if not twin.power:
            host.factors.remove(twin)
    else:
        host.factors.append(factor)


def _simplify(term: Product, sample: Sample) -> None:
    factors, term.factors = term.factors, []
    for factor in factors:
        for inner in factor.terms:
            _simplify(inner, sample)
        _place(term, factor, sample)


def simplify(root: Product, sample: Sample) -> Product:
    """`root`, changed in place."""
    for _ in range(2):  # a factor that has moved out of a sum may then merge with its new neighbours
        _simplify(root, sample)
    for term in root.terms():
        term.exact = term.exact and plain_coefficient(term.coefficient) is not None
    return root


def _expanded(term: Product) -> list[Product]:
    sums = [
        each for each in term.factors if each.function == SUM and each.power in (1, 2, 3) and not each.free
    ]
    parts = [[part for inner in each.terms for part in _expanded(inner)] for each in sums]
    repeated = (terms for each, terms in zip(sums, parts, strict=True) for _ in range(int(each.power)))
    products = []
    for choice in itertools.product(*repeated):
        products.append(term.bare())
        products[-1].factors = [each.copy() for each in term.factors if each not in sums]
        for part in choice:
            products[-1].multiply(part.copy())
    return products


def multiplied_out(root: Product, sample: Sample) -> Product:
    """A simplified copy, with its outer products, squares and cubes of sums expanded."""
    return opened(simplify(sum_of(_expanded(root)), sample))

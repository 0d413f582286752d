"""Rewritings that keep a tree's values and leave it no number to spare."""

import math

import numpy as np

from ..expressions.tree import FUNCTIONS, SUM, Factor, Term
from .fitting import evaluate
from .prices import VARIABLE, exponent_price, plain_coefficient
from .sample import Sample


def _merged(terms: list[Term]) -> list[Term]:
    """The sum with its inner sums flattened, and like terms as one."""
    flat: list[Term] = []
    for term in terms:
        if len(term.factors) == 1 and term.factors[0].is_sum and not term.has_variables:
            inner = term.factors.pop().terms
            for each in inner:
                each.multiply(term)
            flat += inner
        else:
            flat.append(term)
    kept: dict[object, Term] = {}
    for term in flat:
        alike = term if term.factors or term.free.any() else (term.exponents + 0.0).tobytes()
        if (first := kept.setdefault(alike, term)) is not term:
            first.coefficient, first.exact = first.coefficient + term.coefficient, False
    return list(kept.values())


def _share_variables(host: Term, factor: Factor, sample: Sample) -> None:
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


def _share_coefficient(host: Term, factor: Factor) -> None:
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


def _reduce_phase(host: Term, factor: Factor) -> None:
    phase = next((term for term in factor.terms if term.is_constant), None)
    if phase is not None and factor.power % 1 == 0 and not factor.free and math.isfinite(phase.coefficient):
        quarters = round(phase.coefficient / (math.pi / 2))
        turns = (quarters + (factor.function == "cos")) % 4
        phase.coefficient -= quarters * math.pi / 2
        factor.function = "cos" if turns % 2 else "sin"
        host.coefficient *= -1 if turns >= 2 and factor.power % 2 else 1
        if abs(phase.coefficient) < 1e-12:
            factor.terms.remove(phase)


def _has_positive_parts(term: Term, sample: Sample) -> bool:
    """Whether any power of it is the product of its parts' powers."""
    bases = (evaluate(term.constant(1, Factor(each.function, each.terms)), sample) for each in term.factors)
    return not term.exponents[sample.signed].any() and all((base > 0).all() for base in bases)


def _place(host: Term, factor: Factor, sample: Sample) -> None:
    """Multiply `host` by `factor`, whose terms are simplified."""
    factor.terms = _merged(factor.terms)
    first = factor.terms[0]
    if len(factor.terms) == 1 and first.is_constant:
        host.coefficient *= FUNCTIONS[factor.function][0](np.float64(first.coefficient)) ** factor.power
        host.exact = False
        return
    if factor.function == "abs" and not factor.free and factor.power % 2 == 0:
        factor.function = SUM
    if factor.function == SUM:
        whole = factor.power % 1 == 0 and not factor.free
        if len(factor.terms) == 1 and (whole or _has_positive_parts(first, sample)):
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
        if twin := next((each for each in host.factors if each.function == "exp"), None):
            twin.terms = _merged(twin.terms + factor.terms)
            return
    elif factor.function in ("sin", "cos"):
        _reduce_phase(host, factor)
    host.factors.append(factor)


def _simplify(term: Term, sample: Sample) -> None:
    factors, term.factors = term.factors, []
    for factor in factors:
        for inner in factor.terms:
            _simplify(inner, sample)
        _place(term, factor, sample)


def simplify(root: Term, sample: Sample) -> Term:
    """`root`, changed in place."""
    for _ in range(2):  # a factor that has moved out of a sum may then merge with its new neighbours
        _simplify(root, sample)
    for term in root.terms():
        term.exact = term.exact and plain_coefficient(term.coefficient) is not None
    return root

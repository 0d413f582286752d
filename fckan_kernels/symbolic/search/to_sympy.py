"""A tree as a sympy expression."""

from collections.abc import Sequence

import sympy

from ..expressions.tree import SUM, Array, Term
from .prices import COEFFICIENTS, plain_coefficient


def _exponent(value: float, free: bool) -> sympy.Expr:
    return sympy.Float(value) if free else sympy.Rational(value).limit_denominator(48)


def _coefficient(term: Term) -> sympy.Expr:
    if not term.exact or (plain := plain_coefficient(term.coefficient)) is None:
        return sympy.Float(term.coefficient)
    _, ratio, power = COEFFICIENTS[plain]
    return sympy.Rational(ratio) * sympy.pi ** sympy.Rational(power) * (1 if term.coefficient > 0 else -1)


def to_sympy(term: Term, variables: Sequence[sympy.Expr], signed: Array) -> sympy.Expr:
    parts, under_root = [_coefficient(term)], sympy.S.One
    for variable, value, free, odd, has_sign in zip(
        variables, term.exponents, term.free, term.odd, signed, strict=True
    ):
        exponent = _exponent(value, free)
        if has_sign and (free or value % 2 != odd):
            parts += [variable if odd else 1, sympy.Abs(variable, evaluate=False) ** (exponent - int(odd))]
        elif abs(value) == 0.5 and not free:
            under_root *= variable ** (2 * exponent)
        elif value:
            parts.append(variable**exponent)
    for factor in term.factors:
        inner = sympy.Add(*(to_sympy(each, variables, signed) for each in factor.terms))
        if factor.function == "abs":
            inner = sympy.Abs(inner, evaluate=False)
        elif factor.function != SUM:
            inner = getattr(sympy, factor.function)(inner)
        parts.append(inner ** _exponent(factor.power, factor.free))
    inverted = under_root.as_numer_denom()[0] == 1
    return sympy.Mul(*parts, 1 / sympy.sqrt(1 / under_root) if inverted else sympy.sqrt(under_root))

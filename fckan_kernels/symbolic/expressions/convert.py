"""From a tree to a sympy expression, and back."""

from collections.abc import Sequence

import numpy as np
import sympy

from ...functions.elementary import ELEMENTARY
from .prices import COEFFICIENTS, plain_coefficient
from .program import apply, function_of
from .tree import SUM, Array, Factor, Product, sum_of


def _exponent(value: float, free: bool) -> sympy.Expr:
    return sympy.Float(value) if free else sympy.Rational(value).limit_denominator(48)


def _coefficient(term: Product) -> sympy.Expr:
    if not term.exact or (plain := plain_coefficient(term.coefficient)) is None:
        return sympy.Float(term.coefficient)
    _, ratio, power = COEFFICIENTS[plain]
    if not power and ratio.denominator in (5, 10) and ratio.numerator > 4:  # 1.7 is plainer than 17/10
        return sympy.Float(term.coefficient)
    return sympy.Rational(ratio) * sympy.pi ** sympy.Rational(power) * (1 if term.coefficient > 0 else -1)


def _base(factor: Factor, variables: Sequence[sympy.Expr], signed: Array) -> sympy.Expr:
    terms = [to_sympy(each, variables, signed) for each in factor.terms]
    if factor.function == SUM:
        return sympy.Add(*terms)
    if factor.function != "exp":
        return apply(ELEMENTARY[factor.function].in_sympy(sympy.Dummy()).func, sympy.Add(*terms))
    powers = []  # exp(b·log a) is written a**b
    for term in terms:
        logarithm = next((each for each in sympy.Mul.make_args(term) if each.func is sympy.log), None)
        powers.append(sympy.exp(term) if logarithm is None else logarithm.args[0] ** (term / logarithm))
    plain = sympy.Add(*(each.args[0] for each in powers if each.func is sympy.exp))
    return sympy.Mul(sympy.exp(plain), *(each for each in powers if each.func is not sympy.exp))


def to_sympy(term: Product, variables: Sequence[sympy.Expr], signed: Array) -> sympy.Expr:
    """With the stand-ins of `program.apply`. All the square roots of a product become one root."""
    parts, powers = [_coefficient(term)], []
    for variable, value, free, odd, has_sign in zip(
        variables, term.exponents, term.free, term.odd, signed, strict=True
    ):
        exponent = _exponent(value, free)
        if has_sign and (free or value % 2 != odd):
            parts += [variable if odd else 1, apply(sympy.Abs, variable) ** (exponent - int(odd))]
        elif value:
            powers.append((variable, exponent))
    powers += [(_base(each, variables, signed), _exponent(each.power, each.free)) for each in term.factors]
    halves = (sympy.S.Half, -sympy.S.Half)
    roots = [(base, power) for base, power in powers if power.is_Rational and power in halves]
    parts += [base**power for base, power in powers if (base, power) not in roots]
    sign = 1 if any(power > 0 for _, power in roots) else -1
    return sympy.Mul(
        *parts, sympy.sqrt(sympy.Mul(*(base ** (2 * sign * power) for base, power in roots))) ** sign
    )


def to_tree(expression: sympy.Expr, variables: Sequence[sympy.Symbol]) -> Product:
    """Each `Float` becomes a fitted number. A tree cannot hold `Min`, `Max` or a varying exponent."""
    one = Product.of(1, np.zeros(len(variables)), exact=True)
    if expression.is_Atom and not expression.is_Symbol:
        return one.constant(float(expression), exact=not expression.is_Float)
    if expression.is_Symbol:
        return Product.of(1, np.array([each == expression for each in variables]), exact=True)
    parts = [to_tree(each, variables) for each in expression.args]
    if expression.is_Add:
        return sum_of(parts)
    if expression.is_Mul:
        for part in parts:
            one.multiply(part)
    elif expression.is_Pow:
        one.factors = [Factor(SUM, parts[:1], float(expression.exp), expression.exp.is_Float)]
    else:
        one.factors = [Factor(function_of(expression.func).name, parts)]
    return one

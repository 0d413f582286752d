"""Rewritings that keep an expression's value and leave it no constant to spare."""

import itertools
import math
from typing import Any

import sympy

from .program import ORIGINALS, Program, apply


def _leading(expression: sympy.Expr, signed: bool) -> tuple[Any, sympy.Expr]:
    """`expression` as a number times one whose largest varying term has a coefficient of 1."""
    terms = [term.as_coeff_Mul() for term in sympy.Add.make_args(expression)]
    varying = [factor for factor, rest in terms if not rest.is_number]
    if not varying or not all(factor.is_Float for factor in varying):
        return sympy.S.One, expression
    largest = max(varying, key=abs)
    scale = largest if signed else abs(largest)
    unit = int(sympy.sign(largest / scale))
    return scale, sympy.Add(
        *((unit if factor is largest else factor / scale) * rest for factor, rest in terms)
    )


def _normal(kind: Any, *arguments: sympy.Expr) -> sympy.Expr:
    first = arguments[0]
    if kind is sympy.Pow and arguments[1].is_number:
        scale, base = _leading(first, signed=arguments[1].is_Integer)
        return scale ** arguments[1] * base ** arguments[1]
    if kind in (sympy.log, sympy.Abs):
        scale, inner = _leading(first, signed=kind is sympy.Abs)
        return sympy.log(scale) + sympy.log(inner) if kind is sympy.log else abs(scale) * apply(kind, inner)
    if kind in (sympy.sin, sympy.cos) and (phase := first.as_coeff_Add()[0]).is_Float:
        quarters = round(float(phase) / (math.pi / 2))
        angle = first - quarters * math.pi / 2
        turns = (quarters + (kind is sympy.cos)) % 4
        return (sympy.cos if turns % 2 else sympy.sin)(angle) * (-1 if turns >= 2 else 1)
    if ORIGINALS.get(kind) and first.could_extract_minus_sign():
        return kind(-first) * (-1 if ORIGINALS[kind] is sympy.tanh else 1)
    if kind is sympy.Mul and sum(not each.is_number for each in arguments) > 1:
        pairs = (_leading(each, signed=True) if each.is_Add else (each,) for each in arguments)
        arguments = tuple(part for pair in pairs for part in pair)
    if kind in (sympy.Add, sympy.Mul) and any(each.is_Float for each in arguments):
        arguments = tuple(each.evalf() if each.is_number else each for each in arguments)
    return apply(kind, *arguments)


def normal_form(expressions: list[sympy.Expr]) -> list[sympy.Expr]:
    """Scales moved out of powers, logarithms and products, and phases brought near 0."""
    program = Program(expressions)
    return program.rebuild(program.constants, _normal)


def multiplied_out(expression: sympy.Expr) -> sympy.Expr:
    """Outer products and powers of sums, expanded. sympy's `expand` would rework denominators too."""
    if expression.is_Add:
        return sympy.Add(*map(multiplied_out, expression.args))
    if expression.is_Pow and expression.exp in (2, 3):
        factors = [expression.base] * int(expression.exp)
    elif expression.is_Mul:
        factors = expression.args
    else:
        return expression
    choices = itertools.product(*(sympy.Add.make_args(multiplied_out(each)) for each in factors))
    return sympy.Add(*(sympy.Mul(*terms) for terms in choices))

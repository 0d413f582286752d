"""From text to a sympy expression. Unlike `sympy.sympify`, this never runs the text."""

import ast
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import sympy

from ...functions.elementary import elementary
from .program import FOLDED, function_of

MAX_CHARACTERS = 10_000
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e, "E": math.e}


@np.errstate(all="ignore")
def _make(kind: Any, *operands: sympy.Expr) -> sympy.Expr:
    """`kind(*operands)`. Numbers are combined in float64, where `9**9**9**9` overflows at once."""
    if not all(each.is_Number for each in operands):
        return kind(*operands)
    function: Any = FOLDED[kind] if kind in FOLDED else function_of(kind).numpy
    return sympy.Float(function(*map(np.float64, operands)))


def _read(node: ast.expr, names: dict[str, str]) -> sympy.Expr:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return sympy.Float(float(number))
        case ast.Name(id=name):
            return sympy.Float(CONSTANTS[name]) if name in CONSTANTS else sympy.Symbol(names.get(name, name))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return -_read(operand, names) if isinstance(sign, ast.USub) else _read(operand, names)
        case ast.BinOp(op=ast.Add() | ast.Sub() as sign):
            left, right = _read(node.left, names), _read(node.right, names)
            return _make(sympy.Add, left, right if isinstance(sign, ast.Add) else -right)
        case ast.BinOp(op=ast.Mult() | ast.Pow() as kind):
            operands = _read(node.left, names), _read(node.right, names)
            return _make(sympy.Mul if isinstance(kind, ast.Mult) else sympy.Pow, *operands)
        case ast.BinOp(op=ast.Div()):
            reciprocal = _make(sympy.Pow, _read(node.right, names), sympy.S.NegativeOne)
            return _make(sympy.Mul, _read(node.left, names), reciprocal)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
            # An undefined function of that name, which sympy cannot rewrite.
            return _make(sympy.Function(elementary(names.get(name, name)).name), _read(argument, names))
    found = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), ast.unparse(node))
    raise ValueError(f"expected numbers, names, + - * / ^ and functions of one argument, got {found!r}")


def parse(text: str, known: Collection[str]) -> sympy.Expr:
    """A name that is no identifier goes in backticks. `pi` and `e` are numbers, unless they are `known`."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"expected a formula of at most {MAX_CHARACTERS:,} characters, got {len(text):,}")
    names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        """Names such as `lambda` would not parse, and Python's parser would change the letter `µ`."""
        name = match[0] if match[1] is None else match[1].replace("``", "`")
        if match[1] is None and name not in known and name in CONSTANTS:
            return name
        names[key := f"_{len(names)}"] = name
        return key

    source = re.sub(r"`((?:[^`]|``)*)`|(?<![\w.])[^\W\d]\w*", stand_in, text).replace("^", "**")
    try:
        return _read(ast.parse(" ".join(source.split()), mode="eval").body, names)
    except SyntaxError as error:
        raise ValueError(f"expected a formula such as 'a * exp(-b)', got {text!r}: {error.msg}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise ValueError("expected a formula of fewer nested parts and smaller numbers") from None

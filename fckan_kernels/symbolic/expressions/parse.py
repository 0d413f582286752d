"""A formula, as text or from sympy, as sums of edges and products of such sums. No text is ever run."""

import ast
import functools
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...functions.elementary import ELEMENTARY, Elementary, elementary, power

MAX_CHARACTERS = 10_000
CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e, "E": math.e}
IDENTITY = power(1)
_OTHER_NAMES = {"ln": "log", "Abs": "abs"}


@dataclass(frozen=True)
class Edge:
    """`a · function(b · source + c)`. A whole number as `source` is that input."""

    source: "Source"
    function: Elementary = IDENTITY
    a: float = 1.0
    b: float = 1.0
    c: float = 0.0


@dataclass(frozen=True)
class Total:
    edges: tuple[Edge, ...] = ()
    constant: float = 0.0

    def __add__(self, other: "Total") -> "Total":
        return Total(self.edges + other.edges, self.constant + other.constant)

    def __neg__(self) -> "Total":
        return self * Total(constant=-1.0)

    def __sub__(self, other: "Total") -> "Total":
        return self + -other

    def __mul__(self, other: "Total") -> "Total":
        if self.edges and other.edges:
            return Total((Edge(Product(self, other)),))
        total, factor = (self, other.constant) if self.edges else (other, self.constant)
        return Total(tuple(replace(each, a=each.a * factor) for each in total.edges), total.constant * factor)

    def __pow__(self, other: "Total") -> "Total":
        if other.edges:
            return (other * self.through(ELEMENTARY["log"])).through(ELEMENTARY["exp"])
        if not self.edges:
            return Total(constant=float(torch.tensor(self.constant, dtype=torch.float64) ** other.constant))
        return self.through(power(other.constant)) if other.constant else Total(constant=1.0)

    def through(self, function: Elementary) -> "Total":
        if not self.edges:
            return Total(constant=float(function.formula(torch.tensor(self.constant, dtype=torch.float64))))
        first = self.edges[0]
        if len(self.edges) == 1 and first.function.exponent == 1:
            return Total(
                (Edge(first.source, function, 1.0, first.a * first.b, first.a * first.c + self.constant),)
            )
        return Total((Edge(self, function),))


@dataclass(frozen=True)
class Product:
    left: Total
    right: Total


Source = int | Total | Product


def values(source: Source, x: Tensor) -> Tensor:
    """On `[rows, in]`, with NaN outside a function's domain."""
    if isinstance(source, int):
        return x[:, source]
    if isinstance(source, Product):
        return values(source.left, x) * values(source.right, x)
    edges = (
        each.a * each.function.formula(each.b * values(each.source, x) + each.c) for each in source.edges
    )
    return sum(edges, torch.full_like(x[:, 0], source.constant))


def _function(name: str) -> Elementary:
    return elementary(_OTHER_NAMES.get(name, name))


def _input(name: str, names: Sequence[str]) -> Total:
    if name not in names:
        raise ValueError(f"expected the formula's variables to be among {list(names)}, got {name!r}")
    return Total((Edge(names.index(name)),))


def _product(factors: list[Total]) -> Total:
    """Multiplied in pairs, so that the network is as shallow as it can be."""
    half = len(factors) // 2
    return _product(factors[:half]) * _product(factors[half:]) if half else factors[0]


def from_sympy(expression: Any, names: Sequence[str]) -> Total:
    if expression.is_Symbol:
        return _input(expression.name, names)
    if expression.is_Atom:
        return Total(constant=float(expression))
    parts = [from_sympy(each, names) for each in expression.args]
    if expression.is_Add:
        return functools.reduce(operator.add, parts)
    if expression.is_Mul:
        return _product(parts)
    return (
        parts[0] ** parts[1] if expression.is_Pow else parts[0].through(_function(expression.func.__name__))
    )


_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Pow: operator.pow}


def _factors(node: ast.expr, known: dict[str, str], names: Sequence[str]) -> list[Total]:
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)):
        return [_read(node, known, names)]
    last = _read(node.right, known, names)
    return [
        *_factors(node.left, known, names),
        last.through(power(-1)) if isinstance(node.op, ast.Div) else last,
    ]


def _read(node: ast.expr, known: dict[str, str], names: Sequence[str]) -> Total:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Total(constant=float(number))
        case ast.Name(id=name):
            return (
                Total(constant=CONSTANTS[name]) if name in CONSTANTS else _input(known.get(name, name), names)
            )
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return (
                -_read(operand, known, names) if isinstance(sign, ast.USub) else _read(operand, known, names)
            )
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            return _product(_factors(node, known, names))
        case ast.BinOp(left=left, op=kind, right=right) if type(kind) in _OPERATORS:
            return _OPERATORS[type(kind)](_read(left, known, names), _read(right, known, names))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
            return _read(argument, known, names).through(_function(known.get(name, name)))
    found = re.sub(r"\w+", lambda word: known.get(word[0], word[0]), ast.unparse(node))
    raise ValueError(f"expected numbers, names, + - * / ^ and functions of one argument, got {found!r}")


def from_text(text: str, names: Sequence[str]) -> Total:
    """Python's parser gives the tree, of which only arithmetic is read. An odd name goes in backticks."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"expected a formula of at most {MAX_CHARACTERS:,} characters, got {len(text):,}")
    known: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        """Names such as `lambda` would not parse, and the parser would change the letters of `µ`."""
        name = match[0] if match[1] is None else match[1].replace("``", "`")
        if match[1] is None and name not in names and name in CONSTANTS:
            return name
        known[key := f"_{len(known)}"] = name
        return key

    source = re.sub(r"`((?:[^`]|``)*)`|(?<![\w.])[^\W\d]\w*", stand_in, text).replace("^", "**")
    try:
        return _read(ast.parse(" ".join(source.split()), mode="eval").body, known, names)
    except SyntaxError as error:
        raise ValueError(f"expected a formula such as 'a * exp(-b)', got {text!r}: {error.msg}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise ValueError("expected a formula of fewer nested parts and smaller numbers") from None

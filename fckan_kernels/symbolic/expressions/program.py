"""Sympy expressions as a list of NumPy steps, with derivatives in their inexact constants.

`lambdify` would write a node out again at each of its uses, and needs names that are valid Python.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special
import sympy

Array = np.ndarray
Columns = Mapping[sympy.Symbol, Array]

# A function's value, and its slope given the argument and the value.
UNARY: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
    sympy.exp: (np.exp, lambda u, value: value),
    sympy.log: (np.log, lambda u, value: 1 / u),
    sympy.sin: (np.sin, lambda u, value: np.cos(u)),
    sympy.cos: (np.cos, lambda u, value: -np.sin(u)),
    sympy.tan: (np.tan, lambda u, value: 1 + value**2),
    sympy.tanh: (np.tanh, lambda u, value: 1 - value**2),
    sympy.cosh: (np.cosh, lambda u, value: np.sinh(u)),
    sympy.sinh: (np.sinh, lambda u, value: np.cosh(u)),
    sympy.asinh: (np.arcsinh, lambda u, value: (1 + u**2) ** -0.5),
    sympy.erf: (scipy.special.erf, lambda u, value: 2 / np.sqrt(np.pi) * np.exp(-(u**2))),
    sympy.acos: (np.arccos, lambda u, value: -((1 - u**2) ** -0.5)),
    sympy.asin: (np.arcsin, lambda u, value: (1 - u**2) ** -0.5),
    sympy.atan: (np.arctan, lambda u, value: 1 / (1 + u**2)),
    sympy.atanh: (np.arctanh, lambda u, value: 1 / (1 - u**2)),
    sympy.Abs: (np.abs, lambda u, value: np.sign(u)),
}
# To learn whether these are real, sympy splits their whole argument into real and imaginary parts, which on a
# deep one never ends. Until a formula is finished, look-alikes that it knows nothing of stand in.
STAND_INS = {kind: sympy.Function(kind.__name__) for kind in (sympy.tanh, sympy.cosh)}
ORIGINALS = {stand_in: kind for kind, stand_in in STAND_INS.items()}
UNARY |= {stand_in: UNARY[kind] for kind, stand_in in STAND_INS.items()}
FOLDED = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    sympy.Pow: np.power,
    sympy.Min: np.minimum,
    sympy.Max: np.maximum,
}


def apply(kind: Any, *arguments: sympy.Expr) -> sympy.Expr:
    """`kind(*arguments)`, without sympy's slow search for signs or its complex forms of `abs`."""
    return STAND_INS.get(kind, kind)(*arguments, evaluate=kind not in (sympy.Min, sympy.Max, sympy.Abs))


def finish(kind: Any, *arguments: sympy.Expr) -> sympy.Expr:
    """`kind(*arguments)` exactly as it stands, in sympy's own functions."""
    return ORIGINALS.get(kind, kind)(*arguments, evaluate=False)


def _slope(kind: Any, arguments: list[Any], value: Any, k: int) -> Any:
    """The derivative of `value`, which is `kind(*arguments)`, in argument `k`."""
    if kind is sympy.Add:
        return 1.0
    if kind is sympy.Mul:
        return functools.reduce(np.multiply, arguments[:k] + arguments[k + 1 :])
    if kind is sympy.Pow:
        base, exponent = arguments
        return value * np.log(base) if k else exponent * base ** (exponent - 1)
    return UNARY[kind][1](arguments[0], value) if kind in UNARY else arguments[k] == value


class Program:
    """`expressions`, each shared part once. Every `Float` in them is one of the `constants`."""

    def __init__(self, expressions: Sequence[sympy.Expr]) -> None:
        self.steps: list[tuple[sympy.Expr, list[int]]] = []
        self._floats: list[int] = []
        self._tunable: list[bool] = []
        known: dict[sympy.Expr, int] = {}

        def visit(expression: sympy.Expr) -> int:
            if expression.is_Float or expression not in known:
                operands = [visit(argument) for argument in expression.args]
                known[expression] = len(self.steps)
                if expression.is_Float:
                    self._floats.append(len(self.steps))
                self._tunable.append(expression.is_Float or any(self._tunable[k] for k in operands))
                self.steps.append((expression, operands))
            return known[expression]

        self._outputs = [visit(expression) for expression in expressions]
        self._numbers = [
            np.float64(part) if part.is_Atom and not part.is_Symbol else None for part, _ in self.steps
        ]
        self.constants = np.array([self._numbers[k] for k in self._floats], dtype=float)

    def _run(self, columns: Columns, constants: Array) -> tuple[list[Any], Array]:
        values: list[Any] = self._numbers.copy()
        for k, constant in zip(self._floats, constants, strict=True):
            values[k] = constant
        for k, (part, operands) in enumerate(self.steps):
            if len(operands) == 1:
                values[k] = UNARY[part.func][0](values[operands[0]])
            elif operands:
                values[k] = functools.reduce(FOLDED[part.func], [values[j] for j in operands])
            elif values[k] is None:
                values[k] = columns[part]
        outputs = np.empty((len(self._outputs), len(next(iter(columns.values())))))
        for row, k in zip(outputs, self._outputs, strict=True):
            row[:] = values[k]
        return values, outputs

    @np.errstate(all="ignore")
    def __call__(self, columns: Columns, constants: Array | None = None) -> Array:
        """`[outputs, rows]`, with NaN outside a function's domain."""
        return self._run(columns, self.constants if constants is None else constants)[1]

    @np.errstate(all="ignore")
    def jacobian(self, columns: Columns, constants: Array) -> tuple[Array, Array]:
        """The values, and their derivatives in the constants, `[constants, outputs, rows]`."""
        values, outputs = self._run(columns, constants)
        result = np.zeros((len(constants), *outputs.shape))
        for output, last in enumerate(self._outputs):
            reach: dict[int, Any] = {last: 1.0}
            for k in range(last, -1, -1):
                part, operands = self.steps[k]
                if operands and k in reach:
                    arguments, outer = [values[j] for j in operands], reach.pop(k)
                    for position, j in enumerate(operands):
                        if self._tunable[j]:
                            share = outer * _slope(part.func, arguments, values[k], position)
                            reach[j] = reach[j] + share if j in reach else share
            for row, k in zip(result, self._floats, strict=True):
                row[output] = reach.get(k, 0.0)
        # A root is infinitely steep at 0; such a row must not stop all the others from being fitted.
        # The far tails of Gaussians go too, as their products would be slow denormals.
        result[~np.isfinite(result) | ((result < 1e-100) & (result > -1e-100))] = 0
        return outputs, result

    def rebuild(
        self,
        constants: Any,
        make: Callable[..., sympy.Expr] = apply,
        symbols: Mapping[sympy.Symbol, sympy.Expr] | None = None,
    ) -> list[sympy.Expr]:
        """The expressions with other `constants` and `symbols`, each node from `make(kind, *arguments)`."""
        numbers = dict(zip(self._floats, map(sympy.sympify, constants), strict=True))
        parts: list[sympy.Expr] = []
        for k, (part, operands) in enumerate(self.steps):
            if operands:
                parts.append(make(part.func, *(parts[j] for j in operands)))
            else:
                parts.append(numbers[k] if part.is_Float else (symbols or {}).get(part, part))
        return [parts[k] for k in self._outputs]


def substitute(
    expression: sympy.Expr,
    symbols: Mapping[sympy.Symbol, sympy.Expr],
    make: Callable[..., sympy.Expr] = apply,
) -> sympy.Expr:
    """`expression` with `symbols` replaced, each node from `make(kind, *arguments)`."""
    program = Program([expression])
    return program.rebuild(program.constants, make, symbols)[0]

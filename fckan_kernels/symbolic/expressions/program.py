"""Sympy expressions as a list of NumPy steps, with derivatives in their inexact constants.

`lambdify` would write a node out again at each of its uses, and needs names that are valid Python.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from ...functions.elementary import Elementary, elementary
from .tree import Array

Columns = Mapping[sympy.Symbol, Array]

# To learn whether these are real, sympy splits their whole argument into real and imaginary parts, which on a
# deep one never ends. So until a formula is finished, it holds undefined functions of the same names.
STAND_INS = {kind: sympy.Function(kind.__name__) for kind in (sympy.tanh, sympy.cosh)}
ORIGINALS = {stand_in: kind for kind, stand_in in STAND_INS.items()}
FOLDED = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    sympy.Pow: np.power,
    sympy.Min: np.minimum,
    sympy.Max: np.maximum,
}


@functools.cache
def function_of(kind: Any) -> Elementary:
    """The table's entry for a sympy function, or for a stand-in of its name."""
    return elementary(kind.__name__)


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
    return arguments[k] == value if kind in FOLDED else function_of(kind).derivative(arguments[0], value)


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
                values[k] = function_of(part.func).numpy(values[operands[0]])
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
            grads: dict[int, Any] = {last: 1.0}
            for k in range(last, -1, -1):
                part, operands = self.steps[k]
                if operands and k in grads:
                    arguments, outer = [values[j] for j in operands], grads.pop(k)
                    for position, j in enumerate(operands):
                        if self._tunable[j]:
                            share = outer * _slope(part.func, arguments, values[k], position)
                            grads[j] = grads[j] + share if j in grads else share
            for row, k in zip(result, self._floats, strict=True):
                row[output] = grads.get(k, 0.0)
        # A root is infinitely steep at 0; such a row must not stop all the others from being fitted.
        # The far tails of Gaussians become 0 too, as their products would be slow denormals.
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


def fewest_digits(constants: Array, acceptable: Callable[[Array], bool]) -> Array:
    """`constants` with the fewest significant digits, from three up, that are `acceptable`."""
    trials = (np.array([float(f"{value:.{digits}g}") for value in constants]) for digits in range(3, 17))
    return next(filter(acceptable, trials), constants)

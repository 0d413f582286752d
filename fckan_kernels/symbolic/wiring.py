"""A sympy expression laid out as layers of fixed edges.

A layer's node is an expression, which is the sum of the edges into it, or a pair of such sums to multiply.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy

from ..functions.elementary import ELEMENTARY, Elementary, power
from .expressions.parse import parse
from .expressions.program import Program, function_of
from .expressions.tree import Array

MAX_LAYERS, MAX_WIDTH = 32, 256
# The share of its largest value that is added to a base to keep it from 0. float32 rounds at about 1e-7.
ZERO_MARGIN = 1e-4
Node: TypeAlias = sympy.Expr | tuple[sympy.Expr, sympy.Expr]


class Edge(NamedTuple):
    """`a · function(b · source + c)`."""

    source: Node
    function: Elementary = ELEMENTARY["identity"]
    a: float = 1.0
    b: float = 1.0
    c: float = 0.0


def _sums(nodes: Sequence[Node]) -> list[sympy.Expr]:
    """What a layer adds up, before it multiplies the pairs."""
    return [each for node in nodes for each in (node if isinstance(node, tuple) else [node])]


class Wiring:
    """Lays out formulas in the inputs `columns` and the named `constants`."""

    def __init__(self, columns: Mapping[str, Array], constants: Mapping[str, float]) -> None:
        self.inputs = list(map(sympy.Symbol, columns))
        self._known: dict[sympy.Symbol, Any] = dict(zip(self.inputs, columns.values(), strict=True))
        if not isinstance(constants, Mapping):
            raise TypeError(f"expected constants to map each name to its starting value, got {constants!r}")
        for name, value in constants.items():
            if str(name) in columns:
                raise ValueError(f"expected {name!r} to be an input or a constant, but it is both")
            if isinstance(value, str | None) or np.ndim(value) or not math.isfinite(value):
                raise ValueError(f"expected the constant {name!r} to be a finite number, got {value!r}")
            self._known[sympy.Symbol(str(name))] = np.float64(float(value))

    def values(self, node: Node) -> Array:
        return Program(_sums([node]))(self._known).prod(0)

    def _read(self, formula: Any) -> sympy.Expr:
        names = [each.name for each in self._known]
        if not isinstance(formula, str | sympy.Expr):
            raise TypeError(
                f"expected a formula as text or as a sympy expression, got {type(formula).__name__}"
            )
        expression = parse(formula, names) if isinstance(formula, str) else formula
        expression = expression.xreplace({each: sympy.Symbol(each.name) for each in expression.free_symbols})
        if unknown := sorted(each.name for each in expression.free_symbols - set(self._known)):
            raise ValueError(
                f"expected the formula's names to be inputs or constants, among {names}, got {unknown[0]!r}"
            )
        if len(undefined := np.flatnonzero(~np.isfinite(self.values(expression)))):
            raise ValueError(
                f"expected {str(formula)!r} to be finite on x, but at row {undefined[0]} it is not"
            )
        return expression.replace(lambda part: part.is_Pow, self._trainable_at_zero)

    def _trainable_at_zero(self, part: sympy.Expr) -> sympy.Expr:
        """The power `part`, in a form whose named exponent trains even if its base is 0 in some rows.

        An exponent trains as a multiple of the base's logarithm, which 0 does not have. So the power keeps
        its starting exponent, and is multiplied by a power of a slightly larger base that starts as 1.
        """
        base, exponent = part.args
        if exponent.free_symbols and not exponent.has(*self.inputs):
            values, start = self.values(base), float(self.values(exponent)[0])
            if start > 0 and values.min() == 0 < values.max():
                return base**start * (base + ZERO_MARGIN * float(values.max())) ** (exponent - start)
        return part

    def _edge(self, part: sympy.Expr) -> Edge:
        """The edge for a term without its constant factor."""
        if part.is_Mul:  # multiplying in halves keeps the network shallow
            half = len(part.args) // 2
            return Edge((sympy.Mul(*part.args[:half]), sympy.Mul(*part.args[half:])))
        if part.is_Symbol or part.is_Add:
            return Edge(part)
        argument = part.args[0]
        if not part.is_Pow:
            function = function_of(part.func)
        elif part.exp.has(*self.inputs) or (part.exp.free_symbols and (self.values(argument) > 0).all()):
            # In this form the exponent is one of the numbers that train.
            function, argument = ELEMENTARY["exp"], part.exp * sympy.Function("log")(argument)
        elif exponent := float(self.values(part.exp)[0]):
            function = power(exponent)
        else:
            return Edge(argument, b=0.0, c=1.0)
        (first, *others), offset = self._edges(argument)
        if others or first.function.exponent != 1:
            return Edge(argument, function)
        return Edge(first.source, function, 1.0, first.a * first.b, first.a * first.c + offset)

    def _edges(self, total: sympy.Expr) -> tuple[list[Edge], float]:
        """The edges whose sum is `total` but for a constant, and that constant."""
        offset, varying = total.as_independent(*self.inputs, as_Add=True)
        terms = [
            each.as_independent(*self.inputs, as_Add=False)
            for each in sympy.Add.make_args(varying)
            if each != 0
        ]
        edges = [self._edge(part)._replace(a=float(self.values(scale)[0])) for scale, part in terms]
        return edges or [Edge(self.inputs[0], a=0.0)], float(self.values(offset)[0])

    def _sources(self, nodes: Sequence[Node]) -> list[Node]:
        """The layer before `nodes`. Two nodes have only one edge, so `x + sin(x)` needs two copies of `x`."""
        sources: list[Node] = []
        for total in _sums(nodes):
            read = [edge.source for edge in self._edges(total)[0]]
            for source in read:
                if sources.count(source) < read.count(source):
                    sources.append(source)
        if len(sources) > MAX_WIDTH:
            raise ValueError(
                f"expected a formula that needs at most {MAX_WIDTH} nodes a layer, got {len(sources)}"
            )
        return sorted(sources, key=lambda node: isinstance(node, tuple))

    def layers(self, formulas: Sequence[Any], min_depth: int) -> list[list[Node]]:
        """The nodes of each layer, from the inputs to the `formulas`. A layer's pairs come last."""
        if not formulas:
            raise ValueError("expected at least one formula, got none")
        layers: list[list[Node]] = [list(map(self._read, formulas))]
        while len(layers) <= MAX_LAYERS:
            sources = self._sources(layers[0])
            if len(layers) >= min_depth and len(set(sources) & set(self.inputs)) == len(sources):
                return [list(self.inputs), *layers]
            layers.insert(0, sources)
        raise ValueError(f"expected a formula that needs at most {MAX_LAYERS} layers")

    def connections(self, sources: list[Node], nodes: list[Node]) -> Iterator[tuple[int, int, Edge, float]]:
        """Each edge between two layers: the index of its source and of its sum, itself, and its offset."""
        for target, total in enumerate(_sums(nodes)):
            unused: list[Node | None] = list(sources)
            edges, offset = self._edges(total)
            for k, edge in enumerate(edges):
                unused[source := unused.index(edge.source)] = None
                yield source, target, edge, 0.0 if k else offset

    def sizes(self, layers: list[list[Node]]) -> dict[sympy.Expr, float]:
        """The largest absolute value of each sum in the layers."""
        sizes = {total: float(abs(self.values(total)).max()) for nodes in layers for total in _sums(nodes)}
        if overflowing := [total for total, size in sizes.items() if not math.isfinite(size)]:
            raise ValueError(
                f"expected each part of the formula to be finite on x, but {overflowing[0]} is not"
            )
        return sizes

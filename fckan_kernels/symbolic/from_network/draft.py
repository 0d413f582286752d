"""From the graph to a first formula: which curves matter, and which shapes each could be."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
import torch

from ..expressions.program import Array, Program, apply, finish, substitute
from .curve import EXACT, FittedShape, fit_shapes
from .graph import Curve, Fixed, Node, Operation, Sum

# Edges from the same node get a shape each only if that divides the error of one shared shape by this much.
WORTH_SPLITTING = 3
# With more curves than this, the shapes of an exponential are skipped: they double the time.
THOROUGH_CURVES = 24


@dataclass(eq=False)
class OpenCurve:
    """A curve of `source`, and the shapes that it could be, best first."""

    source: sympy.Symbol
    options: list[FittedShape]
    label: str


def _numpy(node: Node) -> Array:
    return node.values.detach().cpu().numpy()


def _operands(node: Node) -> Sequence[Node]:
    if isinstance(node, Sum):
        return list(node.parts)
    if isinstance(node, Fixed):
        return [node.argument]
    return [node.source] if isinstance(node, Curve) else node.operands if isinstance(node, Operation) else ()


def _sensitivities(outputs: list[Sum], spreads: Array) -> dict[Sum, Array]:
    """For each sum and row, how far a change of 1 moves the outputs, as a share of their spread."""
    nodes: dict[Node, None] = {}
    waiting: list[Node] = list(outputs)
    while waiting:
        if (node := waiting.pop()) not in nodes:
            nodes[node] = None
            waiting.extend(_operands(node))
    sums = [node for node in nodes if isinstance(node, Sum)]
    squares = np.zeros((len(sums), len(outputs[0].values)))
    for output, spread in zip(outputs, spreads, strict=True):
        slopes = torch.autograd.grad(
            output.values.sum(), [each.values for each in sums], retain_graph=True, materialize_grads=True
        )
        squares += (torch.stack(slopes).cpu().numpy() / spread) ** 2
    # Every row keeps a tenth of the mean weight, since the formula may be sensitive where the network is not.
    return dict(zip(sums, np.sqrt(0.9 * squares + 0.1 * squares.mean(1, keepdims=True)), strict=True))


def _mean(values: Array, weights: Array) -> float:
    return float(np.average(values, weights=weights**2 if weights.any() else None))


def _effect(values: Array, weights: Array) -> float:
    """How far the outputs move if `values` become a constant."""
    return float(np.sqrt(np.mean((weights * (values - _mean(values, weights))) ** 2)))


class Draft:
    """The outputs as a chain of definitions, in which no `OpenCurve` has its shape yet.

    `inputs` gives each input node's symbol, and `columns` that symbol's values, in any units.
    """

    def __init__(
        self,
        inputs: dict[Node, sympy.Symbol],
        outputs: list[Sum],
        columns: dict[sympy.Symbol, Array],
        spreads: Array,
        tolerance: float,
    ) -> None:
        self.tolerance = tolerance
        self._symbols = dict(inputs)
        self._exact = {node: columns[symbol] for node, symbol in inputs.items()}
        self._drafted = dict(columns)  # each symbol's values with every curve at its best shape
        self._definitions: dict[sympy.Symbol, OpenCurve | sympy.Expr] = {}
        self._roots: dict[Node, Node | None] = {node: node for node in inputs}
        self._weights = _sensitivities(outputs, spreads)
        live = {part for node in self._weights for part in self._live(node) if isinstance(part, Curve)}
        self._thorough = len(live) <= THOROUGH_CURVES
        self._outputs = [self._symbol(node) for node in outputs]
        self._needed = self._reachable()
        self.curves = [each for each in self._needed.values() if isinstance(each, OpenCurve)]

    def expressions(
        self, choices: Mapping[OpenCurve, FittedShape], *, merged: bool = True
    ) -> list[sympy.Expr]:
        """The outputs, with each curve filled.

        `merged` lets sympy simplify across nodes. In a large network that is slow, and multiplying each node
        out at every use gives far more constants than there are edges.
        """
        known: dict[sympy.Symbol, sympy.Expr] = {}
        whole: dict[sympy.Symbol, sympy.Expr] = {}
        for symbol, definition in self._needed.items():
            if isinstance(definition, OpenCurve):
                known[symbol] = choices[definition].of(known.get(definition.source, definition.source))
            elif merged:
                known[symbol] = substitute(definition, known)
            else:
                whole[symbol] = substitute(substitute(definition, known), whole, finish)
        return [(known if merged else whole)[symbol] for symbol in self._outputs]

    def _reachable(self) -> dict[sympy.Symbol, OpenCurve | sympy.Expr]:
        used = set(self._outputs)
        for symbol, definition in reversed(self._definitions.items()):
            if symbol in used:
                used |= {definition.source} if isinstance(definition, OpenCurve) else definition.free_symbols
        return {symbol: definition for symbol, definition in self._definitions.items() if symbol in used}

    def _define(self, definition: OpenCurve | sympy.Expr) -> sympy.Symbol:
        best = (
            definition.options[0].of(definition.source) if isinstance(definition, OpenCurve) else definition
        )
        symbol = sympy.Dummy()
        self._definitions[symbol], self._drafted[symbol] = definition, Program([best])(self._drafted)[0]
        return symbol

    def _live(self, node: Sum) -> Iterator[Node]:
        """The parts of `node` that vary enough to move the outputs."""
        for part, factor in node.parts.items():
            if _effect(factor * _numpy(part), self._weights[node]) > self.tolerance / EXACT and self._root(
                part
            ):
                yield part

    def _root(self, node: Node) -> Node | None:
        """The earliest node that `node` is a function of alone, or `None` if it is constant."""
        if node not in self._roots:
            operands = self._live(node) if isinstance(node, Sum) else _operands(node)
            roots = set(map(self._root, operands)) - {None}
            own = len(roots) > 1 or (bool(roots) and isinstance(node, Fixed))
            self._roots[node] = node if own else next(iter(roots), None)
        return self._roots[node]

    def _symbol(self, node: Node) -> sympy.Symbol:
        if node not in self._symbols:
            if isinstance(node, Sum):
                self._symbols[node] = self._define(self._sum(node))
            elif isinstance(node, Fixed):
                self._symbols[node] = self._define(node.function.in_sympy(self._symbol(node.argument)))
            else:
                assert isinstance(node, Operation)
                self._symbols[node] = self._define(apply(node.kind, *map(self._symbol, node.operands)))
        return self._symbols[node]

    def _sum(self, node: Sum) -> sympy.Expr:
        by_root = collections.defaultdict(list)
        for part in self._live(node):
            by_root[self._root(part)].append(part)
        total = sympy.Add(*(self._together(node, root, parts) for root, parts in by_root.items() if root))
        return total + _mean(_numpy(node) - Program([total])(self._drafted)[0], self._weights[node])

    def _together(self, node: Sum, source: Node, parts: list[Node]) -> sympy.Expr:
        """What `parts`, which are all functions of `source`, add to `node`.

        Two branches' edges, or a chain through a hidden node, are often elementary only as a whole.
        """
        values, weights = (
            np.sum([node.parts[part] * _numpy(part) for part in parts], axis=0),
            self._weights[node],
        )
        direct = all(part is source or (isinstance(part, Curve) and part.source is source) for part in parts)
        if parts == [source]:
            # An input's symbol is in the user's units, and its node in the model's.
            rate = np.polyfit(self._exact[source], _numpy(source), 1)[0] if source in self._exact else 1.0
            return float(node.parts[source] * rate) * self._symbol(source)
        symbol, exact = self._symbol(source), self._exact.get(source, _numpy(source))
        both = np.concatenate([exact, self._drafted[symbol]])
        options = fit_shapes(
            exact, values, weights, (float(both.min()), float(both.max())), self.tolerance, self._thorough
        )
        labels = [part.label if isinstance(part, Curve) else "a product of nodes" for part in parts]
        whole = self._define(
            OpenCurve(
                symbol, options, labels[0] + (f", summed with {len(parts) - 1} more," if parts[1:] else "")
            )
        )
        if (direct and len(parts) == 1) or options[0].error <= WORTH_SPLITTING * self.tolerance / EXACT:
            return whole

        groups = collections.defaultdict(list)
        for part in parts:
            groups[part.source if isinstance(part, Curve) else part].append(part)
        pieces = [(source, [part]) for part in parts] if direct else groups.items()
        apart = sympy.Add(*(self._together(node, *piece) for piece in pieces))
        errors = [_effect(Program([each])(self._drafted)[0] - values, weights) for each in (whole, apart)]
        margin = WORTH_SPLITTING if errors[0] <= WORTH_SPLITTING * self.tolerance else 1
        return apart if errors[1] * margin < errors[0] else whole

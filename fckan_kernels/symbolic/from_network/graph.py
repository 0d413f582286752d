"""A network's plan as a graph of curves, sums and products, with each node's values on some rows."""

import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import Tensor

from ...backends.reference.plan import REFERENCE, assemble, run_step
from ...backends.steps import LAYERS, Step
from ...functions.combiners import COMBINERS
from ...functions.elementary import Elementary
from ...nn import Network
from ...plan.module import lower


@dataclass(eq=False)
class Node:
    """`values` is `[rows]`, and autograd leads from it to the outputs."""

    values: Tensor


@dataclass(eq=False)
class Curve(Node):
    """Some function of `source`, yet to be named."""

    source: Node
    label: str


@dataclass(eq=False)
class Operation(Node):
    """sympy's `Mul`, `Min` or `Max` of the operands."""

    kind: Any
    operands: tuple[Node, ...]


@dataclass(eq=False)
class Fixed(Node):
    """The `function` that the user fixed an edge to, which is kept as it is."""

    function: Elementary
    argument: "Sum"


@dataclass(eq=False)
class Sum(Node):
    """A constant plus multiples of other nodes. Sums of sums flatten, which brings like curves together."""

    parts: dict[Node, float]

    @staticmethod
    def of(node: Node) -> "Sum":
        return Sum(node.values + 0, {node: 1.0})

    def __add__(self, other: "Sum | float") -> "Sum":
        if not isinstance(other, Sum):
            return Sum(self.values + other, self.parts)
        shared = {node: factor + other.parts.get(node, 0) for node, factor in self.parts.items()}
        return Sum(self.values + other.values, other.parts | shared)

    def __mul__(self, other: "Sum | float") -> "Sum":
        if isinstance(other, Sum):
            return Sum.of(Operation(self.values * other.values, sympy.Mul, (self, other)))
        return Sum(self.values * other, {node: factor * other for node, factor in self.parts.items()})


def _table(nodes: Any) -> Tensor:
    return torch.stack([node.values for node in nodes], dim=1)


def _total(nodes: Any) -> Sum:
    return functools.reduce(operator.add, nodes)


def _run(step: Step, tables: list[Tensor], tensors: list[Any]) -> Tensor:
    return run_step(step, tables, tensors, tables[0].dtype, REFERENCE)


def _as_sum(node: Node) -> Sum:
    return node if isinstance(node, Sum) else Sum.of(node)


def _biased(nodes: Any, bias: Tensor | None) -> list[Sum]:
    return list(nodes if bias is None else map(operator.add, nodes, bias.tolist()))


@dataclass
class _Layer:
    """One block of the plan. Its steps lie between the values `input` and `output`, and `place` names it."""

    input: int
    output: int
    place: str
    is_first: bool
    edges: list[list[Curve]] = field(default_factory=list)
    """For each node, the curves that it sums."""

    def add_term(
        self, step: Step, x: Tensor, tensors: list[Any], sources: Any, names: list[str]
    ) -> list[Sum]:
        """The nodes of a step that has a weight for each edge. The terms of an edge share one curve."""
        known = bool(self.edges)
        self.edges = self.edges or [[] for _ in range(step.width)]
        for i, source in enumerate(sources):
            # All tensors but the bias have the inputs as their first axis.
            own = [None if each is None or each.dim() == 1 else each[i : i + 1] for each in tensors]
            name = names[i] if self.is_first else f"node {i}"
            for k, values in enumerate(_run(step, [x.detach()[:, i : i + 1]], own).unbind(1)):
                if known:
                    self.edges[k][i].values = self.edges[k][i].values + values
                else:
                    label = f"the edge from {name} to node {k} of {self.place}"
                    self.edges[k].append(Curve(values, source, label))
        totals = zip(_run(step, [x], tensors).unbind(1), self.edges, strict=True)
        return [Sum(total, {} if known else dict.fromkeys(curves, 1.0)) for total, curves in totals]


def _layers(model: Network, inputs: dict[Any, int], outputs: dict[Any, int]) -> list[_Layer]:
    layers, depth = [], 0
    for stage in model.stages:
        for k, branch in enumerate(stage.branches):
            for number, block in enumerate(branch, depth):
                if block in inputs:  # a wrapped block is one step, which `_nodes` refuses
                    where = f" in branch {k} ({block.terms[0].function.name})" if stage.combine else ""
                    layers.append(_Layer(inputs[block], outputs[block], f"layer {number}{where}", not number))
        depth += len(stage.branches[0])
    return layers


def _fixed(step: Step, sources: list[Sum], tensors: list[Any], place: str) -> list[Sum]:
    nodes = [Sum(torch.zeros_like(sources[0].values), {})] * step.width
    edges = zip(step.setting.edges, tensors[0].tolist(), tensors[1].tolist(), strict=True)
    for (function, source, target), (a, b, c, d), (centre, rate) in edges:
        inner = (sources[source] + -centre) * (rate * b) + c
        values, (low, high) = function(inner.values), function.domain
        if function.exponent == 1:
            edge = inner
        elif low < inner.values.min() and inner.values.max() < high:
            edge = Sum.of(Fixed(values, function, inner))
        else:  # outside its domain the edge is constant, where the function itself would be undefined
            edge = Sum.of(Curve(values, inner, f"the {function.name} edge to node {target} of {place}"))
        nodes[target] += edge * a + d
    return nodes


def _combined(name: str, branches: tuple[Sum, ...], learned: list[float]) -> Sum:
    kind = COMBINERS[name]
    if kind.polynomial is not None:
        return kind.polynomial(branches, learned)
    select, symbol = {"min": (torch.amin, sympy.Min), "max": (torch.amax, sympy.Max)}[str(kind.selects)]
    return Sum.of(Operation(select(_table(branches), 1), symbol, branches))


def _nodes(step: Step, inputs: list[list[Sum]], tensors: list[Any], place: str) -> list[Sum]:
    """The nodes of any step but a block's term."""
    x, side_by_side = inputs[0], list(zip(*inputs, strict=True))
    match step.kind:
        case "affine" | "batch_norm":
            probe = torch.arange(2).to(x[0].values)[:, None].repeat(1, len(x))
            lines = zip(x, *_run(step, [probe], tensors).tolist(), strict=True)
            return [node * (at_one - at_zero) + at_zero for node, at_zero, at_one in lines]
        case "linear":
            return _biased((_total(map(operator.mul, x, row)) for row in tensors[0].T.tolist()), tensors[1])
        case "fixed":
            return _fixed(step, x, tensors, place)
        case "products":
            first = 2 * step.width - len(x)
            return x[:first] + list(map(operator.mul, x[first::2], x[first + 1 :: 2]))
        case "add":
            return _biased(map(_total, side_by_side), tensors[0])
        case "combine":
            learned = [[]] * step.width if tensors[0] is None else tensors[0].T.tolist()
            return _biased(map(functools.partial(_combined, step.setting), side_by_side, learned), tensors[1])
        case "concat":
            return [node for nodes in inputs for node in nodes]
        case "norm":
            raise ValueError(
                "formula cannot cross a LayerNorm, which makes each edge depend on all of a layer's inputs; "
                "expected a model with norm=None"
            )
        case "module" if step.setting.takes_dtype:
            name = type(step.setting.module).__name__
            raise ValueError(f"formula cannot read a {name} that is wrapped or has a forward of its own")
    columns = _run(step, list(map(_table, inputs)), tensors).unbind(1)  # these steps are element-wise
    return [
        Sum.of(Curve(values, node, f"the activation of node {k} of {place}"))
        for k, (node, values) in enumerate(zip(x, columns, strict=True))
    ]


def build(model: Network, x: Tensor, names: list[str]) -> tuple[list[Node], list[Sum]]:
    """The input and output nodes of a frozen `model` in eval mode, on `x`. Gradients must be enabled."""
    lowered = lower(model)
    tensors = assemble(lowered.plan, lowered.pieces())
    layers = _layers(model, lowered.marked("input"), lowered.marked("output"))
    values: list[list[Any]] = [[Node(column) for column in x.clone().requires_grad_().unbind(1)]]
    for number, step in enumerate(lowered.plan.steps, 1):
        layer = next((each for each in layers if each.input < number <= each.output), None)
        inputs, own = [list(map(_as_sum, values[k])) for k in step.inputs], step.pick(tensors)
        if layer and step.kind in LAYERS:
            values.append(layer.add_term(step, _table(inputs[0]), own, values[layer.input], names))
        else:
            values.append(_nodes(step, inputs, own, layer.place if layer else "the network"))
    return values[0], [node + 0.0 for node in values[-1]]

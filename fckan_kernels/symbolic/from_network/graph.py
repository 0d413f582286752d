"""A network as a graph of curves, sums and products, with each node's values on some rows."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, nn

from ...analysis.edges import edge_values
from ...functions.combiners import Combiner, combiner
from ...functions.elementary import Elementary, elementary
from ...nn import Network
from ...nn.block import Block
from ...nn.nodes import Affine, Products
from ...nn.stage import Stage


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


def _step(step: nn.Module, nodes: list[Sum], place: str) -> list[Sum]:
    if isinstance(step, Products):
        first = len(nodes) - 2 * step.count
        return nodes[:first] + [a * b for a, b in zip(nodes[first::2], nodes[first + 1 :: 2], strict=True)]
    table = _table(nodes)
    if isinstance(step, Affine | nn.BatchNorm1d):
        at_zero, at_one = step(torch.arange(2).to(table)[:, None].repeat(1, len(nodes))).tolist()
        return [node * (one - zero) + zero for node, zero, one in zip(nodes, at_zero, at_one, strict=True)]
    return [
        Sum.of(Curve(values, node, f"the activation of node {k} of {place}"))
        for k, (node, values) in enumerate(zip(nodes, step(table).unbind(1), strict=True))
    ]


def _block(block: Block, sources: Any, names: list[str], place: str) -> list[Sum]:
    count = block.spec.nodes
    ends = torch.cartesian_prod(torch.arange(len(sources)), torch.arange(count)).unbind(1)
    edges = edge_values(block, _table(sources), *ends).unflatten(1, (len(sources), count))
    fixed = () if block.fixed is None else block.fixed.specs
    if block.mask is not None:  # which is 0 at the fixed edges too
        edges = torch.where(block.mask != 0, edges, 0)
    sums = edges.sum(1) if block.bias is None else edges.sum(1) + block.bias
    nodes = []
    for k, (total, incoming) in enumerate(zip(sums.unbind(1), edges.detach().unbind(2), strict=True)):
        curves = [
            Curve(values, source, f"the edge from {name} to node {k} of {place}")
            for source, name, values in zip(sources, names, incoming.unbind(1), strict=True)
        ]
        nodes.append(Sum(total, dict.fromkeys(curves, 1.0)))
    for e, spec in enumerate(fixed):
        a, b, c, d = block.fixed.coefficients()[e].tolist()  # type: ignore[union-attr]
        function, source = elementary(spec.function), sources[spec.source]
        inner = (source if isinstance(source, Sum) else Sum.of(source)) * b + c
        edge = inner if function.exponent == 1 else Sum.of(Fixed(function(inner.values), function, inner))
        nodes[spec.target] += edge * a + d
    for step in block.steps.values():
        nodes = _step(step, nodes, place)
    return nodes


def _combine(kind: Combiner, outputs: tuple[Sum, ...], learned: list[float]) -> Sum:
    if kind.polynomial is not None:
        return kind.polynomial(outputs, learned)
    select, symbol = {"min": (torch.amin, sympy.Min), "max": (torch.amax, sympy.Max)}[str(kind.selects)]
    return Sum.of(Operation(select(_table(outputs), 1), symbol, outputs))


def _stage(stage: Stage, sources: Any, names: list[str], depth: int) -> list[Sum]:
    branches = []
    for k, branch in enumerate(stage.branches):
        nodes = sources
        for layer, block in enumerate(branch, depth):
            place = f"layer {layer}" + (
                f" in branch {k} ({block.terms[0].function.name})" if stage.combine else ""
            )
            nodes = _block(block, nodes, [f"node {j}" for j in range(len(nodes))] if layer else names, place)
        branches.append(nodes)
    kind = combiner(stage.combine)
    if kind.concatenates:
        nodes = [node for branch in branches for node in branch]
    else:
        learned = [[]] * len(nodes) if stage.coefficients is None else stage.coefficients.T.tolist()
        nodes = [_combine(kind, tuple(each), abc) for *each, abc in zip(*branches, learned, strict=True)]
    if stage.mixing is not None:
        nodes = [_total(map(operator.mul, nodes, row)) for row in stage.mixing.tolist()]
    if stage.bias is not None:
        nodes = list(map(operator.add, nodes, stage.bias.tolist()))
    return nodes if stage.output_affine is None else _step(stage.output_affine, nodes, "")


def build(model: Network, x: Tensor, names: list[str]) -> tuple[list[Node], list[Sum]]:
    """The input and output nodes of a frozen `model` in eval mode, on `x`. Gradients must be enabled."""
    inputs = [Node(column) for column in x.clone().requires_grad_().unbind(1)]
    nodes: Any = inputs
    depth = 0
    for stage in model.stages:
        nodes = _stage(stage, nodes, names, depth)
        depth += len(stage.branches[0])
    return inputs, [node + 0.0 for node in nodes]

"""`from_formula`: a formula as a network of fixed edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import fit_grid
from ..nn import KAN
from ..nn.block import Block
from ..nn.spec import FixedSpec
from ..tables.names import column_names
from ..training.arguments import as_rows
from ..training.loop import seeded
from .expressions.parse import Edge, Product, Source, Total, from_sympy, from_text, values
from .result import frame_names

MAX_LAYERS, MAX_WIDTH = 32, 256


def _depth(source: Source) -> int:
    if isinstance(source, int):
        return 0
    if isinstance(source, Product):
        return max(_depth(source.left), _depth(source.right))
    # Two nodes have only one edge between them, so `x + sin(x)` first needs a copy of `x`.
    repeats = len({each.source for each in source.edges}) < len(source.edges)
    return 1 + max([repeats, *(_depth(each.source) for each in source.edges)])


def _sums(nodes: list[Source]) -> list[Total]:
    """What a layer adds up before it multiplies: `nodes` has its products last."""
    sums: list[Total] = []
    for node in nodes:
        if isinstance(node, Product):
            sums += [node.left, node.right]
        else:
            sums.append(Total((Edge(node),)) if isinstance(node, int) else node)
    return sums


def _sources(sums: list[Total]) -> list[Source]:
    """The nodes of the layer before, with as many copies of each as one sum reads."""
    nodes: list[Source] = []
    for total in sums:
        read = [each.source for each in total.edges]
        for source in read:
            if nodes.count(source) < read.count(source):
                nodes.append(source)
    if len(nodes) > MAX_WIDTH:
        raise ValueError(f"expected a formula that needs at most {MAX_WIDTH} nodes a layer, got {len(nodes)}")
    return sorted(nodes, key=lambda node: isinstance(node, Product)) or [0]


def _wire(block: Block, sources: list[Source], sums: list[Total], x: Tensor) -> None:
    for target, total in enumerate(sums):
        unused: list[Source | None] = list(sources)
        for k, edge in enumerate(total.edges or [Edge(sources[0], a=0.0)]):
            source = unused.index(edge.source)
            unused[source] = None
            numbers = edge.a, edge.b, edge.c, 0.0 if k else total.constant
            block.fix_edge(FixedSpec(edge.function.name, source, target), numbers, values(edge.source, x))


def _parsed(formula: Any, names: list[str]) -> Total:
    if isinstance(formula, str):
        return from_text(formula, names)
    if not hasattr(formula, "free_symbols"):
        raise TypeError(f"expected a formula as text or as a sympy expression, got {type(formula).__name__}")
    return from_sympy(formula, names)


@torch.inference_mode(False)
def from_formula(formula: Any, x: Any, *, names: Sequence[str] | None = None, free: bool = True) -> KAN:
    """A trainable `KAN` that equals `formula`. Each function in it is a fixed edge, whose four numbers train.

    Args:
        formula: Text such as `"a * exp(-b)"`, a sympy expression, or a list of either for several outputs.
            Text is parsed as mathematics, and never run. A name such as `a-b` goes in backticks.
        x: `[rows, in]`, which places the grids. The model gets its device, and its dtype if that is float64.
        names: Of the inputs. By default a DataFrame's own, or `x1, x2, ...`.
        free: Whether the other edges start as curves of 0 that can learn a correction, or are removed.

    Example:
        >>> x = torch.rand(100, 2)
        >>> model = from_formula("a * exp(-b)", x, names=["a", "b"])
        >>> torch.allclose(model(x)[:, 0], x[:, 0] * torch.exp(-x[:, 1]))
        True
    """
    width = np.shape(x)[-1] if np.ndim(x) > 1 else 1
    listed = column_names(frame_names(x) if names is None else names, width, distinct=True)
    formulas = formula if isinstance(formula, list | tuple) else [formula]
    outputs, rows = [_parsed(each, listed) for each in formulas], as_rows(x, "x", width).cpu()
    for each, output in zip(formulas, outputs, strict=True):
        if (undefined := ~values(output, rows).isfinite()).any():
            first = int(undefined.nonzero()[0])
            raise ValueError(f"expected {str(each)!r} to be finite on x, but at row {first} it is not")
    depth = max(map(_depth, outputs), default=0)
    if not 0 < depth <= MAX_LAYERS:
        raise ValueError(f"expected a formula that needs from 1 to {MAX_LAYERS} layers, got {depth}")

    layers: list[list[Source]] = [list(outputs)]
    for _ in range(depth - 1):
        layers.insert(0, _sources(_sums(layers[0])))
    products = [sum(isinstance(node, Product) for node in nodes) for nodes in layers]
    widths = [
        (len(nodes) - count, count) if count else len(nodes)
        for nodes, count in zip(layers, products, strict=True)
    ]
    given = x if isinstance(x, Tensor) else torch.empty(0)
    with seeded(0):
        model = KAN([width, *widths], dtype=torch.float64 if given.dtype == torch.float64 else None)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    inputs: list[Source] = list(range(width))
    for block, sources, nodes in zip(model.blocks(), [inputs, *layers], layers, strict=False):
        _wire(block, sources, _sums(nodes), rows)
        if not free and block.mask is not None:
            block.mask.zero_()
    if free:
        fit_grid(model, rows.to(next(model.parameters()).dtype), tolerance=None)
    return model.to(given.device)

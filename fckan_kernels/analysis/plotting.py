"""`plot`: which edges of a network to show, and their curves."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..limits import whole_number
from ..nn.block import Block
from ..nn.network import Network
from .edges import edge_curves, edge_strengths, edge_values
from .probe import as_network, block_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A layer with up to WHOLE edges is drawn whole. A wider one shows its STRONGEST, since more only tangle.
WHOLE, STRONGEST = 40, 16
# Each curve takes matplotlib some milliseconds, so many layers share this many.
TOTAL, FEWEST = 160, 4
POINTS, DOTS = 201, 400
# This share of the data at each end is left out of a curve's range, so that one outlier cannot flatten it.
TRIM = 0.002


class Edge(NamedTuple):
    source: int
    target: int
    strength: float
    xs: np.ndarray
    ys: np.ndarray


def _shown_edges(block: Block, x: Tensor, count: int) -> list[Edge]:
    """The `count` strongest edges of `block`, by target and then by source."""
    strengths = edge_strengths(block, x)
    if not strengths.isfinite().all():
        raise ValueError("expected the model's edges to be finite on x, got NaN or inf")
    chosen = strengths.T.flatten().topk(min(count, strengths.numel())).indices.sort().values
    sources, targets = chosen % block.in_features, chosen // block.in_features
    reads = {term.spec.normalized for term in block.terms}
    seen = (block.normalize(x) if True in reads else x)[:, sources].to(strengths.dtype)
    if block.spec.norm and len(reads) > 1:
        # Its terms read the input before and after the norm, so the edge is no curve of either.
        step = -(-len(x) // DOTS)
        at, values = seen[::step], edge_values(block, x[::step], sources, targets)
    else:
        trim = int(TRIM * len(x))
        low, high = (seen.kthvalue(rank, dim=0).values for rank in (1 + trim, len(x) - trim))
        margin = torch.where(low < high, 0, 0.5 + 1e-3 * low.abs())
        at = torch.lerp(low - margin, high + margin, torch.linspace(0, 1, POINTS).to(low)[:, None])
        values = edge_curves(block, at, sources, targets)
    xs, ys = (each.T.cpu().double().numpy() for each in (at, values))
    columns = (sources.tolist(), targets.tolist(), strengths[sources, targets].tolist(), xs, ys)
    return [Edge(*edge) for edge in zip(*columns, strict=True)]


def _names(argument: str, given: Iterable[Any] | None, count: int, letter: str) -> list[str]:
    if given is None:
        return [f"{letter}{k + 1}" for k in range(count)]
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != count:
        raise ValueError(f"expected {count} {argument}, got {len(names)}")
    return names


@torch.no_grad()
def plot(
    model: Network,
    x: Tensor,
    feature_names: Iterable[Any] | None = None,
    output_names: Iterable[Any] | None = None,
    *,
    max_edges: int | None = None,
    figure: "Figure | None" = None,
) -> "Figure":
    """Draw `model` from left to right, with each edge's curve over the range of `x` and its strength.

    Args:
        feature_names, output_names: Shown as they are, never as TeX. The defaults are `x1, …` and `y1, …`.
        max_edges: How many of each layer's strongest edges to show. By default all of up to 40, or else 16.
        figure: An empty figure to draw on, such as `pyplot.figure()` for `pyplot.show()`.

    Example:
        >>> figure = plot(KAN([2, 5, 1]), torch.rand(100, 2), ["mass", "speed"])
    """
    from .picture import draw

    model = as_network(model, "plot")
    inputs = _names("feature_names", feature_names, model.in_features, "x")
    outputs = _names("output_names", output_names, model.out_features, "y")
    data = block_inputs(model, x)
    sizes = {block: block.in_features * block.spec.nodes for block in data}
    if max_edges is not None:
        counts = dict.fromkeys(data, whole_number("max_edges", max_edges, 1))
    else:
        counts = {block: size if size <= WHOLE else STRONGEST for block, size in sizes.items()}
        if sum(counts.values()) > TOTAL:
            counts = {block: min(count, max(TOTAL // len(data), FEWEST)) for block, count in counts.items()}
    edges = {block: _shown_edges(block, rows, counts[block]) for block, rows in data.items()}
    return draw(model, edges, inputs, outputs, figure)

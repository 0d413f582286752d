"""The edges that a picture shows, with their curves."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...nn.block import Block
from ..edges import edge_curves, edge_values

# How many points a curve is drawn through, and the most rows that are shown for an edge that is drawn as
# dots.
POINTS, DOTS = 201, 400
# This share of the data at each end is left out of a curve's range, so that one outlier cannot flatten it.
TRIM = 0.002


class ShownEdge(NamedTuple):
    source: int
    target: int
    effect: float
    xs: np.ndarray
    ys: np.ndarray
    fixed: str | None
    """The name of the function that it is fixed to."""


def points_over(x: Tensor) -> Tensor:
    """`[POINTS, columns]`: evenly over the range of each column of `x`."""
    trim = int(TRIM * len(x))
    low, high = (x.kthvalue(rank, dim=0).values for rank in (1 + trim, len(x) - trim))
    margin = torch.where(low < high, 0, 0.5 + 1e-3 * low.abs())
    return torch.lerp(low - margin, high + margin, torch.linspace(0, 1, POINTS).to(low)[:, None])


def shown_edges(block: Block, x: Tensor, effects: Tensor, count: int) -> list[ShownEdge]:
    """The `count` strongest edges of `block`, sorted by target and source. Fixed edges rank highest."""
    names = {(edge.source, edge.target): edge.function for edge in block.spec.fixed}
    live = block.live_edges()
    if not live.any():
        return []
    ranks = torch.where(live, effects, -1)
    for ends in names:
        ranks[ends] += 2 * effects.max() + 1
    chosen = ranks.T.flatten().topk(min(count, int(live.sum()))).indices.sort().values
    sources, targets = chosen % block.in_features, chosen // block.in_features
    reads = {term.spec.normalized for term in block.terms}
    seen = block.edge_inputs(x)[:, sources].to(effects.dtype)
    if block.spec.norm and False in reads:
        # Some term reads the input before the norm, so the edge may not be a curve of one variable. It is
        # drawn as dots.
        step = -(-len(x) // DOTS)
        at, values = seen[::step], edge_values(block, x[::step], sources, targets)
    else:
        at = points_over(seen)
        values = edge_curves(block, at, sources, targets)
    xs, ys = (each.T.cpu().double().numpy() for each in (at, values))
    columns = (sources.tolist(), targets.tolist(), effects[sources, targets].tolist(), xs, ys)
    return [ShownEdge(*edge, names.get(edge[:2])) for edge in zip(*columns, strict=True)]

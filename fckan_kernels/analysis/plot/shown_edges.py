"""The edges that a picture shows, with their curves."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...nn.block import Block
from ..edges import edge_curves, edge_strengths, edge_values

POINTS, DOTS = 201, 400
# This share of the data at each end is left out of a curve's range, so that one outlier cannot flatten it.
TRIM = 0.002


class Edge(NamedTuple):
    source: int
    target: int
    strength: float
    xs: np.ndarray
    ys: np.ndarray


def shown_edges(block: Block, x: Tensor, count: int) -> list[Edge]:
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

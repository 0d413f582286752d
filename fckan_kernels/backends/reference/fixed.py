"""Edges that are an elementary function."""

import torch
from torch import Tensor

from ..steps import FixedWiring


def edge_values(t: Tensor, numbers: Tensor, frame: Tensor, wiring: FixedWiring) -> Tensor:
    """`[rows, edges]`: each edge's `a · f(b · (t - centre) · rate + c) + d` at its own column of `t`.

    `numbers` holds each edge's `(a, b, c, d)`, and `frame` its `(centre, rate)`.
    """
    (a, b, c, d), (centre, rate) = numbers.unbind(-1), frame.unbind(-1)
    parts = ((t - centre) * rate * b + c).split([count for _, count in wiring.runs], dim=1)
    return torch.cat([function(u) for (function, _), u in zip(wiring.runs, parts, strict=True)], 1) * a + d


def forward(
    x: Tensor, numbers: Tensor, frame: Tensor, ends: Tensor, wiring: FixedWiring, nodes: int
) -> Tensor:
    """`[rows, in]` to `[rows, nodes]`. `ends` repeats the wiring's sources and targets on the device."""
    sources, targets = ends.unbind(1)
    values = edge_values(x.index_select(1, sources), numbers, frame, wiring)
    return values.new_zeros(values.shape[0], nodes).scatter_add(1, targets.expand_as(values), values)

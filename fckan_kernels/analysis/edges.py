"""The values and strengths of a block's edges.

An edge is everything that one input adds to one sum: all the block's terms, with their base terms, scalers
and the mask, but not the bias. Results are in float32, or in float64 if the block or the data is.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..nn.block import Block
from .curves import Curves, term_curves

# Values held at a time: few enough to stay in cache, enough to hide Python's overhead.
CHUNK = {"cpu": 2**20}
ACCELERATOR_CHUNK = 2**24

Indices = Tensor | Sequence[int]


def _curves(block: Block, x: Tensor) -> list[Curves]:
    curves = [each for term in block.terms for each in term_curves(term, block.mask)]
    dtype = torch.float64 if torch.float64 in (x.dtype, curves[0].weight.dtype) else torch.float32
    return [each.to(dtype) for each in curves]


def _values(curves: Sequence[Curves], raw: Tensor, normalized: Tensor) -> Tensor:
    """`[rows, in]` to `[in, rows, out]`."""
    total = None
    with torch.autocast(raw.device.type, enabled=False):
        for each in curves:
            x = normalized if each.normalized else raw
            total = each(x.T.contiguous().to(each.weight.dtype), total)
    assert total is not None
    return total


def _tiles(
    curves: Sequence[Curves], raw: Tensor, normalized: Tensor
) -> list[list[tuple[Sequence[Curves], Tensor, Tensor]]]:
    """Arguments of `_values` that cover the job, by inputs and then by rows."""
    pairs = max(1, CHUNK.get(raw.device.type, ACCELERATOR_CHUNK) // max(c.working_width for c in curves))
    # Sixteen inputs fill a cache line of a row-major `raw`.
    inputs = min(raw.shape[1], max(16, pairs // max(1, len(raw))))
    rows = max(1, pairs // inputs)
    runs = zip(*(each.split(inputs) for each in curves), strict=True)
    return [
        [(run, *tile) for tile in zip(some.split(rows), some_normalized.split(rows), strict=True)]
        for run, some, some_normalized in zip(
            runs, raw.split(inputs, 1), normalized.split(inputs, 1), strict=True
        )
    ]


def _chosen(block: Block, raw: Tensor, normalized: Tensor, sources: Indices, targets: Indices) -> Tensor:
    ends = [torch.as_tensor(end, device=raw.device) for end in (sources, targets)]
    tiles = _tiles([each.pick(*ends) for each in _curves(block, raw)], raw, normalized)
    return torch.cat([torch.cat([_values(*tile)[..., 0] for tile in run], dim=1) for run in tiles]).T


def edge_values(block: Block, x: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[rows, edges]`: the edges `sources[e]` to `targets[e]` on the block's input `x` (`[rows, in]`)."""
    return _chosen(block, x[:, sources], block.normalize(x)[:, sources], sources, targets)


def edge_curves(block: Block, at: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[points, edges]`: the curve of edge `e` at the points `at[:, e]`, which pass through no norm."""
    return _chosen(block, at, at, sources, targets)


def _absolute_sum(curves: Sequence[Curves], raw: Tensor, normalized: Tensor) -> Tensor:
    return _values(curves, raw, normalized).abs().sum(1)


def edge_strengths(block: Block, x: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean absolute output on the block's input `x`. It has gradients."""
    tiles = _tiles(_curves(block, x), x, block.normalize(x))
    # Backward evaluates each tile again, so that no more than one is ever held.
    again = torch.is_grad_enabled() and len(tiles) * len(tiles[0]) > 1

    def strength(*tile: object) -> Tensor:
        if again:
            return checkpoint(_absolute_sum, *tile, use_reentrant=False, preserve_rng_state=False)
        return _absolute_sum(*tile)  # type: ignore[arg-type]

    return torch.cat([torch.stack([strength(*tile) for tile in run]).sum(0) for run in tiles]) / len(x)

"""The values and strengths of a block's edges.

An edge is everything that one input adds to one sum: all the block's terms, with their base terms, scalers
and the mask, but not the bias. Results are in float32, or in float64 if the block or the data is.
"""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .. import ops
from ..nn.block import Block
from .curves import Curves, term_curves

# Values held at a time: few enough to stay in cache, enough to hide Python's overhead.
CHUNK = {"cpu": 2**20}
ACCELERATOR_CHUNK = 2**24

# The native kernels serve this many inputs a call, and this many edges, when that makes FUSED_WORK values.
FUSED_INPUTS, FUSED_EDGES, FUSED_WORK = 8, 256, 2**17

Indices = Tensor | Sequence[int]


class _Tile(NamedTuple):
    """Some inputs' curves, and some rows (`[rows, in]`) before and after the norm."""

    curves: Sequence[Curves]
    raw: Tensor
    normalized: Tensor
    fused: bool

    def values(self) -> Tensor:
        """`[in, rows, out]`."""
        # The backward pass comes here again, perhaps outside the caller's choice of backend.
        with (
            torch.autocast(self.raw.device.type, enabled=False),
            ops.use_backend("native") if self.fused else nullcontext(),
        ):
            run = Curves.fused if self.fused else Curves.plain
            parts = (
                run(each, (self.normalized if each.normalized else self.raw).T.to(each.weight.dtype))
                for each in self.curves
            )
            return functools.reduce(torch.add, parts)

    def absolute_sum(self) -> Tensor:
        values = self.values()
        return (values.abs() if values.requires_grad else values.abs_()).sum(1)


def _curves(block: Block, x: Tensor) -> list[Curves]:
    curves = [term_curves(term, block.mask) for term in block.terms]
    dtype = torch.float64 if torch.float64 in (x.dtype, curves[0].weight.dtype) else torch.float32
    return [each.to(dtype) for each in curves]


def _tiles(curves: Sequence[Curves], raw: Tensor, normalized: Tensor) -> list[list[_Tile]]:
    """Tiles that cover the job, by inputs and then by rows."""
    (count, width), device, outputs = raw.shape, raw.device.type, curves[0].weight.shape[2]
    inputs = max(1, min(width, FUSED_INPUTS, FUSED_EDGES // outputs))
    # In plain PyTorch an input's basis costs about as much as 32 of its edges.
    worth = inputs == width or count * inputs * max(outputs, 32) >= FUSED_WORK
    fused = worth and all(each.has_kernel for each in curves) and ops.backend_name(device) == "native"
    each_pair = outputs if fused else max(each.working_width for each in curves)
    pairs = max(1, CHUNK.get(device, ACCELERATOR_CHUNK) // each_pair)
    if not fused:
        inputs = min(width, max(16, pairs // max(1, count)))  # sixteen fill a cache line of `raw`
    rows = max(1, pairs // inputs)
    if inputs == width and rows >= count:
        return [[_Tile(curves, raw, normalized, fused)]]
    runs = zip(*(each.split(inputs) for each in curves), strict=True)
    tiles = [
        [part.split(rows) for part in x.split(inputs, 1)]
        for x in ([raw] if normalized is raw else [raw, normalized])
    ]
    return [
        [_Tile(run, before, after, fused) for before, after in zip(raws, normals, strict=True)]
        for run, raws, normals in zip(runs, tiles[0], tiles[-1], strict=True)
    ]


def _chosen(block: Block, raw: Tensor, normalized: Tensor, sources: Indices, targets: Indices) -> Tensor:
    ends = [torch.as_tensor(end, device=raw.device) for end in (sources, targets)]
    tiles = _tiles([each.pick(*ends) for each in _curves(block, raw)], raw, normalized)
    return torch.cat([torch.cat([tile.values()[..., 0] for tile in run], dim=1) for run in tiles]).T


def edge_values(block: Block, x: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[rows, edges]`: the edges `sources[e]` to `targets[e]` on the block's input `x` (`[rows, in]`)."""
    return _chosen(block, x[:, sources], block.normalize(x)[:, sources], sources, targets)


def edge_curves(block: Block, at: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[points, edges]`: the curve of edge `e` at the points `at[:, e]`, which pass through no norm."""
    return _chosen(block, at, at, sources, targets)


def edge_strengths(block: Block, x: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean absolute output on the block's input `x`. It has gradients."""
    tiles = _tiles(_curves(block, x), x, block.normalize(x))
    if len(tiles) == len(tiles[0]) == 1:
        return tiles[0][0].absolute_sum() / len(x)

    def strength(tile: _Tile) -> Tensor:
        if not torch.is_grad_enabled():
            return tile.absolute_sum()
        # The backward pass evaluates each tile again, so that no more than one is ever held.
        return checkpoint(tile.absolute_sum, use_reentrant=False, preserve_rng_state=False)

    return torch.cat([functools.reduce(torch.add, map(strength, run)) for run in tiles]) / len(x)

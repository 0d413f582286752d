"""The values and strengths of a block's edges.

An edge is everything that one input adds to one sum: all the block's terms, with their base terms, scalers
and the mask, but not the bias. Results are in float32, or in float64 if the block or the data is.
"""

import functools
import itertools
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from .. import ops
from ..nn.block import Block
from ..nn.tiles import Tiled, Tiling, split_box
from .curves import Curves, term_curves

# Values held at a time: few enough to stay in cache, enough to hide Python's overhead.
CHUNK = {"cpu": 2**20}
ACCELERATOR_CHUNK = 2**24

# The native kernels serve this many inputs a call, and this many edges, when that makes FUSED_WORK values.
FUSED_INPUTS, FUSED_EDGES, FUSED_WORK = 8, 256, 2**17

Indices = Tensor | Sequence[int]


def _curves(block: Block, x: Tensor) -> list[Curves]:
    curves = [term_curves(term, block.mask) for term in block.terms]
    dtype = torch.float64 if torch.float64 in (x.dtype, curves[0].weight.dtype) else torch.float32
    return [each.to(dtype) for each in curves]


def _values(curves: Sequence[Curves], seen: Sequence[Tensor], fused: bool) -> Tensor:
    """`[in, rows, out]`, from the `[rows, in]` that each of `curves` sees."""
    # The backward pass comes here again, perhaps outside the caller's choice of backend.
    backend, run = (ops.use_backend("native"), Curves.fused) if fused else (nullcontext(), Curves.plain)
    with backend, torch.autocast(seen[0].device.type, enabled=False):
        parts = (run(each, x.T.to(each.weight.dtype)) for each, x in zip(curves, seen, strict=True))
        return functools.reduce(torch.add, parts)


def _tiles(curves: Sequence[Curves], x: Tensor) -> tuple[list[tuple[slice, slice]], bool]:
    """The rows and inputs of tiles that cover `x`, and whether the kernels evaluate them."""
    (count, width), device, outputs = x.shape, x.device.type, curves[0].weight.shape[2]
    inputs = max(1, min(width, FUSED_INPUTS, FUSED_EDGES // outputs))
    # In plain PyTorch an input's basis costs about as much as 32 of its edges.
    worth = inputs == width or count * inputs * max(outputs, 32) >= FUSED_WORK
    fused = worth and all(each.has_kernel for each in curves) and ops.backend_name(device) == "native"
    each_pair = outputs if fused else max(each.working_width for each in curves)
    pairs = max(1, CHUNK.get(device, ACCELERATOR_CHUNK) // each_pair)
    if not fused:
        inputs = min(width, max(16, pairs // max(1, count)))  # sixteen fill a cache line of `x`
    cuts = itertools.product(split_box([width], inputs), split_box([count], pairs // inputs))
    return [(rows, some) for (some,), (rows,) in cuts], fused


def _evaluate(curves: Sequence[Curves], raw: Tensor, normalized: Tensor, summed: bool) -> Tensor:
    """`[in, rows, out]`, or its absolute values `summed` over the rows. One tile is held at a time."""
    seen = [normalized if each.normalized else raw for each in curves]
    tiles, fused = _tiles(curves, raw)
    tensors = [each.tensors() for each in curves]

    def result(curves: Sequence[Curves], seen: Sequence[Tensor]) -> Tensor:
        values = _values(curves, seen, fused)
        return (values.abs() if values.requires_grad else values.abs_()).sum(1) if summed else values

    def of_tile(*parts: Tensor) -> tuple[Tensor]:
        rest = iter(parts[len(seen) :])
        tile = [
            each.having({name: next(rest) for name in own}) for each, own in zip(curves, tensors, strict=True)
        ]
        return (result(tile, parts[: len(seen)]),)

    if len(tiles) <= 1:
        return result(curves, seen)
    flat = [tensor for own in tensors for tensor in own.values()]
    (count, width), outputs = raw.shape, curves[0].weight.shape[2]
    by_input = [(inputs,) for _, inputs in tiles]
    reads = [*(Tiling(x.shape, tiles) for x in seen), *(Tiling(tensor.shape, by_input) for tensor in flat)]
    whole = Tiling((width, count, outputs), [tile[::-1] for tile in tiles])
    return Tiled.apply(
        of_tile, reads, [Tiling((width, outputs), by_input) if summed else whole], *seen, *flat
    )[0]


def _chosen(block: Block, raw: Tensor, normalized: Tensor, sources: Indices, targets: Indices) -> Tensor:
    ends = [torch.as_tensor(end, device=raw.device) for end in (sources, targets)]
    return _evaluate([each.pick(*ends) for each in _curves(block, raw)], raw, normalized, summed=False)[
        ..., 0
    ].T


def edge_values(block: Block, x: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[rows, edges]`: the edges `sources[e]` to `targets[e]` on the block's input `x` (`[rows, in]`)."""
    return _chosen(block, x[:, sources], block.normalize(x)[:, sources], sources, targets)


def edge_curves(block: Block, at: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[points, edges]`: the curve of edge `e` at the points `at[:, e]`, which pass through no norm."""
    return _chosen(block, at, at, sources, targets)


def edge_strengths(block: Block, x: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean absolute output on the block's input `x`. It has gradients."""
    return _evaluate(_curves(block, x), x, block.normalize(x), summed=True) / len(x)

"""The values and sizes of a block's edges.

An edge is everything that one input adds to one sum: all the block's terms, with their base terms, scalers
and the mask, or its fixed function, but not the bias. Results are in float32, or in float64 if the block or
the data is.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from .. import ops
from ..backends.boxes import split_box
from ..nn.block import Block
from ..nn.curves import Curves
from ..ops.tiles import Tiled, Tiling

# How many values one tile holds: few enough to stay in cache, and enough to hide Python's overhead.
CHUNK = {"cpu": 2**20}
ACCELERATOR_CHUNK = 2**24

# One call of the native kernels takes at most FUSED_INPUTS inputs and FUSED_EDGES edges. They are used if one
# call covers all the inputs, or computes at least FUSED_WORK values.
FUSED_INPUTS, FUSED_EDGES, FUSED_WORK = 8, 256, 2**17

Indices = Tensor | Sequence[int]
Reduce = Callable[..., Tensor]
"""Sums edge values `[in, rows, out]` over the rows. It also gets the same tile of other tensors."""


def _curves(block: Block, x: Tensor) -> list[Curves]:
    curves = [term.curves(block.mask) for term in block.terms]
    dtype = torch.float64 if torch.float64 in (x.dtype, curves[0].weight.dtype) else torch.float32
    return [each.to(dtype) for each in curves]


def _values(curves: Sequence[Curves], seen: Sequence[Tensor], fused: bool) -> Tensor:
    """The edges' values, `[in, rows, out]`. `seen` has the `[rows, in]` input of each of `curves`."""
    # The backward pass runs this again, perhaps outside the caller's choice of backend.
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
        inputs = min(width, max(16, pairs // max(1, count)))  # 16 inputs fill a cache line of `x`
    cuts = itertools.product(split_box([width], inputs), split_box([count], pairs // inputs))
    return [(rows, some) for (some,), (rows,) in cuts], fused


def _evaluate(
    curves: Sequence[Curves],
    rescaled: Tensor,
    normalized: Tensor,
    reduce: Reduce | None = None,
    by_row: Sequence[Tensor] = (),
    by_input: Sequence[Tensor] = (),
) -> Tensor:
    """The edges' `values` as `[in, rows, out]`, or else `reduce(values, *by_row, *by_input)`.

    Only one tile is evaluated at a time.
    """
    seen = [normalized if each.normalized else rescaled for each in curves]
    tiles, fused = _tiles(curves, rescaled)
    tensors = [each.tensors() for each in curves]

    def result(curves: Sequence[Curves], seen: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
        values = _values(curves, seen, fused)
        return values if reduce is None else reduce(values, *others)

    def of_tile(*parts: Tensor) -> tuple[Tensor]:
        rest = iter(parts[len(seen) :])
        tile = [
            each.having({name: next(rest) for name in own}) for each, own in zip(curves, tensors, strict=True)
        ]
        return (result(tile, parts[: len(seen)], list(rest)),)

    if len(tiles) <= 1:
        return result(curves, seen, [*by_row, *by_input])
    flat = [tensor for own in tensors for tensor in own.values()]
    (count, width), outputs = rescaled.shape, curves[0].weight.shape[2]
    rows, inputs = ([(tile[axis],) for tile in tiles] for axis in (0, 1))
    groups = ((seen, tiles), (flat, inputs), (by_row, rows), (by_input, inputs))
    reads = [Tiling(tensor.shape, parts) for group, parts in groups for tensor in group]
    whole = Tiling((width, count, outputs), [tile[::-1] for tile in tiles])
    written = whole if reduce is None else Tiling((width, outputs), inputs)
    return Tiled.apply(of_tile, reads, [written], *seen, *flat, *by_row, *by_input)[0]


def _chosen(
    block: Block, t: Tensor, seen: tuple[Tensor, Tensor], sources: Indices, targets: Indices
) -> Tensor:
    """The values of the edges from `sources` to `targets`, as `[rows, edges]`.

    A fixed edge reads its column of `t`. A term reads its column of `seen`, the input before or after the
    norm.
    """
    ends = torch.stack([torch.as_tensor(end, device=t.device) for end in (sources, targets)], dim=1)
    values = _evaluate([each.pick(*ends.T) for each in _curves(block, t)], *seen)[..., 0].T
    if block.fixed is None:
        return values
    columns, edges = (ends[:, None] == block.fixed.ends).all(2).nonzero().unbind(1)
    at = t.new_ones(len(t), len(block.fixed.specs)).index_copy(1, edges, t[:, columns])
    return values.index_add(1, columns, block.fixed.values(at)[:, edges].to(values.dtype))


def edge_values(block: Block, x: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[rows, edges]`: the edges `sources[e]` to `targets[e]` on the block's input `x` (`[rows, in]`)."""
    seen = block.rescale(x)[:, sources], block.normalize(x)[:, sources]
    return _chosen(block, block.edge_inputs(x)[:, sources], seen, sources, targets)


def edge_curves(block: Block, t: Tensor, sources: Indices, targets: Indices) -> Tensor:
    """`[points, edges]`: the curve of edge `e` at `t[:, e]`, which are values of `block.edge_inputs`."""
    affine = None if block.spec.norm else block.input_affine
    u = t if affine is None else torch.addcmul(affine.shift[sources], affine.scale[sources], t)
    return _chosen(block, t, (u, u), sources, targets)


def edges_by_input(block: Block, x: Tensor) -> Iterator[Tensor]:
    """For each input in turn, `[rows, nodes]`: the edges that leave it, on the block's input `x`."""
    rescaled, normalized, fixed = block.rescale(x), block.normalize(x), block.fixed
    fixed_values = None if fixed is None else fixed.values(block.edge_inputs(x)[:, fixed.ends[:, 0]])
    for source, curves in enumerate(zip(*(each.split(1) for each in _curves(block, x)), strict=True)):
        values = _evaluate(curves, rescaled[:, source, None], normalized[:, source, None])[0]
        if fixed is not None and fixed_values is not None:
            own = fixed.ends[:, 0] == source
            values = values.index_add(1, fixed.ends[own, 1], fixed_values[:, own].to(values.dtype))
        yield values


def _row_means(
    block: Block, x: Tensor, reduce: Reduce, by_row: Sequence[Tensor] = (), by_input: Sequence[Tensor] = ()
) -> Tensor:
    """`[in, nodes]`: `reduce` of each edge's values, divided by the number of rows."""
    sums = _evaluate(_curves(block, x), block.rescale(x), block.normalize(x), reduce, by_row, by_input)
    if block.fixed is not None:
        sources, targets = block.fixed.ends.unbind(1)
        values = block.fixed.values(block.edge_inputs(x)[:, sources]).to(sums.dtype)
        others = [each[:, targets] for each in by_row] + [each[None, sources, targets] for each in by_input]
        sums = sums.index_put((sources, targets), reduce(values[None], *others)[0])
    return sums / len(x)


def edge_strengths(block: Block, x: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean absolute output on the block's input `x`. It has gradients."""
    return _row_means(
        block, x, lambda values: (values.abs() if values.requires_grad else values.abs_()).sum(1)
    )


def edge_means(block: Block, x: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean output on the block's input `x`."""
    return _row_means(block, x, lambda values: values.sum(1))


def edge_mean_squares(block: Block, x: Tensor, factors: Tensor, centres: Tensor) -> Tensor:
    """`[in, nodes]`: each edge's mean of `((edge - centres) · factors)²` over the rows.

    `centres` is `[in, nodes]` and `factors` is `[rows, nodes]`.
    """

    def reduce(values: Tensor, factors: Tensor, centres: Tensor) -> Tensor:
        if values.requires_grad:
            return ((values - centres[:, None]) * factors).square().sum(1)
        return values.sub_(centres[:, None]).mul_(factors).square_().sum(1)

    return _row_means(block, x, reduce, [factors], [centres])

"""Bringing inputs in any units to where a block's curves are."""

import torch
from torch import Tensor

from ..functions.grid_basis import DEFAULT_RANGE
from ..nn import Network
from ..nn.block import Block
from ..nn.curves import moved_points
from ..nn.nodes import InputAffine
from ..nn.term import Term

# An input misses a range if less than this share of its rows lies inside, or it spans under this share of it.
MIN_INSIDE, MIN_SPAN = 0.5, 0.15
# Data this many times the bulk's width away from the bulk is an outlier.
OUTLIER = 2.0
# A column that spans fewer roundings than this is constant.
CONSTANT_ROUNDINGS = 8


def _misses(u: Tensor, low: Tensor | float, high: Tensor | float, hidden: bool) -> Tensor:
    """`[in]`. A `hidden` node may be as still as it likes, since training moves it."""
    outside = ((u >= low) & (u <= high)).sum(0) < MIN_INSIDE * len(u)
    span = u.amax(0) - u.amin(0)
    return outside if hidden else outside | ((span > 0) & (span < MIN_SPAN * (high - low)))


def _misses_grid(term: Term, u: Tensor, hidden: bool) -> Tensor:
    assert term.grid is not None
    low, high = term.grid.function.bounds(term.grid.points).unbind(1)
    return _misses(term.grid(u), low, high, hidden)


def _centre_and_half_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column, far outliers aside, in float64 on the CPU. A constant one has a half-range of 0."""
    ordered, rounding = x.cpu().double().sort(dim=0).values, torch.finfo(x.dtype).eps * CONSTANT_ROUNDINGS
    tail = len(x) // 20
    low, bulk_low, bulk_high, high = ordered[[0, tail, -1 - tail, -1]]
    margin = torch.where(bulk_high > bulk_low, OUTLIER * (bulk_high - bulk_low), torch.inf)
    low, high = low.maximum(bulk_low - margin), high.minimum(bulk_high + margin)
    centre, half_range = (low + high) / 2, (high - low) / 2
    return centre, torch.where(half_range > min(rounding, 1e-3) * centre.abs() + 1e-30, half_range, 0)


def missed_inputs(block: Block, x: Tensor, hidden: bool = False, *, by_grids: bool = True) -> Tensor:
    """`[in]`: the inputs `x` (`[rows, in]`) that lie away from the block's curves.

    That is its grids, if it has any and `by_grids`. Otherwise it is the few units about 0 in which SiLU
    bends, wavelets start and the series vary.
    """
    u, grids = block.rescale(x), [term for term in block.terms if term.grid is not None]
    if by_grids and block.spec.norm:
        return torch.zeros_like(u[0], dtype=torch.bool)
    if by_grids and grids:
        missed = torch.stack([_misses_grid(term, u, hidden) for term in grids]).all(0)
    else:
        missed = _misses(u, *DEFAULT_RANGE, hidden)
    return missed if block.mask is None or block.spec.norm else missed & block.mask.any(1)


@torch.no_grad()
def rescale_inputs(block: Block, x: Tensor, chosen: Tensor) -> None:
    """Have the block read the `chosen` (`[in]`, boolean) columns of `x` as if they spanned -1 to 1."""
    if not chosen.any():
        return
    if block.input_affine is None:
        block.input_affine = InputAffine(block.in_features, **block.factory).train(block.training)
    affine, (centre, half_range) = block.input_affine, _centre_and_half_range(x[:, chosen])
    # A constant column says nothing of its scale, but for its size.
    scale = (1 / torch.where(half_range > 0, half_range, centre.abs().clamp(min=1))).to(affine.scale)
    affine.scale[chosen], affine.shift[chosen] = scale, (-centre * scale.cpu().double()).to(affine.shift)
    affine.record()


def _move_grids(block: Block, x: Tensor, hidden: bool) -> None:
    """Lay each grid that misses its input over it. The curves go with the grid."""
    for term in (term for term in block.terms if term.grid is not None):
        u = block.normalize(x) if term.spec.normalized else block.rescale(x)
        if (missed := _misses_grid(term, u, hidden)).any():
            points, function = term.grid.points.cpu().double(), term.grid.function
            centre, half_range = (each[:, None] for each in _centre_and_half_range(u))
            half_range = half_range.clamp(min=1) if hidden else torch.where(half_range > 0, half_range, 1)
            bounds = function.bounds(points)
            zoom = bounds.diff() / (2 * half_range)
            moved = moved_points(function, points, zoom, bounds.mean(1, keepdim=True) - zoom * centre)
            term.grid.place(torch.where(missed[:, None].cpu(), moved, points))


def _trains(block: Block) -> bool:
    return all(parameter.requires_grad for parameter in block.parameters())


@torch.no_grad()
def follow_inputs(model: Network, x: Tensor, *, by_grids: bool) -> bool:
    """If `x` misses the first layer, lay every layer's curves over its inputs. Returns whether it did.

    That changes the model's function, so it is for the start of a fit. Frozen layers stay.
    """
    first = [branch[0] for branch in model.stages[0].branches]
    free = [block for block in first if _trains(block)]
    if any(block.spec.norm_from is not None for block in first) and len(free) < len(first):
        return False
    if not any(missed_inputs(block, x, by_grids=by_grids).any() for block in free):
        return False

    def follow(block: Block, rows: Tensor, hidden: bool) -> None:
        if not (hidden and block.spec.norm):
            rescale_inputs(block, rows, missed_inputs(block, rows, hidden, by_grids=False))
        _move_grids(block, rows, hidden)

    for block in free:
        follow(block, x, hidden=False)
    later = (block for block in model.blocks() if block not in first and _trains(block))
    hooks = [block.register_forward_pre_hook(lambda b, args: follow(b, args[0], True)) for block in later]
    try:
        model(x)
    finally:
        for hook in hooks:
            hook.remove()
    return True

"""Bringing inputs in any units to where a block's curves are."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..functions.grid_basis import DEFAULT_RANGE
from ..nn import Network
from ..nn.block import Block
from ..nn.curves import moved_points
from ..nn.nodes import InputAffine
from ..nn.state.devices import on_cpu
from ..nn.term import Term

# A value is an outlier if it lies this many times the width of the middle 90 % beyond them.
OUTLIER = 2.0
# A column is constant if its range is below this many rounding errors of its values.
CONSTANT_ROUNDINGS = 8


class Cover(NamedTuple):
    """An input misses a range if fewer than `inside` of its rows lie in it, or it spans less than `span`."""

    inside: float
    span: float

    def misses(self, u: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
        span = u.amax(0) - u.amin(0)
        outside = ((u >= low) & (u <= high)).sum(0) < self.inside * len(u)
        return outside | ((span > 0) & (span < self.span * (high - low)))

    def misses_grid(self, term: Term, u: Tensor) -> Tensor:
        assert term.grid is not None
        return self.misses(term.grid(u), *term.grid.function.bounds(term.grid.points).unbind(1))


# Moving a model's curves changes its function. A model that may have learned something is therefore moved
# only if its inputs miss by `ROUGH`, and a new one already if they miss by `CLOSE`. A hidden node is not
# rescaled for having a narrow range, since training widens it.
ROUGH, CLOSE, HIDDEN = Cover(0.5, 0.15), Cover(0.98, 0.5), Cover(0.5, 0.0)
# An equation's points are its whole domain, so its grids need no margin for new rows.
FULL = Cover(0.98, 0.95)


def _centre_and_half_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's centre and half-range without far outliers, in float64 on the CPU. A constant has 0."""
    ordered, rounding = on_cpu(x).sort(dim=0).values, torch.finfo(x.dtype).eps * CONSTANT_ROUNDINGS
    tail = len(x) // 20
    low, bulk_low, bulk_high, high = ordered[[0, tail, -1 - tail, -1]]
    margin = torch.where(bulk_high > bulk_low, OUTLIER * (bulk_high - bulk_low), torch.inf)
    low, high = low.maximum(bulk_low - margin), high.minimum(bulk_high + margin)
    centre, half_range = (low + high) / 2, (high - low) / 2
    return centre, torch.where(half_range > min(rounding, 1e-3) * centre.abs() + 1e-30, half_range, 0)


def _with_grids(block: Block) -> list[Term]:
    return [term for term in block.terms if term.grid is not None]


def _wired(block: Block, inputs: Tensor) -> Tensor:
    """`inputs` (`[in]`, boolean) without those whose edges have all been removed."""
    return inputs if block.mask is None or block.spec.norm else inputs & block.mask.any(1)


def missed_inputs(block: Block, x: Tensor, cover: Cover = ROUGH) -> Tensor:
    """`[in]`: the columns of `x` that miss the block's grids. None does if the block has a norm.

    A block with no grid is taken to cover `DEFAULT_RANGE`, where SiLU bends, wavelets start and series vary.
    """
    u = block.rescale(x)
    if block.spec.norm:
        return torch.zeros_like(u[0], dtype=torch.bool)
    missed = [cover.misses_grid(term, u) for term in _with_grids(block)] or [cover.misses(u, *DEFAULT_RANGE)]
    return _wired(block, torch.stack(missed).all(0))


@torch.no_grad()
def rescale_inputs(block: Block, x: Tensor, chosen: Tensor) -> None:
    """Have the block read the `chosen` (`[in]`, boolean) columns of `x` as if they spanned -1 to 1."""
    if block.input_affine is None:
        block.input_affine = InputAffine(block.in_features, **block.factory).train(block.training)
    affine, (centre, half_range) = block.input_affine, _centre_and_half_range(x[:, chosen])
    # A constant column has no range, so its size stands in.
    scale = (1 / torch.where(half_range > 0, half_range, centre.abs().clamp(min=1))).to(affine.scale.dtype)
    affine.scale[chosen] = scale.to(x.device)
    affine.shift[chosen] = (-centre * scale).to(scale.dtype).to(x.device)
    affine.record()


def _move_grid(term: Term, chosen: Tensor, zoom: Tensor, offset: Tensor) -> None:
    """Move the `chosen` inputs' curves, to draw at `u` what they drew at `u * zoom + offset` (`[in]`)."""
    assert term.grid is not None
    points = on_cpu(term.grid.points)
    moved = moved_points(term.grid.function, points, on_cpu(zoom)[:, None], on_cpu(offset)[:, None])
    term.grid.place(torch.where(chosen[:, None].cpu(), moved, points))


def _scale_and_shift(block: Block, x: Tensor) -> tuple[Tensor, Tensor]:
    affine, ones = block.input_affine, x.new_ones(block.in_features)
    return (ones, 0 * ones) if affine is None else (affine.scale.clone(), affine.shift.clone())


def _follow(block: Block, x: Tensor, chosen: Tensor, cover: Cover) -> None:
    """Rescale the `chosen` inputs. Grids that covered their data still do, and the others move to it."""
    if chosen.any():
        terms = [] if block.spec.norm else _with_grids(block)
        placed = [~cover.misses_grid(term, block.rescale(x)) for term in terms]
        old_scale, old_shift = _scale_and_shift(block, x)
        rescale_inputs(block, x, chosen)
        scale, shift = _scale_and_shift(block, x)
        for term, stays in zip(terms, placed, strict=True):
            _move_grid(term, chosen & stays, old_scale / scale, old_shift - shift * old_scale / scale)
    for term in [] if block.spec.norm else _with_grids(block):
        assert term.grid is not None
        if (missed := cover.misses_grid(term, u := block.rescale(x))).any():
            centre, half_range = _centre_and_half_range(u)
            half_range = (
                half_range.clamp(min=1) if cover is HIDDEN else torch.where(half_range > 0, half_range, 1)
            )
            low, high = term.grid.function.bounds(on_cpu(term.grid.points)).unbind(1)
            zoom = (high - low) / (2 * half_range)
            _move_grid(term, missed, zoom, (low + high) / 2 - zoom * centre)


def _far_from_zero(block: Block, x: Tensor, cover: Cover) -> Tensor:
    return _wired(block, cover.misses(block.rescale(x), *DEFAULT_RANGE))


def _trains(block: Block) -> bool:
    return all(parameter.requires_grad for parameter in block.parameters())


@torch.no_grad()
def follow_inputs(model: Network, x: Tensor, *, by_grids: bool, cover: Cover = CLOSE) -> bool:
    """If `x` misses the first layer, lay every layer's curves over its inputs. Returns whether it did.

    That changes the model's function, so it is for the start of a fit. `by_grids` is for a model that has
    learned something: it stays unless it is far off its grids. Frozen layers always stay. If the model is
    moved, its first layer's grids end up covering `x` as well as `cover` asks.
    """
    first = [branch[0] for branch in model.stages[0].branches]
    free = [block for block in first if _trains(block)]
    if len(free) < len(first) and any(block.spec.norm_from is not None for block in first):
        return False
    if by_grids and not any(missed_inputs(block, x).any() for block in free):
        return False
    chosen = {block: missed_inputs(block, x, CLOSE) | _far_from_zero(block, x, ROUGH) for block in free}
    if not any(each.any() for each in chosen.values()):
        return False
    for block in free:
        _follow(block, x, chosen[block], cover)

    def follow_hidden(block: Block, arguments: tuple[Tensor, ...]) -> None:
        if not block.spec.norm:
            _follow(block, arguments[0], _far_from_zero(block, arguments[0], HIDDEN), HIDDEN)

    later = (block for block in model.blocks() if block not in first and _trains(block))
    hooks = [block.register_forward_pre_hook(follow_hidden) for block in later]
    try:
        model(x)
    finally:
        for hook in hooks:
            hook.remove()
    return True

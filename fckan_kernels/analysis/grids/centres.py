"""Where the grids of bumps go: `rbf`, `rswaf`, `relu` and users' own.

Bumps add up to a smooth curve only when evenly spaced, so these grids move and stretch as a whole.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...functions import RadialBasis
from ...limits import MAX_GRID_SIZE
from .placement import (
    Placement,
    Spread,
    everywhere,
    resized,
    same_range,
    steps_across,
    unmoved,
    widened_bounds,
)

# The sizes that `fit_grid` tries, as multiples of the old one.
GROWTH = (1.0, 1.5, 2.2, 4.0, 8.0)
# The most intervals that a grid may gain. Data that needs more is on another scale than the curves.
MAX_ADDED = 128
# How many grid steps beyond their range the old curves still count as more than zero.
TAIL = 3.0
# Centres go this many steps past the data, because the last bump has no neighbour to help it.
OVERHANG = 1.0


def _over(old: Placement, sizes: Tensor, bounds: Tensor, overhang: float = 0.0) -> Placement:
    """An even grid of `sizes` intervals that covers `bounds`, and up to `overhang` steps beyond them."""
    function = resized(old.function, sizes)
    if not isinstance(function, RadialBasis):
        return Placement(function, function.grid_over(bounds))
    steps = steps_across(function, len(sizes))
    margin = (steps / 6).clamp(max=overhang)
    step = bounds.diff() / (steps - 2 * margin)
    points = function.grid_over(bounds + step * margin * bounds.new_tensor([-1, 1]))
    # A bump keeps its old width, limited to between one new step and its old ratio of width to step.
    width = 1 / old.points[:, :1]
    scaled = step * width / old.step
    points[:, :1] = 1 / width.clamp(step.minimum(scaled), step.maximum(scaled))
    return Placement(function, points)


def _union(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first[:, 0].minimum(second[:, 0]), first[:, 1].maximum(second[:, 1])], dim=1)


def _support(old: Placement) -> Tensor:
    return widened_bounds(old, TAIL if isinstance(old.function, RadialBasis) else old.function.spline_order)


def _data_range(old: Placement, spread: Spread) -> Tensor:
    """The data's range, without outliers that the old curves do not reach either."""
    return spread.range.clamp(*_union(spread.fences, _support(old)).T[..., None])


def _extended(old: Placement, spread: Spread, sizes: Tensor, note: str | None) -> Placement:
    """The old bumps, with new ones at the same spacing on the sides where the data is."""
    added = (sizes - old.sizes)[:, None]
    beyond = ((_data_range(old, spread) - old.bounds) * old.points.new_tensor([-1, 1])).clamp(
        min=0
    ) + old.step
    left = (added * beyond[:, :1] / beyond.sum(1, keepdim=True)).round()
    placed = _over(old, sizes, old.bounds + old.step * torch.cat([-left, added - left], dim=1))
    return placed._replace(exact_on=everywhere(old), shift=left.long(), note=note)


def to_data(old: Placement, spread: Spread) -> Iterator[Placement]:
    """Ever larger grids on the data. The last only adds to the old bumps."""
    bounds, most = _data_range(old, spread), (old.sizes + MAX_ADDED).clamp(max=MAX_GRID_SIZE)
    missing = int(
        ((_union(bounds, old.bounds).diff() - old.bounds.diff()) / old.step).clamp(max=1e6).ceil().max()
    )
    extended = (old.sizes + missing).minimum(most)
    for factor in GROWTH:
        sizes = (old.sizes * factor).ceil().long().minimum(most)
        if factor > GROWTH[2] and (sizes >= extended).all():
            break
        yield (moved := _over(old, sizes, bounds, OVERHANG))
        if same_range(old, moved):
            yield unmoved(old)
            return
    note = "covers only part of the data's range" if missing > MAX_ADDED else None
    yield _extended(old, spread, extended, note)


def to_size(old: Placement, spread: Spread, sizes: Tensor) -> Iterator[Placement]:
    """Grids of `sizes` intervals: over the old range and the data near it, then over the data alone."""
    support = _support(old).T[..., None]
    data = (spread.range + old.step * old.points.new_tensor([-0.5, 0.5])).clamp(*support)
    yield _over(old, sizes, _union(old.bounds, data), OVERHANG)
    near = spread.range.clamp(*support)
    yield _over(old, sizes, torch.where(near.diff() > 0, near, old.bounds), OVERHANG)
    if (sizes >= old.sizes).all():
        yield _extended(old, spread, sizes, "became wider instead of finer")

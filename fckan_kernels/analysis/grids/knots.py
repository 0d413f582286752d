"""Where B-splines' knots go. A grid that holds all the old knots draws the old curves exactly."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...functions import BSpline
from ...limits import MAX_GRID_SIZE
from .placement import Placement, Spread, everywhere, interpolate, resized, same_range, unmoved

# The sizes that `fit_grid` tries, as multiples of the old one.
GROWTH = (1.0, 1.5, 2.2)
# Knots that would all lie within this many intervals of even ones are made even, which is faster.
NEARLY_EVEN = 0.15
# `refine` also divides an interval beyond the range if it holds this share of an average interval's data.
OCCUPIED = 0.25
# A grid is worth moving if one interval holds more than this many times its share of the data.
CROWDED = 2.0


def _knots(grid: Placement) -> Tensor:
    assert isinstance(grid.function, BSpline)
    return grid.function.knots(grid.points)


def _counting(last: Tensor) -> Tensor:
    """`0, 1, …` on each row, stopping at its `last` (`[in, 1]`) and as long as the longest."""
    return torch.arange(int(last.max()) + 1).minimum(last)


def _divide(breaks: Tensor, needed: Tensor, shares: Tensor, total: Tensor) -> Tensor:
    """The ends of `total` intervals: one for each `needed` gap of `breaks`, the rest by `shares`."""
    spare = total - needed.sum(1, keepdim=True)
    ends = needed.cumsum(1) + (shares.cumsum(1) / shares.sum(1, keepdim=True) * spare).round()
    return interpolate(_counting(total).double(), torch.nn.functional.pad(ends, (1, 0)), breaks)


def _padded(knots: Tensor, last: Tensor, columns: int) -> Tensor:
    """`knots` up to each row's `last`, then ascending filler, which only padding coefficients read."""
    index = torch.arange(columns)
    step = (knots.gather(1, last) - knots[:, :1]) / last
    return knots.gather(1, index.minimum(last)) + step * (index - last).clamp(min=0)


def _around(inner: Tensor, sizes: Tensor, old: Placement, exact_on: Tensor | None = None) -> Placement:
    """The grid whose range has the knots `inner`."""
    order, last = old.function.spline_order, sizes[:, None]
    low, high, near = inner[:, :1], inner.gather(1, last), last.clamp(max=2)
    left, right = (inner.gather(1, near) - low) / near, (high - inner.gather(1, last - near)) / near
    index = torch.arange(-order, inner.shape[1] + order)
    knots = inner.gather(1, index.clamp(min=0).minimum(last))
    knots = knots + left * index.clamp(max=0) + right * (index - last).clamp(min=0)
    # The first and last knot do not affect the curves inside the range. Keeping them as far out as the old
    # ones makes the curves fade slowly outside it.
    old_knots, old_last = _knots(old), old.sizes[:, None] + 2 * order
    knots[:, :1] = knots[:, :1].minimum(old_knots[:, :1])
    knots = torch.where(index >= last + order, knots.maximum(old_knots.gather(1, old_last)), knots)
    function = resized(old.function, sizes, uneven=True)
    return Placement(function, _padded(knots, last + 2 * order, len(index)), exact_on)


def _at_quantiles(old: Placement, spread: Spread, sizes: Tensor) -> Placement:
    along = _counting(sizes[:, None]).double() / sizes[:, None]
    inner = interpolate(along, spread.ranks, spread.values)
    offsets = (inner - spread.range[:, :1]) / spread.range.diff() - along
    if (offsets.abs() * sizes[:, None]).max() > NEARLY_EVEN:
        return _around(inner, sizes, old)
    function = resized(old.function, sizes, uneven=False)
    return Placement(function, function.grid_over(spread.range))


def _crowded(old: Placement, spread: Spread) -> bool:
    """Whether an interval of the old grid, or a side of it, has far more than its share of the data."""
    ranks = interpolate(_knots(old).clamp(*old.bounds.T[..., None]), spread.values, spread.ranks)
    shares = ranks.diff(prepend=torch.zeros_like(ranks[:, :1]), append=torch.ones_like(ranks[:, :1]))
    return bool((shares * old.sizes[:, None]).max() > CROWDED)


def to_data(old: Placement, spread: Spread) -> Iterator[Placement]:
    """Ever larger grids on the data. The last also keeps the old knots that lie among the data."""
    for factor in GROWTH:
        sizes = (old.sizes * factor).ceil().long().clamp(max=MAX_GRID_SIZE)
        yield (moved := _at_quantiles(old, spread, sizes))
        if same_range(old, moved) and not _crowded(old, spread):
            yield unmoved(old)
            return
    low, high = spread.range.T[..., None]
    breaks = torch.cat([low, _knots(old).clamp(low, high), high], dim=1)
    needed = (breaks[:, 1:] > low) & (breaks[:, :-1] < high)
    sizes = old.sizes + needed.sum(1).max() - 1
    if sizes.max() <= MAX_GRID_SIZE:
        ranks = interpolate(breaks, spread.values, spread.ranks)
        inner = interpolate(_divide(ranks, needed, ranks.diff(), sizes[:, None]), spread.ranks, spread.values)
        yield _around(inner, sizes, old, exact_on=spread.range)


def _inserted(old: Placement, spread: Spread, sizes: Tensor) -> Tensor:
    """The old knots, outer ones included, with their intervals divided."""
    order, knots, before = old.function.spline_order, _knots(old), old.sizes[:, None]
    index = torch.arange(knots.shape[1] - 1)
    needed = index < before + 2 * order
    held = torch.searchsorted(spread.values.contiguous(), knots.contiguous()).diff() / spread.values.shape[1]
    outer = (held * before).clamp(max=1) * (held * before >= OCCUPIED)
    shares = torch.where((index >= order) & (index < before + order), 1, outer) * needed * (knots.diff() > 0)
    return _divide(knots, needed, shares.double(), sizes[:, None].maximum(before) + 2 * order)


def _thinned(old: Placement, sizes: Tensor) -> Tensor:
    """Fewer knots, as densely placed as the old ones, between the old outer knots."""
    order, knots, before, after = old.function.spline_order, _knots(old), old.sizes[:, None], sizes[:, None]
    index = _counting(after + 2 * order).double()
    at = index + (index - order).clamp(min=0).minimum(after) * (before - after) / after
    return interpolate(at, torch.arange(knots.shape[1]).to(knots).expand_as(knots), knots)


def to_size(old: Placement, spread: Spread, sizes: Tensor) -> Iterator[Placement]:
    """Grids of `sizes` intervals. The first is exact on every input that gains some."""
    function, finer = resized(old.function, sizes, uneven=True), sizes >= old.sizes
    last, columns = sizes[:, None] + 2 * function.spline_order, function.grid_columns
    inserted = _padded(_inserted(old, spread, sizes), last, columns)
    if finer.all():
        yield Placement(function, inserted, everywhere(old))
        return
    assert isinstance(old.function, BSpline)
    if not old.function.uneven and not finer.any():
        even = resized(old.function, sizes)
        yield Placement(even, even.grid_over(old.bounds))
    thinned = _padded(_thinned(old, sizes), last, columns)
    yield Placement(function, torch.where(finer[:, None], inserted, thinned))
    yield _at_quantiles(old, spread, sizes)

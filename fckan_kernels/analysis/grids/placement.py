"""A grid that a term could have, and the measures of the data that choose it.

Everything here is float64 on the CPU, with one row for each input, in the units of the term's input.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...functions import GridBasis, RadialBasis
from ...nn.curves import Curves, moved_points
from ...training.input_units import OUTLIER

# The share of the knots that are spread evenly instead of by quantiles, so that sparse stretches get some.
EVEN_SHARE = 0.2
# Knots in a tight cluster are at most this many times as dense as over the bulk, or slopes would be huge.
MAX_DENSITY = 50
# A column counts as constant if its range is under this many machine epsilons of its size.
CONSTANT_ROUNDINGS = 64
# The least width of a hidden node's grid, since training widens a node's range however narrow it is now.
MIN_HIDDEN_RANGE = 0.1
# A grid whose ends are off by less than this share of its range is not worth enlarging in order to move it.
SAME_RANGE = 0.1


class Placement(NamedTuple):
    function: GridBasis
    points: Tensor
    exact_on: Tensor | None = None
    """`[in, 2]`: the range over which this grid can draw the old curves without error."""
    shift: Tensor | None = None
    """`[in, 1]`: if this is the old grid with curves added at its ends, the number added before it."""
    note: str | None = None
    """What to warn of, if this is not the grid that was asked for."""

    @property
    def sizes(self) -> Tensor:
        return self.function.sizes(len(self.points))

    @property
    def bounds(self) -> Tensor:
        return self.function.bounds(self.points)

    @property
    def step(self) -> Tensor:
        """`[in, 1]`: the mean distance between knots or centres."""
        return self.bounds.diff() / steps_across(self.function, len(self.points))


def steps_across(function: GridBasis, inputs: int) -> Tensor:
    """`[in, 1]`: the number of gaps between knots or centres inside the range."""
    extra = function.spline_order - 1 if isinstance(function, RadialBasis) else 0
    return function.sizes(inputs)[:, None] + extra


def everywhere(old: Placement) -> Tensor:
    return old.points.new_tensor([-torch.inf, torch.inf]).expand(len(old.points), 2)


def unmoved(old: Placement) -> Placement:
    return old._replace(exact_on=everywhere(old), shift=torch.zeros_like(old.sizes)[:, None])


def same_range(old: Placement, new: Placement) -> bool:
    return bool(((old.bounds - new.bounds).abs() <= SAME_RANGE * new.bounds.diff()).all())


def resized(function: GridBasis, sizes: Tensor, **changes: Any) -> GridBasis:
    same = bool((sizes == sizes[0]).all())
    return function.replace(grid_size=int(sizes[0]) if same else sizes.tolist(), **changes)


def current(curves: Curves) -> Placement:
    """Where the grid of `curves` now is, with what a learned grid has learned multiplied in."""
    function, points, zoom, offset = curves.function, curves.points, curves.zoom, curves.offset
    assert isinstance(function, GridBasis) and points is not None
    if zoom is None or offset is None:
        return Placement(function, points)
    return Placement(function, moved_points(function, points, zoom, offset))


def widened_bounds(grid: Placement, steps: float) -> Tensor:
    """`[in, 2]`: the range, and that many steps, or widths of a wider bump, on each side."""
    step = grid.step
    if isinstance(grid.function, RadialBasis):
        step = step.maximum(1 / grid.points[:, :1].abs())
    return grid.bounds + step * step.new_tensor([-steps, steps])


def spread_sample(ordered: Tensor, count: int, tails: bool = False) -> Tensor:
    """At most `count` columns of `ordered`, ends included. With `tails` they crowd towards the ends."""
    if ordered.shape[1] <= count:
        return ordered.double()
    along = torch.linspace(0, 1, count, dtype=torch.float64, device=ordered.device)
    along = (1 - torch.cos(torch.pi * along)) / 2 if tails else along
    return ordered[:, (along * (ordered.shape[1] - 1)).round().long()].double()


def sorted_by_channel(values: Tensor, taps: int = 1) -> Tensor:
    """`[in, rows]` with each row sorted. Each run of `taps` rows becomes one even sample of all its values.

    A convolution's taps of one channel thus get one grid, which lets its kernels evaluate each pixel once.
    """
    pooled = np.array(values.numpy(), order="C").reshape(-1, taps * values.shape[1])
    pooled.sort()  # numpy's is vectorised, and torch's is not
    ordered = torch.from_numpy(pooled)
    if taps == 1:
        return ordered
    return spread_sample(ordered, max(values.shape[1], 2)).to(values.dtype).repeat_interleave(taps, 0)


def interpolate(at: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """`numpy.interp` on each row."""
    right = torch.searchsorted(xs.contiguous(), at.contiguous()).clamp(1, xs.shape[1] - 1)
    (x0, x1), (y0, y1) = ((each.gather(1, right - 1), each.gather(1, right)) for each in (xs, ys))
    return torch.lerp(y0, y1, ((at - x0) / (x1 - x0)).nan_to_num().clamp(0, 1))


def _cumulative(shares: Tensor) -> Tensor:
    total = torch.nn.functional.pad(shares.cumsum(1), (1, 0))
    return total / total[:, -1:]


class Spread:
    """How each input's data lies: `ranks`, from 0 to 1, is the share of the knots wanted below `values`.

    `ordered` is the sorted data and `range` its ends. Outliers lie beyond the `fences`.
    """

    def __init__(self, ordered: Tensor, old: Placement, hidden: bool) -> None:
        self.ordered = ordered
        values = spread_sample(ordered, max(512, 4 * old.function.coefficients))
        values = values.expand(-1, 2) if values.shape[1] == 1 else values
        low, high = values[:, :1], values[:, -1:]
        centre, (start, end) = (low + high) / 2, old.bounds.T[..., None]
        rounding = CONSTANT_ROUNDINGS * torch.finfo(ordered.dtype).eps * centre.abs() + 1e-20
        # A constant column has no scale, so its grid keeps its width, and moves only if it misses the value.
        constant = high - low <= rounding
        width = torch.where(constant, (end - start).maximum(64 * rounding), MIN_HIDDEN_RANGE)
        centre = torch.where(constant & (start <= low) & (high <= end), (start + end) / 2, centre)
        even = centre + width * torch.linspace(-0.5, 0.5, values.shape[1], dtype=values.dtype)
        self.values = torch.where(constant | (hidden & (high - low < MIN_HIDDEN_RANGE)), even, values)
        self.range = self.values[:, [0, -1]]
        # Each distinct value counts once: knots piled on a repeated one would make the curves jump there.
        gaps = self.values.diff()
        shares = (gaps > 0).double() / (gaps > 0).sum(1, keepdim=True)
        middle = values.new_tensor([0.05, 0.95]).expand(len(values), 2)
        bulk = interpolate(middle, _cumulative(shares), self.values)
        self.fences = bulk + bulk.diff() * bulk.new_tensor([-OUTLIER, OUTLIER])
        shares = shares.minimum(MAX_DENSITY * gaps / bulk.diff())
        self.ranks = torch.lerp(_cumulative(shares), _cumulative(gaps), EVEN_SHARE)

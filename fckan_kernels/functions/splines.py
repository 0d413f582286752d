"""Bases on knots, of which only `spline_order + 1` are non-zero at any point."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, leaky_relu

from .grid_basis import GridBasis, GridRange, GridSize
from .passes import distances, raised, square

# Knots closer than this count as one, which keeps the squared reciprocal of a gap finite in float32.
MIN_GAP = 1e-18


def _reciprocal(gap: Tensor) -> Tensor:
    return torch.where(gap > MIN_GAP, 1 / gap.clamp(min=MIN_GAP), 0)


class LocalBasis(GridBasis):
    """Curve `g` lives on `[knots[g], knots[g + spline_order + 1])`.

    An even grid has a row `(low, intervals per unit)` for each input. With `uneven=True` a row is
    the input's `coefficients + spline_order + 1` knots, in ascending order.
    """

    def __init__(
        self,
        grid_size: GridSize | None = None,
        spline_order: int | None = None,
        grid_range: GridRange | None = None,
        learn_grid: bool | None = None,
        uneven: bool = False,
    ) -> None:
        super().__init__(grid_size, spline_order, grid_range, learn_grid)
        self.uneven = bool(uneven)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "uneven": self.uneven}

    @property
    def grid_columns(self) -> int:
        return self.coefficients + self.spline_order + 1 if self.uneven else 2

    def _steps(self, like: Tensor) -> Tensor:
        return torch.arange(-self.spline_order, self.coefficients + 1, dtype=like.dtype, device=like.device)

    def grid_over(self, bounds: Tensor) -> Tensor:
        low, high = bounds[:, :1], bounds[:, 1:]
        density = self.sizes(len(bounds)).to(bounds)[:, None] / (high - low)
        return low + self._steps(low) / density if self.uneven else torch.cat([low, density], dim=1)

    def knots(self, grid: Tensor) -> Tensor:
        """Each input's knots, `[in, coefficients + spline_order + 1]`, however `grid` stores them."""
        return grid if self.uneven else grid[:, :1] + self._steps(grid) / grid[:, 1:]

    def bounds(self, grid: Tensor) -> Tensor:
        sizes = self.sizes(len(grid)).to(grid.device)
        return self.knots(grid).gather(1, torch.stack([0 * sizes, sizes], dim=1) + self.spline_order)

    def on_grid(self, x: Tensor, grid: Tensor) -> Tensor:
        if self.built_in and not self.uneven:
            low, density = grid.unbind(1)
            return self.on_even_knots(self._off_the_knots((x - low) * density))
        if self.uneven:
            x, knots = x[..., None], grid
        else:
            x, knots = ((x - grid[:, 0]) * grid[:, 1])[..., None], self._steps(grid)
        inside = (x >= knots[..., :-1]) & (x < knots[..., 1:])
        outside = (x < knots[..., :1]) | (x >= knots[..., -1:])
        return self.on_knots(torch.where(outside, knots[..., :1], x), knots, inside)

    def on_knots(self, x: Tensor, knots: Tensor, inside: Tensor) -> Tensor:
        """The curves at `x` (`[..., in, 1]`), given the interval that it is `inside`."""
        raise NotImplementedError

    def on_even_knots(self, steps: Tensor) -> Tensor:
        """A built-in basis in closed form. `steps` is the distance from the grid's low end, in intervals."""
        raise NotImplementedError

    def _off_the_knots(self, steps: Tensor) -> Tensor:
        """Move a point that is on a knot a few rounding errors into its own interval.

        The closed forms have kinks on the knots, where autograd may not give that interval's derivative.
        """
        order, count = self.spline_order, self.coefficients
        steps = hardtanh(steps, -order - 1, count + 1)
        fraction, margin = (steps - steps.floor()).detach(), torch.finfo(steps.dtype).eps * (count + order)
        return steps + (fraction.clamp(margin, 1 - margin) - fraction)

    def _from_centres(self, steps: Tensor) -> Tensor:
        """The signed distance from each curve's centre."""
        first, end = (1 - self.spline_order) / 2, self.coefficients - self.spline_order / 2
        return distances(steps, torch.arange(first, end, dtype=steps.dtype, device=steps.device))


class BSpline(LocalBasis, built_in="bs"):
    """B-splines of degree `spline_order`: the Cox-de Boor recurrence or, on even knots, truncated powers."""

    def on_knots(self, x: Tensor, knots: Tensor, inside: Tensor) -> Tensor:
        values = inside.to(x.dtype)
        for degree in range(1, self.spline_order + 1):
            shares = values * _reciprocal(knots[..., degree:] - knots[..., :-degree])
            rising = (x - knots[..., : -degree - 1]) * shares[..., :-1]
            values = rising + (knots[..., degree + 1 :] - x) * shares[..., 1:]
        return values

    def on_even_knots(self, steps: Tensor) -> Tensor:
        order, radius = self.spline_order, (self.spline_order + 1) / 2
        # This is `abs`, but its derivative at 0 is not 0, which would make the second derivative wrong there.
        size = leaky_relu(self._from_centres(steps), -1)
        depth = hardtanh(size - radius, -2 * radius, 0)  # negative inside the support
        total = depth**order
        for j in range(1, order // 2 + 1):
            total = total.add(raised(depth, j) ** order, alpha=(-1) ** j * math.comb(order + 1, j))
        return total * ((-1) ** order / math.factorial(order))


class ReLUBump(LocalBasis, built_in="relu"):
    """ReLU-KAN's bump `(relu(e - x) · relu(x - s))² · 16 / (e - s)⁴` on each B-spline's support."""

    def on_knots(self, x: Tensor, knots: Tensor, inside: Tensor) -> Tensor:
        start, end = knots[..., : -self.spline_order - 1], knots[..., self.spline_order + 1 :]
        along = torch.where((x < start) | (x >= end), 0, (x - start) * _reciprocal(end - start))
        return (4 * along * (1 - along)) ** 2

    def on_even_knots(self, steps: Tensor) -> Tensor:
        return square((1 - square(self._from_centres(steps) * (2 / (self.spline_order + 1)))).relu())

"""Bases on knots, of which only `spline_order + 1` are non-zero at any point."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, leaky_relu

from .distances import distances
from .grid_basis import GridBasis, GridRange, GridSize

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
            return self.on_even_knots(self._from_centres((x - grid[:, 0]) * grid[:, 1]))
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

    def on_even_knots(self, distance: Tensor) -> Tensor:
        """A built-in curve in closed form, at a signed `distance` from its centre, in intervals."""
        raise NotImplementedError

    def _from_centres(self, steps: Tensor) -> Tensor:
        order, count = self.spline_order, self.coefficients
        steps = hardtanh(steps, -order - 1, count + 1)
        # A closed form's kinks are on the knots, so a point moves a few roundings into its own interval.
        fraction, margin = (steps - steps.floor()).detach(), torch.finfo(steps.dtype).eps * (count + order)
        steps = steps + (fraction.clamp(margin, 1 - margin) - fraction)
        centres = torch.arange((1 - order) / 2, count - order / 2, dtype=steps.dtype, device=steps.device)
        return distances(steps, centres[None])


class BSpline(LocalBasis, built_in="bs"):
    """B-splines of degree `spline_order`: the Cox-de Boor recurrence or, on even knots, truncated powers."""

    def on_knots(self, x: Tensor, knots: Tensor, inside: Tensor) -> Tensor:
        values = inside.to(x.dtype)
        for degree in range(1, self.spline_order + 1):
            shares = values * _reciprocal(knots[..., degree:] - knots[..., :-degree])
            rising = (x - knots[..., : -degree - 1]) * shares[..., :-1]
            values = rising + (knots[..., degree + 1 :] - x) * shares[..., 1:]
        return values

    def on_even_knots(self, distance: Tensor) -> Tensor:
        order = self.spline_order
        size = leaky_relu(distance, -1)  # `abs`, but with a slope at 0, which second derivatives need
        edges = [(order + 1) / 2 - j for j in range(order // 2 + 1)]
        total, *inner = (hardtanh(size - edge, -2 * edge, 0) ** order for edge in edges)
        for j, power in enumerate(inner, 1):
            total = total.add(power, alpha=(-1) ** j * math.comb(order + 1, j))
        return total * ((-1) ** order / math.factorial(order))


class ReLUBump(LocalBasis, built_in="relu"):
    """ReLU-KAN's bump `(relu(e - x) · relu(x - s))² · 16 / (e - s)⁴` on each B-spline's support."""

    def on_knots(self, x: Tensor, knots: Tensor, inside: Tensor) -> Tensor:
        start, end = knots[..., : -self.spline_order - 1], knots[..., self.spline_order + 1 :]
        along = torch.where((x < start) | (x >= end), 0, (x - start) * _reciprocal(end - start))
        return (4 * along * (1 - along)) ** 2

    def on_even_knots(self, distance: Tensor) -> Tensor:
        return (1 - (distance * (2 / (self.spline_order + 1))) ** 2).relu() ** 2

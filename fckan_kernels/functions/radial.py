"""Bases that repeat one bump at each of several centres."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from .grid_basis import GridBasis, GridRange, GridSize
from .passes import distances, square


class RadialBasis(GridBasis):
    """`bump((x - centre) / width)` at `grid_size + spline_order` centres, both ends of the range included.

    `width` defaults to the centres' spacing. A grid row is `(1 / width, *centres)`.
    """

    def __init__(
        self,
        grid_size: GridSize | None = None,
        spline_order: int | None = None,
        grid_range: GridRange | None = None,
        learn_grid: bool | None = None,
        width: float | None = None,
    ) -> None:
        super().__init__(grid_size, spline_order, grid_range, learn_grid)
        if width is not None and not 0 < width < float("inf"):
            raise ValueError(f"expected width to be positive and finite, got {width!r}")
        self.width = None if width is None else float(width)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "width": self.width}

    @property
    def grid_columns(self) -> int:
        return self.coefficients + 1

    def grid_over(self, bounds: Tensor) -> Tensor:
        low, high = bounds[:, :1], bounds[:, 1:]
        spacing = (high - low) / (self.sizes(len(bounds)).to(bounds)[:, None] + self.spline_order - 1)
        width = spacing if self.width is None else torch.full_like(spacing, self.width)
        steps = torch.arange(self.coefficients, device=bounds.device)
        return torch.cat([1 / width, low + spacing * steps], dim=1)

    def bounds(self, grid: Tensor) -> Tensor:
        counts = self.sizes(len(grid)).to(grid.device) + self.spline_order
        return grid.gather(1, torch.stack([torch.ones_like(counts), counts], dim=1))

    def on_grid(self, x: Tensor, grid: Tensor) -> Tensor:
        # The inputs are scaled once, before they are broadcast over the centres. They are measured from the
        # middle centre, so that a grid far from 0 loses no precision.
        sharpness, origin = grid[:, 0], grid[:, grid.shape[1] // 2]
        centres = (grid[:, 1:] - origin[:, None]) * sharpness[:, None]
        return self.formula(distances((x - origin) * sharpness, centres))

    def formula(self, x: Tensor) -> Tensor:
        """The bump, element by element, at a distance `x` from its centre in widths."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(x)")


class RBF(RadialBasis, built_in="rbf"):
    """Gaussians, `exp(-u²)`."""

    def formula(self, x: Tensor) -> Tensor:
        return torch.exp(-square(hardtanh(x, -9, 9)))  # exp(-81) is negligible, but not a denormal


class RSWAF(RadialBasis, built_in="rswaf"):
    """FasterKAN's reflectional switch, `1 - tanh²(u)`."""

    def formula(self, x: Tensor) -> Tensor:
        return 1 - square(torch.tanh(x))

"""Where a term's curves lie along each input."""

from typing import Any

import torch
from torch import Tensor, nn

from ..functions import GridBasis
from .state.precision import FullPrecision, full_precision

# A learned range stays within a factor of e⁴, about 55, of the grid's.
MAX_LOG_STRETCH = 4.0


class Grid(FullPrecision):
    """The `points` that a `GridBasis` reads, kept in at least float32 whatever the model is cast to.

    With `learn_grid`, each input passes through a trained affine map before it meets them.
    """

    EXACT = ("points", "bounds")
    points: Tensor
    bounds: Tensor
    live: Tensor | None

    def __init__(self, function: GridBasis, in_features: int, **factory: Any) -> None:
        super().__init__()
        dtype, device = full_precision(factory.get("dtype")), factory.get("device")
        self.register_buffer("points", torch.empty(in_features, 0, device=device, dtype=dtype))
        if function.learn_grid:
            self.shift = nn.Parameter(torch.zeros(in_features, **factory))
            self.stretch = nn.Parameter(torch.zeros(in_features, **factory))
        self.allocate(function)

    def allocate(self, function: GridBasis) -> None:
        """Make new buffers, for `function` on its initial grid."""
        self.function, in_features = function, len(self.points)
        dtype = full_precision(self.points.dtype)
        self.points = self.points.new_empty(in_features, function.grid_columns, dtype=dtype)
        # Inputs with fewer intervals than the largest have coefficients that are only padding.
        padded = not isinstance(function.grid_size, int)
        shape = (in_features, function.coefficients, 1)
        self.register_buffer("live", self.points.new_empty(shape, dtype=torch.bool) if padded else None)
        if function.learn_grid:
            self.register_buffer("bounds", self.points.new_empty(in_features, 2))
        self._reset_buffers()

    @torch.no_grad()
    def _reset_buffers(self) -> None:
        if self.points.is_meta:
            return self.record()
        self.place(self.function.initial_grid(len(self.points)))
        self.mark_padding()

    def mark_padding(self) -> None:
        """Fill `live`, which follows from the sizes, on the device of `points`."""
        if self.live is not None:
            function = self.function
            counts = function.sizes(len(self.points))[:, None, None] + function.spline_order
            live = torch.arange(function.coefficients, device="cpu")[:, None] < counts
            self.live = live.to(self.points.device) if self.live.is_meta else self.live.copy_(live)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self._reset_buffers()
        if self.function.learn_grid:
            self.shift.zero_()
            self.stretch.zero_()

    @torch.no_grad()
    def place(self, points: Tensor) -> None:
        """Move the grid to `points`, which have its shape."""
        self.points.copy_(points.to(self.points.dtype))  # cast first: not every device takes float64
        if self.function.learn_grid:
            self.bounds.copy_(self.function.bounds(points).to(self.bounds.dtype))
        self.record()

    def _learned(self) -> tuple[Tensor, Tensor, Tensor]:
        """The input that lands in the middle of the grid, the zoom about it, and that middle."""
        low, high = self.read("bounds").unbind(1)
        centre = (low + high) / 2
        zoom = torch.exp(-MAX_LOG_STRETCH * torch.tanh(self.stretch.to(centre.dtype) / MAX_LOG_STRETCH))
        return centre + self.shift * (high - low) / 2, zoom, centre

    def affine(self) -> tuple[Tensor, Tensor]:
        """`scale` and `shift`, both `[in]`, such that a learned grid maps `x` to `x · scale + shift`."""
        origin, zoom, centre = self._learned()
        return zoom, centre - origin * zoom

    def forward(self, x: Tensor) -> Tensor:
        """`x` (`[..., in]`) in the coordinates of `points`."""
        if not self.function.learn_grid:
            return x
        origin, zoom, centre = self._learned()
        return (x - origin) * zoom + centre

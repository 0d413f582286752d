"""Where a term's curves lie along each input."""

from typing import Any

import torch
from torch import Tensor, nn

from ..functions import GridBasis
from ..plan import Lowerable, Lowering
from .state.parameters import parameter
from .state.precision import FullPrecision, full_precision

# A learned range stays within a factor of e⁴, about 55, of the grid's.
MAX_LOG_STRETCH = 4.0


def _affine(grid: "Grid") -> list[Tensor]:
    return list(grid.affine())


class Grid(Lowerable, FullPrecision):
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

    def affine(self, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """`scale` and `shift`, both `[in]`, such that a learned grid reads `x` as `x · scale + shift`."""
        low, high = self.read("bounds").to(dtype=dtype).unbind(1)
        centre, stretch = (low + high) / 2, parameter(self, "stretch").to(low.dtype)
        zoom = torch.exp(-MAX_LOG_STRETCH * torch.tanh(stretch / MAX_LOG_STRETCH))
        # This input lands in the middle of the grid.
        origin = centre + parameter(self, "shift") * (high - low) / 2
        return zoom, centre - origin * zoom

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        """`x` in the coordinates of `points`."""
        return steps.emit("affine", [x], steps.computed(_affine, self, 2)) if self.function.learn_grid else x

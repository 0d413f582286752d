"""Where a term's curves lie along each input."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..functions import GridBasis

# A learned range stays within a factor of e⁴, about 55, of the grid's.
MAX_LOG_STRETCH = 4.0


class Grid(nn.Module):
    """The `points` that a `GridBasis` reads, kept in at least float32 whatever the model is cast to.

    With `learn_grid`, each input passes through a trained affine map before it meets them.
    """

    points: Tensor
    bounds: Tensor
    live: Tensor | None

    def __init__(self, function: GridBasis, in_features: int, **factory: Any) -> None:
        super().__init__()
        self.function = function
        dtype = torch.promote_types(factory.get("dtype") or torch.get_default_dtype(), torch.float32)
        device = factory.get("device")
        self.register_buffer(
            "points", torch.empty(in_features, function.grid_columns, device=device, dtype=dtype)
        )
        # Inputs with fewer intervals than the largest have coefficients that are only padding.
        padded = not isinstance(function.grid_size, int)
        shape = (in_features, function.coefficients, 1)
        self.register_buffer("live", torch.empty(shape, device=device, dtype=torch.bool) if padded else None)
        if function.learn_grid:
            self.register_buffer("bounds", torch.empty(in_features, 2, device=device, dtype=dtype))
            self.shift = nn.Parameter(torch.empty(in_features, **factory))
            self.stretch = nn.Parameter(torch.empty(in_features, **factory))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.points.is_meta:
            return
        function, in_features = self.function, len(self.points)
        self.place(function.initial_grid(in_features))
        if self.live is not None:
            counts = function.sizes(in_features)[:, None] + function.spline_order
            self.live.copy_((torch.arange(function.coefficients, device="cpu") < counts)[..., None])
        if function.learn_grid:
            self.shift.zero_()
            self.stretch.zero_()

    @torch.no_grad()
    def place(self, points: Tensor) -> None:
        """Move the grid to `points`, which have its shape."""
        self.points.copy_(points)
        if self.function.learn_grid:
            self.bounds.copy_(self.function.bounds(points))

    def forward(self, x: Tensor) -> Tensor:
        """`x` (`[..., in]`) in the coordinates of `points`."""
        if not self.function.learn_grid:
            return x
        low, high = self.bounds.unbind(1)
        centre = (low + high) / 2
        zoom = torch.exp(-MAX_LOG_STRETCH * torch.tanh(self.stretch.to(centre.dtype) / MAX_LOG_STRETCH))
        return (x - (centre + self.shift * (high - low) / 2)) * zoom + centre

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # bfloat16 knots give 79 % error on a grid of 50.
        before = dict(self.named_buffers())
        super()._apply(fn, recurse)
        for name, after in list(self.named_buffers()):
            if after.is_floating_point() and after.dtype.itemsize < 4:
                source = after if before[name].is_meta else before[name]
                setattr(self, name, source.to(after.device, torch.float32))
        return self

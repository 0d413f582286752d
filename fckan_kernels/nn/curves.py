"""One function's curves on a set of edges, evaluated edge by edge instead of summed.

Inputs come first in every shape here, `[in, rows, ...]`, so that a slice of them is contiguous.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..functions import RBF, RSWAF, GridBasis, LocalBasis, RadialBasis, Wavelet
from ..functions.series import BASE_CURVES, is_single_curve
from ..plan import Lowering, run
from .term_steps import lower_curves

# The distance from its centre, in widths, past which a bump is below 1e-15.
RADIAL_SUPPORT = {RBF: 6.0, RSWAF: 18.0}
# Up to this many coefficients, a product with the whole basis is cheaper than gathering the live ones.
DENSE_COEFFICIENTS = 24


def _local_window(function: LocalBasis, points: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    order, intervals = function.spline_order, function.coefficients + function.spline_order
    # Each window's axis is outermost in memory, so that the recurrence vectorises along the rows.
    offsets = torch.arange(2 * order + 2, device=x.device)[:, None, None]
    if function.uneven:
        interval = torch.searchsorted(points.contiguous(), x.detach().contiguous(), right=True) - 1
        inside = (interval >= 0) & (interval < intervals)
        interval = interval.clamp(0, intervals - 1)
        padded = nn.functional.pad(points, (order, order), mode="replicate")
        knots = (
            padded.unfold(1, intervals, 1).transpose(0, 1).gather(2, interval.expand(len(offsets), -1, -1))
        )
        x = x.clamp(points[:, :1], points[:, -1:])
    else:
        x = (x - points[:, :1]) * points[:, 1:]
        inside = (x >= -order) & (x < function.coefficients)
        x = x.clamp(-order, function.coefficients)
        left = x.detach().nan_to_num().floor().clamp(max=function.coefficients - 1)
        x, interval, knots = x - left, left.long() + order, (offsets - order).to(x.dtype)
    hit = (offsets[:-1] == order) & inside
    values = function.on_knots(x[..., None], knots.permute(1, 2, 0), hit.permute(1, 2, 0))
    columns = interval[..., None] + (offsets[: order + 1, 0, 0] - order)
    exists = (columns >= 0) & (columns < function.coefficients)
    return columns.clamp(0, function.coefficients - 1), values * exists


def live_basis(function: Any, points: Tensor | None, x: Tensor) -> tuple[Tensor | None, Tensor]:
    """The basis curves that are not zero at `x` (`[in, rows]`): their indices and their values.

    Both are `[in, rows, live]`. The indices are `None` where the values are those of the whole basis.
    """
    if points is not None and isinstance(function, LocalBasis) and function.built_in:
        return _local_window(function, points, x)
    if points is not None and type(function) in RADIAL_SUPPORT and function.coefficients > DENSE_COEFFICIENTS:
        centres, radius = points[:, 1:].contiguous(), RADIAL_SUPPORT[type(function)] / points[:, :1]
        live = math.ceil(min(float((2 * radius / centres.diff()).abs().max()), function.coefficients)) + 1
        if live < function.coefficients and bool((radius > 0).all() & (centres.diff() > 0).all()):
            first = torch.searchsorted(centres, (x.detach() - radius).contiguous())
            columns = first.clamp(max=function.coefficients - live)[..., None]
            columns = columns + torch.arange(live, device=x.device)
            near = centres.gather(1, columns.flatten(1)).view_as(columns)
            return columns, function.formula((x[..., None] - near) * points[:, :1, None])
    return None, function.evaluate(x.T, points).transpose(0, 1)


def moved_points(function: GridBasis, points: Tensor, zoom: Tensor, offset: Tensor) -> Tensor:
    """A grid whose curves at `x` are those of `points` at `x * zoom + offset`. Those two are `[in, 1]`."""
    moved = (points - offset) / zoom
    if isinstance(function, RadialBasis):
        moved[:, :1] = points[:, :1] * zoom
    elif not isinstance(function, LocalBasis):
        moved = function.grid_over((function.bounds(points) - offset) / zoom)
    elif not function.uneven:
        moved[:, 1:] = points[:, 1:] * zoom
    return moved


class Curves(NamedTuple):
    """One term's curves. `weight` is `[in, coefficients, out]`, with the scaler and the mask multiplied in.

    A learned grid reads `x * zoom + offset`, both `[in, 1]`. A wavelet has one coefficient. Its `scale` and
    `translation`, and the weight of the `base` term, are `[in, 1, out]`.
    """

    function: Any
    normalized: bool
    weight: Tensor
    points: Tensor | None = None
    zoom: Tensor | None = None
    offset: Tensor | None = None
    base: Tensor | None = None
    scale: Tensor | None = None
    translation: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self._asdict().items() if isinstance(value, Tensor)}

    def having(self, tensors: dict[str, Any]) -> Self:
        return self._replace(**tensors)

    def to(self, target: Any) -> Self:
        return self.having({name: value.to(target) for name, value in self.tensors().items()})

    def split(self, inputs: int) -> list[Self]:
        """The curves of each run of `inputs` inputs."""
        tensors = self.tensors()
        runs = zip(*(value.split(inputs) for value in tensors.values()), strict=True)
        return [self.having(dict(zip(tensors, run, strict=True))) for run in runs]

    def pick(self, sources: Tensor, targets: Tensor) -> Self:
        """The edges `sources[e]` to `targets[e]`, each as an input of its own with one output."""
        return self.having(
            {
                name: value[sources, :, targets, None] if value.dim() == 3 else value[sources]
                for name, value in self.tensors().items()
            }
        )

    @property
    def working_width(self) -> int:
        """About how many values are held at a time to evaluate one input of one row."""
        _, coefficients, outputs = self.weight.shape
        local = isinstance(self.function, LocalBasis) and self.function.built_in
        return max(outputs, min(coefficients, DENSE_COEFFICIENTS) if local else coefficients)

    def _on_grid(self, x: Tensor) -> Tensor:
        return x if self.zoom is None or self.offset is None else torch.addcmul(self.offset, x, self.zoom)

    def basis(self, x: Tensor) -> tuple[Tensor | None, Tensor]:
        """`live_basis` at `x`, which is not yet in a learned grid's coordinates."""
        return live_basis(self.function, self.points, self._on_grid(x))

    def _without_base(self, x: Tensor) -> Tensor:
        inputs, coefficients, outputs = self.weight.shape
        if isinstance(self.function, Wavelet):
            assert self.scale is not None and self.translation is not None
            return self.function.evaluate(x[..., None], self.scale, self.translation) * self.weight
        columns, basis = self.basis(x)
        if columns is not None and coefficients > DENSE_COEFFICIENTS:
            starts = torch.arange(inputs, device=x.device)[:, None, None] * coefficients
            return nn.functional.embedding_bag(
                (columns + starts).flatten(0, 1),
                self.weight.flatten(0, 1),
                per_sample_weights=basis.flatten(0, 1).contiguous(),
                mode="sum",
            ).view(inputs, -1, outputs)
        if columns is not None:
            basis = basis.new_zeros(*x.shape, coefficients).scatter_add(2, columns, basis)
        return basis.to(self.weight.dtype) @ self.weight

    def plain(self, x: Tensor) -> Tensor:
        """`[in, rows]` to `[in, rows, out]`, in plain PyTorch."""
        x = x.contiguous()
        values = self._without_base(x)
        if self.base is None:
            return values
        return values.addcmul(BASE_CURVES[self.function.base_name].formula(x), self.base)

    def fused(self, x: Tensor) -> Tensor:
        """`plain` on the layers' own kernels, as a layer in which each input feeds outputs of its own.

        Its work grows with the square of the inputs, so it is meant for a few inputs at a time.
        """
        inputs = len(x)
        own = torch.eye(inputs, dtype=x.dtype, device=x.device)[:, None, :, None]
        weight, base = (
            None if w is None else (w[:, :, None] * own).flatten(2) for w in (self.weight, self.base)
        )
        assert weight is not None
        placement: tuple[Any, ...] = (self.points,)
        if self.scale is not None and self.translation is not None:
            weight = weight[:, 0]
            placement = tuple(each[:, 0].repeat(1, inputs) for each in (self.scale, self.translation))
        steps, on_grid = Lowering(inputs), 0
        if self.zoom is not None and self.offset is not None:
            on_grid = steps.emit(
                "affine", [0], [steps.given(each[:, 0]) for each in (self.zoom, self.offset)]
            )
        weights = steps.given(weight), None if base is None else steps.given(base[:, 0]), None
        sources = [steps.given(each) for each in placement]
        lower_curves(steps, self.function, 0, on_grid, weights, sources, weight.shape[-1])
        y = run(steps.finish(), x.T, steps.pieces(), x.dtype)
        return y.unflatten(1, (inputs, -1)).transpose(0, 1)

    @property
    def has_kernel(self) -> bool:
        """Whether `fused` is worth using. A single curve is one product, which `plain` does as fast."""
        return self.function.built_in and not is_single_curve(self.function)

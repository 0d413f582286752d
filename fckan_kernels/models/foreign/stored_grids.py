"""From stored knots and centres to a function and the points of its grid."""

import torch
from torch import Tensor

from ...functions import RBF, BSpline, RadialBasis
from ...functions.grid_basis import DEFAULT_ORDER, DEFAULT_RANGE, Range
from ...limits import MAX_SPLINE_ORDER
from ...nn.state.devices import on_cpu
from .state import Layer

# Knots that are within this share of an interval of an even grid are replaced by that grid, which is faster.
# The tolerance covers float32's rounding up to about 25 intervals. On 50 intervals, replacing the knots moved
# the gradients of three layers of rough splines by 3e-4.
EVEN = 2e-6


def _finite(layer: Layer, key: str, *shape: int | None) -> Tensor:
    points = on_cpu(layer.take(key, *shape).detach())
    if not points.isfinite().all():
        raise ValueError(f"expected {layer.prefix}{key} to be finite")
    return points


def _span(points: Tensor) -> Range:
    low, high = round(points.min().item(), 6), round(points.max().item(), 6)
    return (low, high) if low < high else DEFAULT_RANGE


def spline(layer: Layer, inputs: int, coefficients: int, distinct: bool = False) -> tuple[BSpline, Tensor]:
    """The B-splines on the layer's `grid`. `distinct` refuses an input that repeats some of its knots."""
    knots = _finite(layer, "grid", inputs, None)
    order = knots.shape[1] - coefficients - 1
    if not 1 <= order <= min(MAX_SPLINE_ORDER, coefficients - 1):
        raise ValueError(
            f"expected a spline order from 1 to {MAX_SPLINE_ORDER} on at least one interval, but "
            f"{layer.prefix}grid has {knots.shape[1]} knots for {coefficients} coefficients"
        )
    # A grid that was fitted to a constant input is all one knot, give or take rounding.
    spread = knots.amax(1) - knots.amin(1) > 1e-5 * knots.abs().amax(1)
    gaps = knots.diff()[spread]
    if (gaps <= 0).any() if distinct else (gaps < 0).any():
        raise ValueError(f"expected {'distinct, ' * distinct}ascending knots in {layer.prefix}grid")
    size, inner = coefficients - order, knots[:, order:-order]
    ends = inner[:, [0, -1]]
    for bounds in (ends.round(decimals=5), ends):  # the rounded range first, which is probably what was typed
        if (bounds.diff() > 0).all():
            same = bool((bounds == bounds[0]).all())
            even = BSpline(size, order, (bounds[0] if same else bounds).tolist(), learn_grid=False)
            points = even.initial_grid(inputs)
            if ((even.knots(points) - knots).abs() * points[:, 1:]).max() <= EVEN:
                return even, points
    return BSpline(size, order, _span(inner), learn_grid=False, uneven=True), knots.cummax(1).values


def radial(layer: Layer, kind: type[RadialBasis], width: float | None) -> tuple[RadialBasis, Tensor]:
    """The bumps on the layer's `rbf.grid`, and one input's row of points."""
    centres = _finite(layer, "rbf.grid", None)
    if len(centres) < 2:
        raise ValueError(f"expected at least 2 centres in {layer.prefix}rbf.grid, got 1")
    order = min(DEFAULT_ORDER, len(centres) - 1)
    function = kind(len(centres) - order, order, _span(centres), learn_grid=False, width=width)
    width = width or (centres.max() - centres.min()).item() / (len(centres) - 1)
    return function, torch.cat([centres.new_tensor([1 / width]), centres])


def gaussians(layer: Layer, denominator: float | None, reach: float) -> tuple[RadialBasis, Tensor]:
    """The layer's Gaussians, of width `denominator`.

    The default is the spacing that the centres had when the model was built. If training has moved them, they
    are assumed to have covered `±reach`.
    """
    centres = _finite(layer, "rbf.grid", None)
    if denominator is None and len(centres) > 1:
        half = {torch.float16: 2e-3, torch.bfloat16: 2e-2}
        rounding = half.get(layer.take("rbf.grid", None).dtype, 1e-6)
        even = torch.linspace(centres[0], centres[-1], len(centres), dtype=centres.dtype, device="cpu")
        if (centres - even).abs().max() > rounding * centres.abs().max() or centres[0] == centres[-1]:
            denominator = 2 * reach / (len(centres) - 1)
            if max(abs(centres[0] + reach), abs(centres[-1] - reach)) > denominator / 2:
                raise ValueError(
                    f"the centres in {layer.prefix}rbf.grid were trained, which hides their width; pass "
                    "denominator=(grid_max - grid_min) / (num_grids - 1), as the model was built"
                )
    return radial(layer, RBF, denominator)

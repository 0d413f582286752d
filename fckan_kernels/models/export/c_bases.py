"""C for a basis at one input: the curves that can be other than 0 there, and their weighted sum."""

from typing import Any

import torch
from torch import Tensor

from ...functions import Basis, LocalBasis, RadialBasis
from .c_source import Source

# How many curves one loop over the outputs adds: as many as fit in SSE's registers beside a sum and a
# product.
CURVES_A_PASS = 10


def _pieces(function: LocalBasis) -> Tensor:
    """`[powers, order + 1]`: on an even grid, each live curve as a polynomial about its interval's middle."""
    order = function.spline_order
    degree = order if function.name == "bs" else 4
    lone = function.replace(grid_size=1, grid_range=(0, 1), learn_grid=False)
    nodes = (torch.arange(degree + 1, dtype=torch.float64, device="cpu") + 0.5) / (degree + 1)
    values = lone.on_grid(nodes[:, None], lone.initial_grid(1))[:, 0]
    return torch.linalg.solve(torch.linalg.vander(nodes - 0.5), values)


def _even(source: Source, function: LocalBasis, x: str, grid: str) -> None:
    order, count = function.spline_order, function.coefficients
    # Past the grid's ends `first` is clamped, so `p` moves into this padding, and curves that have ended read
    # 0.
    pieces = torch.nn.functional.pad(_pieces(function), (order + 1, order + 1))
    powers, stride = pieces.shape
    value = f"p[{(powers - 1) * stride} + g]"
    for power in reversed(range(powers - 1)):
        value = f"p[{power * stride} + g] + t * ({value})"
    source.add(
        f"float t = ({x} - {grid}[2 * i]) * {grid}[2 * i + 1];",
        f"const int interval = @interval(&t, {-order - 1}, {count});",
        f"const int first = @clamp(interval, {count - order - 1});",
        f"const float *p = {source.table('pieces', pieces)} + ({order + 1} + first - interval);",
    )
    source.array("b", order + 1)
    source.each(order + 1, f"b[g] = {value};", "g")


def expand(source: Source, function: Basis, x: str, grid: Any) -> tuple[int, str]:
    """Write C that fills `b` with the curves of input `i` at `x`.

    Returns how many curves there are, and a C expression for the first one's row of weights.
    """
    count, name = function.coefficients, function.name
    if isinstance(function, LocalBasis):
        order, points = function.spline_order, source.table("grid", grid)
        if function.uneven:
            source.array("b", 2 * order + 1)
            source.add(
                f"const float *knots = {points} + i * {function.grid_columns};",
                f"const int first = @first_curve({x}, knots, {order}, {count});",
                f"@{name}({x}, knots + first, {order}, b);",
            )
        else:
            _even(source, function, x, points)
        return order + 1, f"(i * {count} + first)"
    source.array("b", count)
    if isinstance(function, RadialBasis):
        source.add(f"const float *grid = {source.table('grid', grid)} + i * {count + 1}, t = {x};")
        source.each(count, f"b[g] = @{name}((t - grid[1 + g]) * grid[0]);", "g")
    else:
        source.add(f"@{name}({x}, {count}, b);")
    return count, f"i * {count}"


def accumulate(source: Source, y: str, width: int, curves: int, others: list[str]) -> None:
    """Write C that adds to `y` the rows of `w` times `b`, and the `others`, which are expressions in `o`."""
    passes = (curves - 1) // CURVES_A_PASS if curves else 0
    done = passes * CURVES_A_PASS
    if passes:
        with source.block(f"for (int g = 0; g < {done}; g += {CURVES_A_PASS})"):
            terms = [f"b[g + {k}] * w[(g + {k}) * {width} + o]" for k in range(CURVES_A_PASS)]
            source.each(width, f"{y}[o] += {' + '.join(terms)};")
    terms = [f"b[{k}] * w[{k * width} + o]" for k in range(done, curves)]
    source.each(width, f"{y}[o] += {' + '.join(terms + others)};")

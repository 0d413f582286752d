# mypy: allow-untyped-defs
"""The contraction's fused kernels: matrix products, one operand of which is evaluated in registers.

The axis that runs over the basis is tiled as a few coefficients of each of a few inputs, so that even a
layer with one input fills it. The SiLU term is a second basis, with one coefficient.
"""

import triton
import triton.language as tl

from . import tiles
from .bases import silu
from .launch import Launch, kernel
from .memory import indices, load, place, share, store, store_part, with_bias, zeros
from .tiles import Layer, blocks


@triton.jit
def _lanes(TILE: tl.constexpr):
    """The input and the coefficient of each place along the basis axis, counted from the tile's first."""
    lane = tl.arange(0, TILE.inputs * TILE.coefficients)
    return lane % TILE.inputs, lane // TILE.inputs


@triton.jit
def curves(x, i, g, grid, CURVE: tl.constexpr, COUNT: tl.constexpr, N: tl.constexpr, LAYER: tl.constexpr):
    """Derivative `N` of the curves at `x`. Padding repeats the last, so that formulas need no masks."""
    if grid is not None:
        grid += tl.minimum(i, LAYER.inputs - 1) * LAYER.grid_columns
    return CURVE(x, tl.minimum(g, COUNT - 1), grid, LAYER.order, LAYER.derivative + N)


@triton.jit
def scaled(values, factor, row, i, rows, LAYER: tl.constexpr):
    if factor is not None:
        values *= load(factor, row, i, rows, LAYER.inputs).to(LAYER.wide)
    return values


@triton.jit
def weight_row(i, g, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr):
    """The row of `[inputs · COUNT, outputs]` weights; for padding, one past their end."""
    if COUNT % TILE.coefficients == 0:
        return i * COUNT + g
    else:
        return tl.where(g < COUNT, i * COUNT + g, LAYER.inputs * COUNT)


@triton.jit
def _halves(x):
    """The nearest TF32 number to `x`, and the rest."""
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def product(a, b, total, LAYER: tl.constexpr):
    """`total + a @ b`."""
    a, b = a.to(LAYER.operand), b.to(LAYER.operand)
    if LAYER.precision == "split":
        a_high, a_low = _halves(a)
        b_high, b_low = _halves(b)
        part = tl.dot(a_low, b_high, input_precision="tf32")
        part = tl.dot(a_high, b_low, part, input_precision="tf32")
        # Tensor cores truncate their sums, so the running total is kept outside them.
        return total + tl.dot(a_high, b_high, part, input_precision="tf32")
    else:
        return tl.dot(a, b, total, input_precision=LAYER.precision, out_dtype=LAYER.wide)


@triton.jit
def _add_term(
    total, at, factor, weight, grid, row, i, o, rows,
    CURVE: tl.constexpr, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    for first in range(0, COUNT, TILE.coefficients):
        g = first + _lanes(TILE)[1]
        values = curves(at, i[None, :], g[None, :], grid, CURVE, COUNT, 0, LAYER)
        w = load(
            weight, weight_row(i, g, COUNT, LAYER, TILE)[:, None], o, LAYER.inputs * COUNT, LAYER.outputs
        )
        total = product(scaled(values, factor, row, i[None, :], rows, LAYER), w, total, LAYER)
    return total


@kernel
def _forward(
    x, factor, weight, base_weight, bias, grid, y, rows, span,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    start, end = share(span, LAYER.inputs)
    for first in range(start, end, TILE.inputs):
        i = tl.cast(first, tl.int64) // TILE.inputs * TILE.inputs + _lanes(TILE)[0]  # shows its alignment
        at = load(x, row, i[None, :], rows, LAYER.inputs).to(LAYER.wide)
        if weight is not None:
            total = _add_term(
                total, at, factor, weight, grid, row, i, o, rows, CURVE, LAYER.coefficients, LAYER, TILE
            )
        if base_weight is not None:
            total = _add_term(total, at, factor, base_weight, None, row, i, o, rows, silu, 1, LAYER, TILE)
    store_part(y, row, o, rows, LAYER.outputs, with_bias(total, bias, o, LAYER.outputs))


@triton.jit
def _term_slope(
    at, grad_output, weight, grid, row, i, rows,
    CURVE: tl.constexpr, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    total = tl.zeros_like(at)
    for first in range(0, COUNT, TILE.coefficients):
        g = first + _lanes(TILE)[1][None, :]
        k = weight_row(i, g, COUNT, LAYER, TILE)
        grad_values = tl.zeros_like(at)
        for first_output in range(0, LAYER.outputs, TILE.outputs):
            o = tl.cast(first_output, tl.int64) + tl.arange(0, TILE.outputs)
            incoming = load(grad_output, row, o[None, :], rows, LAYER.outputs)
            w = load(weight, k, o[:, None], LAYER.inputs * COUNT, LAYER.outputs)
            grad_values = product(incoming, w, grad_values, LAYER)
        total += grad_values * curves(at, i, g, grid, CURVE, COUNT, 1, LAYER)
    return total


@kernel
def _slope(
    grad_output, x, weight, base_weight, grid, slope, rows,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, own = place(LAYER.inputs, TILE.inputs)
    row = indices(block, TILE.rows)[:, None]
    first = (tl.program_id(0) % tl.cdiv(LAYER.inputs, TILE.inputs)).to(tl.int64) * TILE.inputs
    i = first + _lanes(TILE)[0][None, :]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.wide)
    total = tl.zeros_like(at)
    if weight is not None:
        total += _term_slope(
            at, grad_output, weight, grid, row, i, rows, CURVE, LAYER.coefficients, LAYER, TILE
        )
    if base_weight is not None:
        total += _term_slope(at, grad_output, base_weight, None, row, i, rows, silu, 1, LAYER, TILE)
    if TILE.coefficients > 1:
        total = tl.sum(tl.reshape(total, TILE.rows, TILE.coefficients, TILE.inputs), 1)
    store(slope, row, own, rows, LAYER.inputs, total)


@triton.jit
def _term_gradient(
    grad_output, x, factor, grid, grad_weight, i, g, o, rows, span,
    CURVE: tl.constexpr, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    total = zeros(TILE.inputs * TILE.coefficients, TILE.outputs, LAYER)
    start, end = share(span, rows)
    for first in range(start, end, TILE.rows):
        row = first + tl.arange(0, TILE.rows).to(tl.int64)
        at = load(x, row[None, :], i, rows, LAYER.inputs).to(LAYER.wide)
        values = scaled(curves(at, i, g, grid, CURVE, COUNT, 0, LAYER), factor, row[None, :], i, rows, LAYER)
        total = product(values, load(grad_output, row[:, None], o, rows, LAYER.outputs), total, LAYER)
    store_part(
        grad_weight, weight_row(i, g, COUNT, LAYER, TILE), o, LAYER.inputs * COUNT, LAYER.outputs, total
    )


@kernel
def _weight_gradients(
    grad_output, x, factor, grid, grad_weight, grad_base_weight, rows, span,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr, GROUPS: tl.constexpr,
):  # fmt: skip
    """Each block of inputs has `GROUPS` programs a block of outputs. The last is the SiLU term's, if any."""
    block, o = place(LAYER.outputs, TILE.outputs)
    i, g = _lanes(TILE)
    i, g, group = (block // GROUPS).to(tl.int64) * TILE.inputs + i[:, None], g[:, None], block % GROUPS
    if grad_weight is not None:  # noqa: SIM102 (this test is made in compiling, the next in running)
        if group * TILE.coefficients < LAYER.coefficients:
            own = group * TILE.coefficients + g
            _term_gradient(
                grad_output, x, factor, grid, grad_weight, i, own, o, rows, span,
                CURVE, LAYER.coefficients, LAYER, TILE,
            )  # fmt: skip
    if grad_base_weight is not None:  # noqa: SIM102
        if group == GROUPS - 1:
            _term_gradient(
                grad_output, x, factor, None, grad_base_weight, i, g, o, rows, span, silu, 1, LAYER, TILE
            )


def forward(rows: int, curve: object, layer: Layer) -> Launch:
    tile = tiles.dense_forward(rows, layer)
    count = blocks(rows, tile.rows) * blocks(layer.outputs, tile.outputs)
    span, splits = tiles.split(layer.inputs, tile.inputs, count, tile)
    return Launch(
        _forward, count, rows, span, curve, layer, tile, splits=splits, warps=tile.warps, stages=tile.stages
    )


def slope(rows: int, curve: object, layer: Layer) -> Launch:
    tile = tiles.dense_slope(rows, layer)
    count = blocks(rows, tile.rows) * blocks(layer.inputs, tile.inputs)
    return Launch(_slope, count, rows, curve, layer, tile, warps=tile.warps, stages=tile.stages)


def weight_gradients(rows: int, curve: object, layer: Layer, base: bool) -> Launch:
    tile = tiles.dense_weights(rows, layer)
    groups = blocks(layer.coefficients, tile.coefficients) + base
    count = blocks(layer.inputs, tile.inputs) * groups * blocks(layer.outputs, tile.outputs)
    span, splits = tiles.split(rows, tile.rows, count, tile)
    arguments = (rows, span, curve, layer, tile, groups)
    return Launch(_weight_gradients, count, *arguments, splits=splits, warps=tile.warps, stages=tile.stages)

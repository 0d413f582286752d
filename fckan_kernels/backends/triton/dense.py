# mypy: allow-untyped-defs
"""The contraction's fused kernels: matrix products, one operand of which is evaluated in registers.

The axis that runs over the basis is tiled as a few coefficients of each of a few inputs, so that even a
layer with one input fills it. The base term is a second basis, with one coefficient.
"""

import triton
import triton.language as tl

from .bases import base_curve
from .launch import Launch, kernel
from .memory import indices, load, part_range, place, program, scaled, store, store_part, with_bias, zeros
from .tiles import Layer, Tile, blocks, split


@triton.jit
def _lanes(TILE: tl.constexpr):
    """The input and the coefficient of each place along the basis axis, counted from the tile's first."""
    lane = tl.arange(0, TILE.inputs * TILE.coefficients)
    return lane % TILE.inputs, lane // TILE.inputs


@triton.jit
def curves(x, i, g, grid, CURVE: tl.constexpr, COUNT: tl.constexpr, N: tl.constexpr, LAYER: tl.constexpr):
    """Derivative `N` of the curves at `x`. Padding repeats the last curve, so that formulas need no masks."""
    if grid is not None:
        grid += tl.minimum(i, LAYER.inputs - 1) * LAYER.grid_columns
    return CURVE(x, tl.minimum(g, COUNT - 1), grid, LAYER.order, LAYER.derivative + N)


@triton.jit
def weight_row(i, g, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr):
    """The weights' row for input `i` and curve `g`, of `inputs · COUNT`. Padding gets one past the end."""
    if COUNT % TILE.coefficients == 0:
        return i * COUNT + g
    else:
        return tl.where(g < COUNT, i * COUNT + g, LAYER.inputs * COUNT)


@triton.jit
def _halves(x):
    """The nearest TF32 number to `x`, and the remainder.

    The rounding can turn a NaN into 0, in which case the remainder is still NaN.
    """
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def _rounded(x):
    """`x` in TF32. Tensor cores would cut the last bits off, which biases every product towards 0."""
    return tl.where(x == x, _halves(x)[0], x)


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
    elif LAYER.precision == "tf32":
        return tl.dot(_rounded(a), _rounded(b), total, input_precision="tf32")
    else:
        return tl.dot(a, b, total, input_precision="ieee", out_dtype=LAYER.dtype)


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
    task, x, factor, weight, base_weight, bias, grid, y, rows, span,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    start, end = part_range(task, span, LAYER.inputs)
    for first in range(start, end, TILE.inputs):
        # Rounding `first` down changes nothing, but shows the compiler that it is aligned.
        i = tl.cast(first, tl.int64) // TILE.inputs * TILE.inputs + _lanes(TILE)[0]
        at = load(x, row, i[None, :], rows, LAYER.inputs).to(LAYER.dtype)
        if weight is not None:
            total = _add_term(
                total, at, factor, weight, grid, row, i, o, rows, CURVE, LAYER.coefficients, LAYER, TILE
            )
        if base_weight is not None:
            total = _add_term(
                total, at, factor, base_weight, None, row, i, o, rows, base_curve(LAYER), 1, LAYER, TILE
            )
    store_part(task, y, row, o, rows, LAYER.outputs, with_bias(task, total, bias, o, LAYER.outputs))


@triton.jit
def _term_input_gradient(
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
def _input_gradient(
    task, grad_output, x, weight, base_weight, grid, grad_input, rows,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, own = place(task, LAYER.inputs, TILE.inputs)
    row = indices(block, TILE.rows)[:, None]
    first = (program(task) % tl.cdiv(LAYER.inputs, TILE.inputs)).to(tl.int64) * TILE.inputs
    i = first + _lanes(TILE)[0][None, :]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
    total = tl.zeros_like(at)
    if weight is not None:
        total += _term_input_gradient(
            at, grad_output, weight, grid, row, i, rows, CURVE, LAYER.coefficients, LAYER, TILE
        )
    if base_weight is not None:
        total += _term_input_gradient(
            at, grad_output, base_weight, None, row, i, rows, base_curve(LAYER), 1, LAYER, TILE
        )
    if TILE.coefficients > 1:
        total = tl.sum(tl.reshape(total, TILE.rows, TILE.coefficients, TILE.inputs), 1)
    store(grad_input, row, own, rows, LAYER.inputs, total)


@triton.jit
def _term_gradient(
    task, grad_output, x, factor, grid, grad_weight, i, g, o, rows, span,
    CURVE: tl.constexpr, COUNT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    total = zeros(TILE.inputs * TILE.coefficients, TILE.outputs, LAYER)
    start, end = part_range(task, span, rows)
    for first in range(start, end, TILE.rows):
        row = first + tl.arange(0, TILE.rows).to(tl.int64)
        at = load(x, row[None, :], i, rows, LAYER.inputs).to(LAYER.dtype)
        values = scaled(curves(at, i, g, grid, CURVE, COUNT, 0, LAYER), factor, row[None, :], i, rows, LAYER)
        total = product(values, load(grad_output, row[:, None], o, rows, LAYER.outputs), total, LAYER)
    store_part(
        task, grad_weight, weight_row(i, g, COUNT, LAYER, TILE), o, LAYER.inputs * COUNT, LAYER.outputs, total
    )


@kernel
def _weight_gradients(
    task, grad_output, x, factor, grid, grad_weight, grad_base_weight, rows, span,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr, SLICES: tl.constexpr,
):  # fmt: skip
    """Each block of inputs and outputs has `SLICES` programs, which divide the coefficients among them.

    If there is a base term, the last of these programs computes its gradient instead.
    """
    block, o = place(task, LAYER.outputs, TILE.outputs)
    i, g = _lanes(TILE)
    i, g, nth = (block // SLICES).to(tl.int64) * TILE.inputs + i[:, None], g[:, None], block % SLICES
    if grad_weight is not None:  # noqa: SIM102 (a compile-time test; the next is made at run time)
        if nth * TILE.coefficients < LAYER.coefficients:
            own = nth * TILE.coefficients + g
            _term_gradient(
                task, grad_output, x, factor, grid, grad_weight, i, own, o, rows, span,
                CURVE, LAYER.coefficients, LAYER, TILE,
            )  # fmt: skip
    if grad_base_weight is not None:  # noqa: SIM102
        if nth == SLICES - 1:
            _term_gradient(
                task,
                grad_output,
                x,
                factor,
                None,
                grad_base_weight,
                i,
                g,
                o,
                rows,
                span,
                base_curve(LAYER),
                1,
                LAYER,
                TILE,
            )


def forward(rows: int, curve: object, layer: Layer, tile: Tile) -> Launch:
    count = blocks(rows, tile.rows) * blocks(layer.outputs, tile.outputs)
    span, splits = split(layer.inputs, tile.inputs, count, tile)
    return Launch(_forward, count, (rows, span), (curve, layer, tile), splits, tile.warps, tile.stages)


def input_gradient(rows: int, curve: object, layer: Layer, tile: Tile) -> Launch:
    count = blocks(rows, tile.rows) * blocks(layer.inputs, tile.inputs)
    return Launch(_input_gradient, count, (rows,), (curve, layer, tile), 1, tile.warps, tile.stages)


def weight_gradients(rows: int, curve: object, layer: Layer, tile: Tile, base: bool) -> Launch:
    slices = blocks(layer.coefficients, tile.coefficients) + base
    count = blocks(layer.inputs, tile.inputs) * slices * blocks(layer.outputs, tile.outputs)
    span, splits = split(rows, tile.rows, count, tile)
    constants = (curve, layer, tile, slices)
    return Launch(_weight_gradients, count, (rows, span), constants, splits, tile.warps, tile.stages)

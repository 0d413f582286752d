# mypy: allow-untyped-defs
"""The contraction on a large grid of a local basis, at a cost that does not grow with the grid.

The output and the input's gradient gather the `order + 1` live rows of each input's weights. The weight
gradient would have to scatter; instead each input's values are sorted, so that the values in a curve's
support lie together.
"""

import triton
import triton.language as tl

from .bases import base_curve
from .dense import curves, product, weight_row
from .launch import Launch, kernel
from .memory import indices, load, part_range, place, program, scaled, store, store_part, with_bias, zeros
from .tiles import Layer, Tile, blocks, split


@triton.jit
def _edges(
    at, weight, base_weight, grid, i, o,
    CURVE: tl.constexpr, INTERVAL: tl.constexpr, N: tl.constexpr, LAYER: tl.constexpr,
):  # fmt: skip
    """Derivative `N` of the edges from input `i` to the outputs `o`, at each row's value."""
    COUNT: tl.constexpr = LAYER.coefficients
    last = tl.minimum(tl.maximum(INTERVAL(at, grid + i * LAYER.grid_columns, LAYER), LAYER.order), COUNT - 1)
    total = zeros(at.shape[0], o.shape[1], LAYER)
    for j in tl.static_range(LAYER.order + 1):
        w = load(weight, i * COUNT + last - j, o, LAYER.inputs * COUNT, LAYER.outputs)
        total += curves(at, i, last - j, grid, CURVE, COUNT, N, LAYER) * w.to(LAYER.dtype)
    if base_weight is not None:
        w = load(base_weight, i, o, LAYER.inputs, LAYER.outputs)
        total += curves(at, i, 0, None, base_curve(LAYER), 1, N, LAYER) * w.to(LAYER.dtype)
    return total


@kernel
def _forward(
    task, x, factor, weight, base_weight, bias, grid, y, rows, span,
    CURVE: tl.constexpr, INTERVAL: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    start, end = part_range(task, span, LAYER.inputs)
    for first in range(start, end):
        i = tl.cast(first, tl.int64)
        at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
        edges = _edges(at, weight, base_weight, grid, i, o, CURVE, INTERVAL, 0, LAYER)
        total += scaled(edges, factor, row, i, rows, LAYER)
    store_part(task, y, row, o, rows, LAYER.outputs, with_bias(task, total, bias, o, LAYER.outputs))


@kernel
def _input_gradient(
    task, grad_output, x, weight, base_weight, grid, grad_input, rows,
    CURVE: tl.constexpr, INTERVAL: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    i = (program(task) % LAYER.inputs).to(tl.int64)
    row = indices(program(task) // LAYER.inputs, TILE.rows)[:, None]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    for first in range(0, LAYER.outputs, TILE.outputs):
        o = first + tl.arange(0, TILE.outputs)[None, :]
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.dtype)
        total += incoming * _edges(at, weight, base_weight, grid, i, o, CURVE, INTERVAL, 1, LAYER)
    store(grad_input, row, i, rows, LAYER.inputs, tl.sum(total, 1)[:, None])


@kernel
def _weight_gradient(
    task, grad_output, ascending, ranking, factor, grid, grad_weight, rows,
    CURVE: tl.constexpr, INTERVAL: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """`ascending` is each input's sorted values, `[in, rows]`, and `ranking` the rows that they are from."""
    COUNT: tl.constexpr = LAYER.coefficients
    block, o = place(task, LAYER.outputs, TILE.outputs)
    slices: tl.constexpr = (COUNT + TILE.coefficients - 1) // TILE.coefficients
    i, lowest = (block // slices).to(tl.int64), block % slices * TILE.coefficients
    g = lowest + tl.arange(0, TILE.coefficients)[:, None]
    ascending += i * rows
    ranking += i * rows

    # Bisect for the first value in these curves' support and the first past it, both at once.
    side = tl.arange(0, 2)
    wanted = lowest + side * (TILE.coefficients + LAYER.order)
    below, left = tl.zeros((2,), tl.int64), rows.to(tl.int64)
    while left > 0:
        probe = below + (left - 1) // 2
        at = tl.load(ascending + probe, probe < rows, other=0.0).to(LAYER.dtype)
        before = (probe < rows) & (INTERVAL(at, grid + i * LAYER.grid_columns, LAYER) < wanted)
        below = tl.where(before, probe + 1, below)
        left //= 2

    total = zeros(TILE.coefficients, TILE.outputs, LAYER)
    end = tl.max(below)
    for first in range(tl.min(below), end, TILE.rows):
        rank = first + tl.arange(0, TILE.rows)
        row = tl.where(rank < end, tl.load(ranking + rank, rank < end, other=0), rows)
        at = tl.load(ascending + rank, rank < end, other=0.0).to(LAYER.dtype)[None, :]
        values = scaled(curves(at, i, g, grid, CURVE, COUNT, 0, LAYER), factor, row[None, :], i, rows, LAYER)
        total = product(values, load(grad_output, row[:, None], o, rows, LAYER.outputs), total, LAYER)
    store(grad_weight, weight_row(i, g, COUNT, LAYER, TILE), o, LAYER.inputs * COUNT, LAYER.outputs, total)


def forward(rows: int, curve: object, layer: Layer, tile: Tile, interval: object) -> Launch:
    count = blocks(rows, tile.rows) * blocks(layer.outputs, tile.outputs)
    span, splits = split(layer.inputs, 1, count, tile)
    return Launch(_forward, count, (rows, span), (curve, interval, layer, tile), splits, tile.warps)


def input_gradient(rows: int, curve: object, layer: Layer, tile: Tile, interval: object) -> Launch:
    count = blocks(rows, tile.rows) * layer.inputs
    return Launch(_input_gradient, count, (rows,), (curve, interval, layer, tile), warps=tile.warps)


def weight_gradient(rows: int, curve: object, layer: Layer, tile: Tile, interval: object) -> Launch:
    count = layer.inputs * blocks(layer.coefficients, tile.coefficients) * blocks(layer.outputs, tile.outputs)
    return Launch(_weight_gradient, count, (rows,), (curve, interval, layer, tile), warps=tile.warps)

# mypy: allow-untyped-defs
"""A plan's steps that have no edges: norms, affine maps, SiLU, products and copies, and their gradients.

Each program takes a few whole rows, unless it sums over the rows. `LAYER.outputs` is the width of a result.
"""

import triton
import triton.language as tl

from .bases import silu
from .launch import Launch, kernel
from .memory import indices, load, place, program, store, zeros
from .plan_tiles import node_step
from .tiles import Layer, blocks


@triton.jit
def _read(matrix, row, column, rows, COLUMNS: tl.constexpr, LAYER: tl.constexpr):
    return load(matrix, row, column, rows, COLUMNS).to(LAYER.dtype)


@triton.jit
def _centred(x, mean, row, o, rows, LAYER: tl.constexpr):
    return tl.where(o < LAYER.outputs, _read(x, row, o, rows, LAYER.outputs, LAYER) - mean, 0.0)


@triton.jit
def _statistics(x, row, rows, EPSILON: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr):
    """Each row's mean and reciprocal deviation. With no `EPSILON` they are 0 and 1, for an affine map."""
    mean = zeros(TILE.rows, 1, LAYER)
    if EPSILON is None:
        return mean, mean + 1
    else:
        o, squares = tl.arange(0, TILE.outputs)[None, :], mean
        for first in range(0, LAYER.outputs, TILE.outputs):
            mean += tl.sum(_read(x, row, first + o, rows, LAYER.outputs, LAYER), 1, keep_dims=True)
        mean /= LAYER.outputs
        for first in range(0, LAYER.outputs, TILE.outputs):
            centred = _centred(x, mean, row, first + o, rows, LAYER)
            squares += tl.sum(centred * centred, 1, keep_dims=True)
        # A row past the end has no variance, and `EPSILON` may be 0.
        return mean, tl.where(row < rows, 1 / tl.sqrt(squares / LAYER.outputs + EPSILON), 0.0)


@triton.jit
def _scaled(values, scale, o, LAYER: tl.constexpr):
    if scale is not None:
        values *= _read(scale, 0, o, 1, LAYER.outputs, LAYER)
    return values


@kernel
def _norm(task, x, scale, shift, y, rows, EPSILON: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr):
    row = indices(program(task), TILE.rows)[:, None]
    mean, per_deviation = _statistics(x, row, rows, EPSILON, LAYER, TILE)
    for first in range(0, LAYER.outputs, TILE.outputs):
        o = first + tl.arange(0, TILE.outputs)[None, :]
        result = _scaled(_centred(x, mean, row, o, rows, LAYER) * per_deviation, scale, o, LAYER)
        if shift is not None:
            result += _read(shift, 0, o, 1, LAYER.outputs, LAYER)
        store(y, row, o, rows, LAYER.outputs, result)


@kernel
def _norm_input_gradient(
    task, grad_output, x, scale, grad_input, rows,
    EPSILON: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    row, lane = indices(program(task), TILE.rows)[:, None], tl.arange(0, TILE.outputs)[None, :]
    mean, per_deviation = _statistics(x, row, rows, EPSILON, LAYER, TILE)
    total, moment = tl.zeros_like(mean), tl.zeros_like(mean)
    if EPSILON is not None:
        for first in range(0, LAYER.outputs, TILE.outputs):
            o = first + lane
            incoming = _scaled(_read(grad_output, row, o, rows, LAYER.outputs, LAYER), scale, o, LAYER)
            total += tl.sum(incoming, 1, keep_dims=True)
            moment += tl.sum(incoming * _centred(x, mean, row, o, rows, LAYER), 1, keep_dims=True)
        moment *= per_deviation
    for first in range(0, LAYER.outputs, TILE.outputs):
        o = first + lane
        result = _scaled(_read(grad_output, row, o, rows, LAYER.outputs, LAYER), scale, o, LAYER)
        if EPSILON is not None:
            normalized = _centred(x, mean, row, o, rows, LAYER) * per_deviation
            result = (result - (total + normalized * moment) / LAYER.outputs) * per_deviation
        store(grad_input, row, o, rows, LAYER.outputs, result)


@kernel
def _column_gradients(
    task, grad_output, x, grad_scale, grad_shift, rows,
    EPSILON: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The gradients of a norm's or an affine map's parameters. A bias is treated as a shift with no scale."""
    o = place(task, LAYER.outputs, TILE.outputs)[1]
    for_scale, for_shift = zeros(TILE.rows, TILE.outputs, LAYER), zeros(TILE.rows, TILE.outputs, LAYER)
    for first in range(0, rows, TILE.rows):
        row = first + tl.arange(0, TILE.rows).to(tl.int64)[:, None]
        incoming = _read(grad_output, row, o, rows, LAYER.outputs, LAYER)
        for_shift += incoming
        if grad_scale is not None:
            mean, per_deviation = _statistics(x, row, rows, EPSILON, LAYER, TILE)
            for_scale += incoming * (_centred(x, mean, row, o, rows, LAYER) * per_deviation)
    if grad_scale is not None:
        store(grad_scale, 0, o, 1, LAYER.outputs, tl.sum(for_scale, 0, keep_dims=True))
    if grad_shift is not None:
        store(grad_shift, 0, o, 1, LAYER.outputs, tl.sum(for_shift, 0, keep_dims=True))


@triton.jit
def _elements(task, LAYER: tl.constexpr, TILE: tl.constexpr):
    """The rows and columns of an element-wise kernel's tile."""
    block, o = place(task, LAYER.outputs, TILE.outputs)
    return indices(block, TILE.rows)[:, None], o


@kernel
def _silu(task, grad_output, x, result, rows, LAYER: tl.constexpr, TILE: tl.constexpr):
    """The forward pass or, if `grad_output` is given, the input's gradient."""
    row, o = _elements(task, LAYER, TILE)
    at = _read(x, row, o, rows, LAYER.outputs, LAYER)
    if grad_output is None:
        values = silu(at, 0, None, 0, 0)
    else:
        values = silu(at, 0, None, 0, 1) * _read(grad_output, row, o, rows, LAYER.outputs, LAYER)
    store(result, row, o, rows, LAYER.outputs, values)


@kernel
def _products(task, grad_output, x, result, rows, LAYER: tl.constexpr, TILE: tl.constexpr):
    """The forward pass or, if `grad_output` is given, the input's gradient.

    `LAYER.inputs` is the width of `x` in the forward pass, and of `grad_output` in the backward pass.
    """
    row, o = _elements(task, LAYER, TILE)
    if grad_output is None:
        sums = 2 * LAYER.outputs - LAYER.inputs
        left = tl.where(o < sums, o, 2 * o - sums)
        values = _read(x, row, left, rows, LAYER.inputs, LAYER)
        partner = _read(x, row, left + 1, rows, LAYER.inputs, LAYER)
    else:
        sums = 2 * LAYER.inputs - LAYER.outputs
        pair = tl.maximum(o - sums, 0)
        values = _read(grad_output, row, tl.minimum(o, sums) + pair // 2, rows, LAYER.inputs, LAYER)
        partner = _read(x, row, sums + (pair ^ 1), rows, LAYER.outputs, LAYER)
    store(result, row, o, rows, LAYER.outputs, tl.where(o < sums, values, values * partner))


@kernel
def _copy(
    task, source, target, rows,
    FROM: tl.constexpr, TO: tl.constexpr, COLUMNS: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Copy `LAYER.outputs` columns, which start at column `FROM` of `source` and at column `TO` of `target`.

    The target has `COLUMNS` columns. The source has `LAYER.inputs` or, if that is 0, is one value to repeat.
    """
    row, o = _elements(task, LAYER, TILE)
    if LAYER.inputs:
        values = _read(source, row, FROM + o, rows, LAYER.inputs, LAYER)
    else:
        values = zeros(TILE.rows, TILE.outputs, LAYER) + tl.load(source).to(LAYER.dtype)
    tl.store(target + row * COLUMNS + TO + o, values, (row < rows) & (o < LAYER.outputs))


def _launch(kernel: object, rows: int, layer: Layer, *constants: object, down: bool, across: bool) -> Launch:
    """`down` and `across` say along which axes the tiles go to different programs."""
    tile = node_step(layer.outputs)
    count = (blocks(rows, tile.rows) if down else 1) * (blocks(layer.outputs, tile.outputs) if across else 1)
    return Launch(kernel, count, (rows,), (*constants, layer, tile))


def norm(rows: int, layer: Layer, epsilon: float | None) -> tuple[Launch, Launch, Launch]:
    """The launches for the output, the input's gradient and the parameters' gradients.

    An `epsilon` of `None` makes the step an affine map.
    """
    return (
        _launch(_norm, rows, layer, epsilon, down=True, across=False),
        _launch(_norm_input_gradient, rows, layer, epsilon, down=True, across=False),
        _launch(_column_gradients, rows, layer, epsilon, down=False, across=True),
    )


def elementwise(kind: str, rows: int, layer: Layer) -> Launch:
    """Either pass of a `silu` or `products` step."""
    return _launch({"silu": _silu, "products": _products}[kind], rows, layer, down=True, across=True)


def copy(rows: int, layer: Layer, source: int, target: int, columns: int) -> Launch:
    return _launch(_copy, rows, layer, source, target, columns, down=True, across=True)

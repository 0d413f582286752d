# mypy: allow-untyped-defs
"""A sum of wavelets. Each kernel keeps a tile of results in registers and loops over the summed axis."""

import functools
from typing import cast

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...functions import Wavelet, base, resolve
from . import tiles
from .elementary import limited
from .launch import TYPES, Launch, compute_dtype, contiguous, kernel
from .memory import indices, load, part_range, place, row_starts, store_part, with_bias, zeros
from .sums import run_split
from .tiles import Layer, Tile, blocks
from .wavelets import FORMULAS, HEAVY

MIN_SCALE = tl.constexpr(base.MIN_SCALE)


@triton.jit
def _edges(weight, scale, translation, i, o, LAYER: tl.constexpr):
    """Some edges' weights, reciprocal scales and translations, and whether the scale is at its floor."""
    size = load(scale, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.dtype)
    floored = tl.abs(size) < MIN_SCALE
    per_scale = tl.where(floored, tl.where(size < 0, -1.0, 1.0).to(LAYER.dtype) * (1 / MIN_SCALE), 1 / size)
    centre = load(translation, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.dtype)
    return load(weight, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.dtype), per_scale, centre, floored


@triton.jit
def _evaluate(x, per_scale, centre, FORMULA: tl.constexpr, LIMIT: tl.constexpr):
    """`u`, and the wavelet's value and slope there."""
    unbounded = (x - centre) * per_scale
    u = limited(unbounded, LIMIT)
    value, slope = FORMULA(u)
    return u, value, tl.where(tl.abs(unbounded) > LIMIT, 0.0, slope)


@kernel
def _forward(
    task, x, weight, scale, translation, bias, y, rows, span,
    FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    x = row_starts(x, row, rows, LAYER.inputs)
    start, end = part_range(task, span, LAYER.inputs)
    for i in tl.range(start, end, loop_unroll_factor=TILE.stages):
        w, per_scale, centre, _ = _edges(weight, scale, translation, i, o, LAYER)
        total += w * _evaluate(tl.load(x + i).to(LAYER.dtype), per_scale, centre, FORMULA, LIMIT)[1]
    store_part(task, y, row, o, rows, LAYER.outputs, with_bias(task, total, bias, o, LAYER.outputs))


@kernel
def _input_gradient(
    task, grad_output, x, weight, scale, translation, grad_input, rows, span,
    FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Threads take a few neighbouring outputs each turn, as that is how the parameters lie in memory."""
    block, own = place(task, LAYER.inputs, TILE.inputs)
    own_row = indices(block, TILE.rows)[:, None]
    row, i = own_row[:, :, None], own[:, :, None]
    total = zeros(TILE.rows, TILE.inputs, LAYER)[:, :, None] + zeros(1, TILE.outputs, LAYER)[None, :, :]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
    grad_output = row_starts(grad_output, row, rows, LAYER.outputs)
    start, end = part_range(task, span, LAYER.outputs)
    for first in tl.range(start, end, TILE.outputs, loop_unroll_factor=TILE.stages):
        o = first + tl.arange(0, TILE.outputs)[None, None, :]
        w, per_scale, centre, _ = _edges(weight, scale, translation, i, o, LAYER)
        incoming = tl.load(
            grad_output + o, (LAYER.outputs % TILE.outputs == 0) | (o < LAYER.outputs), other=0.0
        )
        total += (
            incoming.to(LAYER.dtype) * _evaluate(at, per_scale, centre, FORMULA, LIMIT)[2] * (w * per_scale)
        )
    store_part(task, grad_input, own_row, own, rows, LAYER.inputs, tl.sum(total, 2))


@kernel
def _weight_gradients(
    task, grad_output, x, weight, scale, translation, grad_weight, grad_scale, grad_translation, rows, span,
    FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    i = indices(block, TILE.inputs)[:, None]
    w, per_scale, centre, floored = _edges(weight, scale, translation, i, o, LAYER)
    values, slopes, moments = tl.zeros_like(w), tl.zeros_like(w), tl.zeros_like(w)
    start, end = part_range(task, span, rows)
    for row in tl.range(start, end, loop_unroll_factor=TILE.stages):
        at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.dtype)
        u, value, slope = _evaluate(at, per_scale, centre, FORMULA, LIMIT)
        values += incoming * value
        slopes += incoming * slope
        moments += incoming * slope * u
    store_part(task, grad_weight, i, o, LAYER.inputs, LAYER.outputs, values)
    store_part(
        task, grad_scale, i, o, LAYER.inputs, LAYER.outputs, tl.where(floored, 0.0, -w * per_scale * moments)
    )
    store_part(task, grad_translation, i, o, LAYER.inputs, LAYER.outputs, -w * per_scale * slopes)


def describe(function: Wavelet, inputs: int, outputs: int, dtype: torch.dtype) -> Layer:
    """`dtype` is that of the arithmetic."""
    return Layer(inputs, outputs, TYPES[dtype], heavy=dtype is torch.float64 or function.name in HEAVY)


def launches(function: Wavelet, rows: int, layer: Layer, *chosen: Tile) -> tuple[Launch, Launch, Launch]:
    """For the output, the input's gradient and the parameters' gradients, each on its `chosen` tile."""
    inputs, outputs = layer.inputs, layer.outputs

    def launch(kernel: object, tile: Tile, count: int, summed: int, step: int = 1) -> Launch:
        span, splits = tiles.split(summed, step, count, tile)
        constants = (FORMULAS[function.name], function.reach, layer, tile)
        return Launch(kernel, count, (rows, span), constants, splits, tile.warps)

    a, b, c = chosen
    return (
        launch(_forward, a, blocks(rows, a.rows) * blocks(outputs, a.outputs), inputs),
        launch(_input_gradient, b, blocks(rows, b.rows) * blocks(inputs, b.inputs), outputs, b.outputs),
        launch(_weight_gradients, c, blocks(inputs, c.inputs) * blocks(outputs, c.outputs), rows),
    )


@functools.lru_cache(maxsize=1024)
def _launches(name: str, rows: int, inputs: int, outputs: int, dtype: torch.dtype) -> tuple[Launch, ...]:
    function = cast(Wavelet, resolve(name))
    layer = describe(function, inputs, outputs, dtype)
    chosen = (tile(rows, layer) for tile in (tiles.edge_forward, tiles.edge_input, tiles.edge_weights))
    return launches(function, rows, layer, *chosen)


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    rows, computed = x.shape[0], compute_dtype(dtype)
    y = x.new_empty((rows, weight.shape[1]), dtype=dtype)
    if rows:
        launch = _launches(function.name, rows, *weight.shape, computed)[0]
        run_split(launch, contiguous(x, weight, scale, translation, bias), (y,), computed)
    return y


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    function: Wavelet,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    rows, computed = x.shape[0], compute_dtype(grad_output.dtype)
    grad_output, x, *edges = contiguous(grad_output, x, weight, scale, translation)
    grad_input = torch.empty_like(x) if need_input else None
    grads = [torch.empty_like(tensor) if need_weights else None for tensor in edges]
    if not rows:
        return [None if grad is None else grad.zero_() for grad in (grad_input, *grads)]
    _, input_gradient, weight_gradients = _launches(function.name, rows, *weight.shape, computed)
    if need_weights:
        run_split(weight_gradients, (grad_output, x, *edges), grads, computed)
    if need_input:
        run_split(input_gradient, (grad_output, x, *edges), (grad_input,), computed)
    return [grad_input, *grads]

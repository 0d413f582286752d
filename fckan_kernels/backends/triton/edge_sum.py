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
from .launch import TYPES, Launch, contiguous, kernel, wide_dtype
from .memory import indices, load, place, row_starts, share, store_part, with_bias, zeros
from .sums import run_split
from .tiles import Layer, blocks
from .wavelets import FORMULAS, HEAVY

MIN_SCALE = tl.constexpr(base.MIN_SCALE)


@triton.jit
def _edges(weight, scale, translation, i, o, LAYER: tl.constexpr):
    """Some edges' weights, reciprocal scales and translations, and whether the scale is at its floor."""
    size = load(scale, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.wide)
    floored = tl.abs(size) < MIN_SCALE
    per_scale = tl.where(floored, tl.where(size < 0, -1.0, 1.0).to(LAYER.wide) * (1 / MIN_SCALE), 1 / size)
    centre = load(translation, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.wide)
    return load(weight, i, o, LAYER.inputs, LAYER.outputs).to(LAYER.wide), per_scale, centre, floored


@triton.jit
def _evaluate(x, per_scale, centre, FORMULA: tl.constexpr, REACH: tl.constexpr):
    """`u`, and the wavelet's value and slope there."""
    unbounded = (x - centre) * per_scale
    u = limited(unbounded, REACH)
    value, slope = FORMULA(u)
    return u, value, tl.where(tl.abs(unbounded) > REACH, 0.0, slope)


@kernel
def _forward(
    x, weight, scale, translation, bias, y, rows, span,
    FORMULA: tl.constexpr, REACH: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    x = row_starts(x, row, rows, LAYER.inputs)
    start, end = share(span, LAYER.inputs)
    for i in tl.range(start, end, loop_unroll_factor=TILE.stages):
        w, per_scale, centre, _ = _edges(weight, scale, translation, i, o, LAYER)
        total += w * _evaluate(tl.load(x + i).to(LAYER.wide), per_scale, centre, FORMULA, REACH)[1]
    store_part(y, row, o, rows, LAYER.outputs, with_bias(total, bias, o, LAYER.outputs))


@kernel
def _input_gradient(
    grad_output, x, weight, scale, translation, grad_x, rows, span,
    FORMULA: tl.constexpr, REACH: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Threads take a few neighbouring outputs each turn, as that is how the parameters lie in memory."""
    block, own = place(LAYER.inputs, TILE.inputs)
    own_row = indices(block, TILE.rows)[:, None]
    row, i = own_row[:, :, None], own[:, :, None]
    total = zeros(TILE.rows, TILE.inputs, LAYER)[:, :, None] + zeros(1, TILE.outputs, LAYER)[None, :, :]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.wide)
    grad_output = row_starts(grad_output, row, rows, LAYER.outputs)
    start, end = share(span, LAYER.outputs)
    for first in tl.range(start, end, TILE.outputs, loop_unroll_factor=TILE.stages):
        o = first + tl.arange(0, TILE.outputs)[None, None, :]
        w, per_scale, centre, _ = _edges(weight, scale, translation, i, o, LAYER)
        incoming = tl.load(
            grad_output + o, (LAYER.outputs % TILE.outputs == 0) | (o < LAYER.outputs), other=0.0
        )
        total += (
            incoming.to(LAYER.wide) * _evaluate(at, per_scale, centre, FORMULA, REACH)[2] * (w * per_scale)
        )
    store_part(grad_x, own_row, own, rows, LAYER.inputs, tl.sum(total, 2))


@kernel
def _weight_gradients(
    grad_output, x, weight, scale, translation, grad_weight, grad_scale, grad_translation, rows, span,
    FORMULA: tl.constexpr, REACH: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(LAYER.outputs, TILE.outputs)
    i = indices(block, TILE.inputs)[:, None]
    w, per_scale, centre, floored = _edges(weight, scale, translation, i, o, LAYER)
    values, slopes, moments = tl.zeros_like(w), tl.zeros_like(w), tl.zeros_like(w)
    start, end = share(span, rows)
    for row in tl.range(start, end, loop_unroll_factor=TILE.stages):
        at = load(x, row, i, rows, LAYER.inputs).to(LAYER.wide)
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.wide)
        u, value, slope = _evaluate(at, per_scale, centre, FORMULA, REACH)
        values += incoming * value
        slopes += incoming * slope
        moments += incoming * slope * u
    store_part(grad_weight, i, o, LAYER.inputs, LAYER.outputs, values)
    store_part(
        grad_scale, i, o, LAYER.inputs, LAYER.outputs, tl.where(floored, 0.0, -w * per_scale * moments)
    )
    store_part(grad_translation, i, o, LAYER.inputs, LAYER.outputs, -w * per_scale * slopes)


class _Plan:
    """The three launches for one shape."""

    def __init__(self, name: str, rows: int, inputs: int, outputs: int, wide: torch.dtype) -> None:
        reach = cast(Wavelet, resolve(name)).reach
        layer = Layer(inputs, outputs, TYPES[wide], heavy=wide is torch.float64 or name in HEAVY)

        def launch(kernel: object, tile: tiles.Tile, count: int, summed: int, step: int = 1) -> Launch:
            span, splits = tiles.split(summed, step, count, tile)
            arguments = (rows, span, FORMULAS[name], reach, layer, tile)
            return Launch(kernel, count, *arguments, splits=splits, warps=tile.warps)

        tile = tiles.edge_forward(rows, layer)
        self.forward = launch(_forward, tile, blocks(rows, tile.rows) * blocks(outputs, tile.outputs), inputs)
        tile = tiles.edge_input(rows, layer)
        count = blocks(rows, tile.rows) * blocks(inputs, tile.inputs)
        self.input_gradient = launch(_input_gradient, tile, count, outputs, tile.outputs)
        tile = tiles.edge_weights(rows, layer)
        count = blocks(inputs, tile.inputs) * blocks(outputs, tile.outputs)
        self.weight_gradients = launch(_weight_gradients, tile, count, rows)


_plan = functools.lru_cache(maxsize=1024)(_Plan)


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    rows, wide = x.shape[0], wide_dtype(dtype)
    y = x.new_empty((rows, weight.shape[1]), dtype=dtype)
    if rows:
        plan = _plan(function.name, rows, *weight.shape, wide)
        run_split(plan.forward, contiguous(x, weight, scale, translation, bias), (y,), wide)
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
    rows, wide = x.shape[0], wide_dtype(grad_output.dtype)
    grad_output, x, *edges = contiguous(grad_output, x, weight, scale, translation)
    grad_x = torch.empty_like(x) if need_input else None
    grads = [torch.empty_like(tensor) if need_weights else None for tensor in edges]
    if not rows:
        return [None if grad is None else grad.zero_() for grad in (grad_x, *grads)]
    plan = _plan(function.name, rows, *weight.shape, wide)
    if need_weights:
        run_split(plan.weight_gradients, (grad_output, x, *edges), grads, wide)
    if need_input:
        run_split(plan.input_gradient, (grad_output, x, *edges), (grad_x,), wide)
    return [grad_x, *grads]

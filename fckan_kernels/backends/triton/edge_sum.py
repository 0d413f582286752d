# mypy: allow-untyped-defs
"""A sum of wavelets. Each kernel keeps a tile of results in registers and loops over the summed axis."""

import functools
import math
from typing import cast

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...functions import Wavelet, base, resolve
from . import tiles
from .elementary import limited, times_power
from .groups import Grouped, count_groups, for_groups, laid_out
from .launch import TYPES, Launch, compute_dtype, kernel
from .memory import indices, load, part_range, place, row_starts, scaled, store_part, with_bias, zeros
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


@triton.constexpr_function
def _chain_rule(n, m, k):
    """The factor on `uᵏ ψ⁽ⁿ⁺ᵏ⁾(u)` in derivative `n` for the input and `m` for the scale."""
    return (-1) ** m * math.comb(m, k) * math.prod(range(n + k, n + m))


@triton.jit
def _derivative(u, beyond, N: tl.constexpr, FORMULA: tl.constexpr, LAYER: tl.constexpr):
    """Derivative `N` by the input and `LAYER.scale_derivative` by the scale, at a scale of 1."""
    M: tl.constexpr = LAYER.scale_derivative
    total = FORMULA(u, N + M) * _chain_rule(N, M, M)
    for k in tl.static_range(M - 1, -1, -1):
        total = total * u + FORMULA(u, N + k) * _chain_rule(N, M, k)
    return tl.where(beyond, 0.0, total) if N + M else total


@triton.jit
def _evaluate(x, per_scale, centre, FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr):
    """`u`, the layer's derivative of the wavelet at `u`, and one more derivative by the input.

    The caller applies the powers of the scale, with `_gain`.
    """
    unbounded = (x - centre) * per_scale
    u, beyond = limited(unbounded, LIMIT), tl.abs(unbounded) > LIMIT
    value = _derivative(u, beyond, LAYER.derivative, FORMULA, LAYER)
    return u, value, _derivative(u, beyond, LAYER.derivative + 1, FORMULA, LAYER)


@triton.jit
def _gain(values, per_scale, floored, LAYER: tl.constexpr):
    """`values` times the power of `1 / scale` that the chain rule gives the layer's derivative."""
    values = times_power(values, per_scale, LAYER.derivative + LAYER.scale_derivative)
    return tl.where(floored, 0.0, values) if LAYER.scale_derivative else values


@kernel
def _forward(
    task, x, factor, weight, scale, translation, bias, y, rows, span,
    FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    total = zeros(TILE.rows, TILE.outputs, LAYER)
    x = row_starts(x, row, rows, LAYER.inputs)
    start, end = part_range(task, span, LAYER.inputs)
    for i in tl.range(start, end, loop_unroll_factor=TILE.stages):
        w, per_scale, centre, floored = _edges(weight, scale, translation, i, o, LAYER)
        value = _evaluate(tl.load(x + i).to(LAYER.dtype), per_scale, centre, FORMULA, LIMIT, LAYER)[1]
        total += _gain(w, per_scale, floored, LAYER) * scaled(value, factor, row, i, rows, LAYER)
    store_part(task, y, row, o, rows, LAYER.outputs, with_bias(task, total, bias, o, LAYER.outputs))


@kernel
def _input_gradient(
    task, grad_output, x, weight, scale, translation, grad_input, rows, span,
    FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Each iteration takes a few neighbouring outputs, whose parameters are adjacent in memory."""
    block, own = place(task, LAYER.inputs, TILE.inputs)
    own_row = indices(block, TILE.rows)[:, None]
    row, i = own_row[:, :, None], own[:, :, None]
    total = zeros(TILE.rows, TILE.inputs, LAYER)[:, :, None] + zeros(1, TILE.outputs, LAYER)[None, :, :]
    at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
    grad_output = row_starts(grad_output, row, rows, LAYER.outputs)
    start, end = part_range(task, span, LAYER.outputs)
    for first in tl.range(start, end, TILE.outputs, loop_unroll_factor=TILE.stages):
        o = first + tl.arange(0, TILE.outputs)[None, None, :]
        w, per_scale, centre, floored = _edges(weight, scale, translation, i, o, LAYER)
        incoming = tl.load(
            grad_output + o, (LAYER.outputs % TILE.outputs == 0) | (o < LAYER.outputs), other=0.0
        )
        derivative = _evaluate(at, per_scale, centre, FORMULA, LIMIT, LAYER)[2]
        total += incoming.to(LAYER.dtype) * derivative * _gain(w * per_scale, per_scale, floored, LAYER)
    store_part(task, grad_input, own_row, own, rows, LAYER.inputs, tl.sum(total, 2))


@kernel
def _weight_gradients(
    task, grad_output, x, factor, weight, scale, translation, grad_weight, grad_scale, grad_translation,
    rows, span, FORMULA: tl.constexpr, LIMIT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    i = indices(block, TILE.inputs)[:, None]
    w, per_scale, centre, floored = _edges(weight, scale, translation, i, o, LAYER)
    values, derivatives, moments = tl.zeros_like(w), tl.zeros_like(w), tl.zeros_like(w)
    start, end = part_range(task, span, rows)
    for row in tl.range(start, end, loop_unroll_factor=TILE.stages):
        at = load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.dtype)
        incoming = scaled(incoming, factor, row, i, rows, LAYER)
        u, value, derivative = _evaluate(at, per_scale, centre, FORMULA, LIMIT, LAYER)
        values += incoming * value
        derivatives += incoming * derivative
        moments += incoming * derivative * u
    if LAYER.derivative + LAYER.scale_derivative:
        moments += (LAYER.derivative + LAYER.scale_derivative) * values
    chain = _gain(-w * per_scale, per_scale, floored, LAYER)
    store_part(task, grad_weight, i, o, LAYER.inputs, LAYER.outputs, _gain(values, per_scale, floored, LAYER))
    store_part(task, grad_scale, i, o, LAYER.inputs, LAYER.outputs, tl.where(floored, 0.0, chain * moments))
    store_part(task, grad_translation, i, o, LAYER.inputs, LAYER.outputs, chain * derivatives)


def describe(
    function: Wavelet, inputs: int, outputs: int, dtype: torch.dtype, derivative: tuple[int, int] = (0, 0)
) -> Layer:
    """The `Layer` for a sum of wavelets whose arithmetic is in `dtype`."""
    (n, m), heavy = derivative, dtype is torch.float64 or function.name in HEAVY
    return Layer(inputs, outputs, TYPES[dtype], derivative=n, heavy=heavy or m > 0, scale_derivative=m)


def launches(function: Wavelet, rows: int, layer: Layer, *chosen: Tile) -> tuple[Launch, Launch, Launch]:
    """The launches for the output, the input's gradient and the parameters' gradients."""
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
def _launches(
    name: str, shape: torch.Size, outputs: int, dtype: torch.dtype, derivative: tuple[int, int]
) -> tuple[Launch | Grouped, ...]:
    """`launches` for an input of `shape`, which may have groups."""
    function, rows, groups = cast(Wavelet, resolve(name)), shape[-2], shape[0] if len(shape) == 3 else None
    layer = describe(function, shape[-1], outputs, dtype, derivative)
    choices = (tiles.edge_forward, tiles.edge_input, tiles.edge_weights)
    chosen = (tiles.in_groups(tile(rows, layer), groups) for tile in choices)
    return tuple(for_groups(launch, groups) for launch in launches(function, rows, layer, *chosen))


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
    factor: Tensor | None = None,
    derivative: tuple[int, int] = (0, 0),
) -> Tensor:
    outputs, computed = weight.shape[-1], compute_dtype(dtype)
    y = x.new_empty((*x.shape[:-1], outputs), dtype=dtype)
    if y.numel():
        inputs = laid_out(count_groups(x), x, factor, weight, scale, translation, bias)
        run_split(_launches(function.name, x.shape, outputs, computed, derivative)[0], inputs, (y,), computed)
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
    factor: Tensor | None = None,
    derivative: tuple[int, int] = (0, 0),
) -> list[Tensor | None]:
    grad_input = x.new_empty(x.shape) if need_input else None
    grads = [t.new_empty(t.shape) if need_weights else None for t in (weight, scale, translation)]
    if not x.numel():
        return [None if grad is None else grad.zero_() for grad in (grad_input, *grads)]
    computed = compute_dtype(grad_output.dtype)
    _, for_input, for_weights = _launches(function.name, x.shape, weight.shape[-1], computed, derivative)
    tensors = (grad_output, x, factor, weight, scale, translation)
    grad_output, x, factor, *edges = laid_out(count_groups(x), *tensors)
    if need_weights:
        run_split(for_weights, (grad_output, x, factor, *edges), grads, computed)
    if need_input:
        run_split(for_input, (grad_output, x, *edges), (grad_input,), computed)
    return [grad_input, *grads]

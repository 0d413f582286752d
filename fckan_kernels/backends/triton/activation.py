# mypy: allow-untyped-defs
"""`KANActivation`: a curve on each element, shared by a group of neighbouring features.

`LAYER.inputs` is the number of groups, and `LAYER.outputs` the number of features in each. The kernels take a
formula as two functions of the values `at`, their group `i` and a tuple of `weights`. `CURVE` gives the curve
or its slope, and `BY_WEIGHT` its derivative by weight `g`. The spline's are here, and `rational` has its own.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...functions import BSpline
from . import tiles
from .bases import even_interval, even_spline
from .dense import curves
from .launch import TYPES, Launch, compute_dtype, contiguous, kernel
from .memory import indices, load, part_range, place, program, store_part, zeros
from .sums import run_split
from .tiles import Layer, blocks


@triton.jit
def _spline(at, i, weights, N: tl.constexpr, LAYER: tl.constexpr):
    COUNT: tl.constexpr = LAYER.coefficients
    weight, grid = weights
    last = even_interval(at, grid + i * LAYER.grid_columns, LAYER)
    last, total = tl.minimum(tl.maximum(last, LAYER.order), COUNT - 1), tl.zeros_like(at)
    for j in tl.static_range(LAYER.order + 1):
        w = tl.load(weight + i * COUNT + last - j).to(LAYER.dtype)
        total += curves(at, i, last - j, grid, even_spline, COUNT, N, LAYER) * w
    return total


@triton.jit
def _spline_by_weight(at, i, g, weights, LAYER: tl.constexpr):
    return curves(at, i, g, weights[1], even_spline, LAYER.coefficients, 0, LAYER)


@kernel
def _evaluate(
    task, x, other, weights, result, rows,
    CURVE: tl.constexpr, N: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Store `other + curve(x)` or, if `N` is 1, `other · curve'(x)`. An `other` of `None` is left out."""
    element = indices(program(task), TILE.rows)
    inside = element < rows.to(tl.int64) * LAYER.inputs * LAYER.outputs
    at = tl.load(x + element, inside, other=0.0).to(LAYER.dtype)
    total = CURVE(at, element // LAYER.outputs % LAYER.inputs, weights, N, LAYER)
    if other is not None:
        given = tl.load(other + element, inside, other=0.0).to(LAYER.dtype)
        total = given * total if N else given + total
    tl.store(result + element, total, inside)


@kernel
def _weight_gradient(
    task, grad_output, x, weights, grad_weight, rows, span,
    BY_WEIGHT: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A program sums a part of one group's elements, for a few coefficients."""
    FEATURES: tl.constexpr = LAYER.inputs * LAYER.outputs
    group, g = place(task, LAYER.coefficients, TILE.coefficients)
    i, total = group.to(tl.int64), zeros(TILE.rows, TILE.coefficients, LAYER)
    start, end = part_range(task, span, rows.to(tl.int64) * LAYER.outputs)
    for first in range(start, end, TILE.rows):
        element = first + tl.arange(0, TILE.rows).to(tl.int64)[:, None]
        row, column = element // LAYER.outputs, i * LAYER.outputs + element % LAYER.outputs
        at = load(x, row, column, rows, FEATURES).to(LAYER.dtype)
        incoming = load(grad_output, row, column, rows, FEATURES).to(LAYER.dtype)
        total += incoming * BY_WEIGHT(at, i, g, weights, LAYER)
    store_part(task, grad_weight, i, g, LAYER.inputs, LAYER.coefficients, tl.sum(total, 0, keep_dims=True))


@functools.lru_cache(maxsize=1024)
def launches(
    curve: Any,
    by_weight: Any,
    shape: tuple[int, ...],
    weights: tuple[int, ...],
    order: int,
    dtype: torch.dtype,
    signed: bool = False,
) -> tuple[Launch, ...]:
    """The launches for the output, the input's gradient and the weight's gradient."""
    (rows, features), (groups, count) = shape, weights
    layer = Layer(
        groups,
        features // groups,
        TYPES[dtype],
        coefficients=count,
        grid_columns=2,
        order=order,
        signed=signed,
    )
    each, summing = tiles.activation(layer)
    programs = groups * blocks(count, summing.coefficients)
    span, splits = tiles.split(rows * layer.outputs, summing.rows, programs, summing)
    return (
        *(
            Launch(_evaluate, blocks(rows * features, each.rows), (rows,), (curve, n, layer, each))
            for n in (0, 1)
        ),
        Launch(_weight_gradient, programs, (rows, span), (by_weight, layer, summing), splits),
    )


def _launches(x: Tensor, weight: Tensor, function: BSpline, dtype: torch.dtype) -> tuple[Launch, ...]:
    return launches(_spline, _spline_by_weight, x.shape, weight.shape, function.spline_order, dtype)


def forward(x: Tensor, offset: Tensor, weight: Tensor, grid: Tensor, function: BSpline) -> Tensor:
    y = offset.new_empty(offset.shape)
    if y.numel():
        launch = _launches(x, weight, function, compute_dtype(y.dtype))[0]
        launch(*contiguous(x, offset), tuple(contiguous(weight, grid)), y)
    return y


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    grid: Tensor,
    function: BSpline,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    grad_output, x, weight, grid = contiguous(grad_output, x, weight, grid)
    grad_input = torch.empty_like(x) if need_input else None
    grad_weight = torch.empty_like(weight) if need_weights else None
    if not x.numel():
        return [None if grad is None else grad.zero_() for grad in (grad_input, grad_weight)]
    dtype = compute_dtype(grad_output.dtype)
    _, for_input, for_weight = _launches(x, weight, function, dtype)
    if need_input:
        for_input(x, grad_output, (weight, grid), grad_input)
    if need_weights:
        run_split(for_weight, (grad_output, x, (weight, grid)), (grad_weight,), dtype)
    return [grad_input, grad_weight]

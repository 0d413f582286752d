# mypy: allow-untyped-defs, disable-error-code="assignment, misc"
"""The element-wise combiners, each pass in one kernel."""

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .launch import TYPES, Launch, compute_dtype, contiguous, kernel
from .memory import indices, load, part_range, place, store, store_part, with_bias, zeros
from .sums import run_split
from .tiles import Layer, Tile, blocks


@triton.jit
def _read(branches, row, o, rows, LAYER: tl.constexpr):
    """The branches' values, and their sum, product and sum of squares."""
    values = ()
    for k in tl.static_range(len(branches)):
        values += (load(branches[k], row, o, rows, LAYER.outputs).to(LAYER.dtype),)
    total, product, squares = values[0], values[0], values[0] * values[0]
    for k in tl.static_range(1, len(values)):
        total, product, squares = total + values[k], product * values[k], squares + values[k] * values[k]
    return values, total, product, squares


@triton.jit
def _polynomial(total, product, squares, coefficients, o, NAME: tl.constexpr, LAYER: tl.constexpr):
    """Any combiner that is linear in those three. A part that it lacks is left out, as it may overflow."""
    if NAME == "learned":
        a = load(coefficients, 0, o, 3, LAYER.outputs).to(LAYER.dtype)
        b = load(coefficients, 1, o, 3, LAYER.outputs).to(LAYER.dtype)
        return a * total + b * product + load(coefficients, 2, o, 3, LAYER.outputs).to(LAYER.dtype) * squares
    elif NAME == "sum":
        return total
    elif NAME == "mean":
        return total / LAYER.inputs
    elif NAME == "product":
        return product
    elif NAME == "sum_product":
        return total + product
    else:
        tl.static_assert(NAME == "quadratic" or NAME == "cubic", "this combiner has no Triton formula")
        return total + product + squares


@triton.jit
def _extreme(values, NAME: tl.constexpr):
    best = values[0]
    for k in tl.static_range(1, len(values)):
        better = values[k] < best if NAME == "min" else values[k] > best
        best = tl.where(better | (values[k] != values[k]), values[k], best)
    return best


@kernel
def _forward(
    task, y, branches, coefficients, bias, rows, NAME: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr
):
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    values, total, product, squares = _read(branches, row, o, rows, LAYER)
    if NAME == "min" or NAME == "max":
        result = _extreme(values, NAME)
    else:
        result = _polynomial(total, product, squares, coefficients, o, NAME, LAYER)
        if NAME == "cubic":
            result *= total
    store(y, row, o, rows, LAYER.outputs, with_bias(task, result, bias, o, LAYER.outputs))


@triton.jit
def _partial(
    values, total, product, squares, coefficients, o, K: tl.constexpr, NAME: tl.constexpr, LAYER: tl.constexpr
):
    """The result's derivative with respect to branch `K`."""
    if NAME == "min" or NAME == "max":
        best, ties = _extreme(values, NAME), tl.zeros_like(total)
        for k in tl.static_range(len(values)):
            ties += (values[k] == best).to(LAYER.dtype)
        return (values[K] == best).to(LAYER.dtype) / ties
    else:
        one = tl.zeros_like(total) + 1
        others = one
        for k in tl.static_range(len(values)):
            if k != K:
                others *= values[k]
        partial = _polynomial(one, others, 2 * values[K], coefficients, o, NAME, LAYER)
        return partial * total + (total + product + squares) if NAME == "cubic" else partial


@kernel
def _backward(
    task, grad_output, branches, coefficients, grad_branches, grad_coefficients, rows, span,
    NAME: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    o = place(task, LAYER.outputs, TILE.outputs)[1]
    zero = zeros(TILE.rows, TILE.outputs, LAYER)
    grad_a, grad_b, grad_c = zero, zero, zero
    start, end = part_range(task, span, rows)
    for first in range(start, end, TILE.rows):
        row = first + tl.arange(0, TILE.rows)[:, None]
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.dtype)
        values, total, product, squares = _read(branches, row, o, rows, LAYER)
        for k in tl.static_range(len(values)):
            partial = _partial(values, total, product, squares, coefficients, o, k, NAME, LAYER)
            store(grad_branches[k], row, o, rows, LAYER.outputs, incoming * partial)
        grad_a += incoming * total
        grad_b += incoming * product
        grad_c += incoming * squares
    if grad_coefficients is not None:
        sums = (grad_a, grad_b, grad_c)
        for k in tl.static_range(3):
            store_part(task, grad_coefficients, k, o, 3, LAYER.outputs, tl.sum(sums[k], 0)[None, :])


def launches(name: str, rows: int, layer: Layer, tile: Tile) -> tuple[Launch, Launch]:
    """For the two passes. The layer's inputs are the branches."""
    across = blocks(layer.outputs, tile.outputs)
    span, splits = tiles.split(rows, tile.rows, across, tile)
    return (
        Launch(_forward, blocks(rows, tile.rows) * across, (rows,), (name, layer, tile)),
        Launch(_backward, across, (rows, span), (name, layer, tile), splits),
    )


@functools.lru_cache(maxsize=1024)
def _launches(name: str, rows: int, outputs: int, branches: int, dtype: torch.dtype) -> tuple[Launch, Launch]:
    return launches(name, rows, Layer(branches, outputs, TYPES[dtype]), tiles.combiner(outputs, branches))


def forward(
    branches: Sequence[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str
) -> Tensor:
    coefficients, bias, *values = contiguous(coefficients, bias, *branches)
    y = torch.empty_like(values[0])
    if y.numel():
        _launches(name, *y.shape, len(values), compute_dtype(y.dtype))[0](
            y, tuple(values), coefficients, bias
        )
    return y


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
) -> list[Tensor | None]:
    grad_output, coefficients, *values = contiguous(grad_output, coefficients, *branches)
    grads = tuple([torch.empty_like(branch) for branch in values])
    grad_coefficients = torch.empty_like(coefficients) if need_weights and coefficients is not None else None
    if grad_output.numel():
        computed = compute_dtype(values[0].dtype)
        launch = _launches(name, *grad_output.shape, len(values), computed)[1]
        run_split(launch, (grad_output, tuple(values), coefficients, grads), (grad_coefficients,), computed)
    elif grad_coefficients is not None:
        grad_coefficients.zero_()
    return [grad_coefficients, *grads]

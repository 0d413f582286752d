# mypy: allow-untyped-defs, disable-error-code="assignment, misc"
"""The element-wise combiners and their directional derivatives, each pass in one kernel.

With `n` directions, a branch is a tuple of its value and its `n` tangents. A polynomial of the branches is
then a tuple of `2ⁿ` terms: term `s` is its mixed derivative along the directions whose bits are set in `s`.
The last term is the result.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .groups import Grouped, count_groups, for_groups, laid_out
from .launch import TYPES, Launch, compute_dtype, kernel
from .memory import indices, load, part_range, place, store, store_part, with_bias, zeros
from .sums import run_split
from .tiles import Layer, Tile, blocks


@triton.constexpr_function
def _direction(term):
    """The index of `term` in a branch's tuple, or `None` for a mixed derivative, which is 0 for a branch."""
    return None if term & (term - 1) else term.bit_length()


@triton.jit
def _terms(branch):
    terms = ()
    for s in tl.static_range(2 ** (len(branch) - 1)):
        terms += (tl.zeros_like(branch[0]) if _direction(s) is None else branch[_direction(s)],)
    return terms


@triton.jit
def _times(terms, branch):
    """The terms of a polynomial times a branch, or times a sum of branches."""
    result = ()
    for s in tl.static_range(len(terms)):
        term = terms[s] * branch[0]
        for j in tl.static_range(len(branch) - 1):
            if s >> j & 1:
                term += terms[s - 2**j] * branch[j + 1]
        result += (term,)
    return result


@triton.jit
def _plus(a, b):
    result = ()
    for k in tl.static_range(len(a)):
        result += (a[k] + b[k],)
    return result


@triton.jit
def _read(branches, directions, row, o, rows, LAYER: tl.constexpr):
    """The branches, their sum, and the terms of their product and of their sum of squares."""
    values = ()
    for k in tl.static_range(len(branches)):
        branch = (load(branches[k], row, o, rows, LAYER.outputs).to(LAYER.dtype),)
        for j in tl.static_range(0 if directions is None else len(directions) // len(branches)):
            branch += (load(directions[j * len(branches) + k], row, o, rows, LAYER.outputs).to(LAYER.dtype),)
        values += (branch,)
    total, product, squares = values[0], _terms(values[0]), _times(_terms(values[0]), values[0])
    for k in tl.static_range(1, len(values)):
        total, product = _plus(total, values[k]), _times(product, values[k])
        squares = _plus(squares, _times(_terms(values[k]), values[k]))
    return values, total, product, squares


@triton.jit
def _linear(total, product, squares, coefficients, o, NAME: tl.constexpr, LAYER: tl.constexpr):
    """A combiner that is linear in the branches' sum, product and sum of squares.

    A part that the combiner does not use is left out rather than multiplied by 0, since it may overflow.
    """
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
def _polynomial(total, product, squares, coefficients, o, NAME: tl.constexpr, LAYER: tl.constexpr):
    """`_linear` of each term."""
    terms = ()
    for s in tl.static_range(len(total)):
        terms += (_linear(total[s], product[s], squares[s], coefficients, o, NAME, LAYER),)
    return terms


@triton.jit
def _extreme(values, NAME: tl.constexpr):
    best = values[0][0]
    for k in tl.static_range(1, len(values)):
        better = values[k][0] < best if NAME == "min" else values[k][0] > best
        best = tl.where(better | (values[k][0] != values[k][0]), values[k][0], best)
    return best


@triton.jit
def _share(values, K: tl.constexpr, NAME: tl.constexpr):
    """The derivative of `min` or `max` by branch `K`. Tied branches share it equally."""
    best = _extreme(values, NAME)
    ties = tl.zeros_like(best)
    for k in tl.static_range(len(values)):
        ties += (values[k][0] == best).to(best.dtype)
    return (values[K][0] == best).to(best.dtype) / ties


@kernel
def _forward(
    task, branches, directions, coefficients, bias, y, rows,
    NAME: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    block, o = place(task, LAYER.outputs, TILE.outputs)
    row = indices(block, TILE.rows)[:, None]
    values, total, product, squares = _read(branches, directions, row, o, rows, LAYER)
    if NAME == "min" or NAME == "max":
        result = tl.zeros_like(total[0]) if LAYER.derivative else _extreme(values, NAME)
        if LAYER.derivative == 1:
            for k in tl.static_range(len(values)):
                result += _share(values, k, NAME) * values[k][1]
    else:
        terms = _polynomial(_terms(total), product, squares, coefficients, o, NAME, LAYER)
        result = (_times(terms, total) if NAME == "cubic" else terms)[len(terms) - 1]
    store(y, row, o, rows, LAYER.outputs, with_bias(task, result, bias, o, LAYER.outputs))


@triton.jit
def _partial(
    values, total, product, squares, coefficients, o, K: tl.constexpr, NAME: tl.constexpr, LAYER: tl.constexpr
):
    """The result's derivative with respect to branch `K`."""
    zero = tl.zeros_like(total[0])
    if NAME == "min" or NAME == "max":
        return zero if LAYER.derivative else _share(values, K, NAME)
    else:
        LAST: tl.constexpr = len(product) - 1
        one = (zero + 1,)
        for _ in tl.static_range(LAST):
            one += (zero,)
        others = one
        for k in tl.static_range(len(values)):
            if k != K:
                others = _times(others, values[k])
        terms = _polynomial(one, others, _terms(_plus(values[K], values[K])), coefficients, o, NAME, LAYER)
        if NAME == "cubic":
            return _times(terms, total)[LAST] + (_terms(total)[LAST] + product[LAST] + squares[LAST])
        else:
            return terms[LAST]


@kernel
def _backward(
    task, grad_output, branches, directions, coefficients, grad_branches, grad_coefficients, rows, span,
    NAME: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    o = place(task, LAYER.outputs, TILE.outputs)[1]
    zero = zeros(TILE.rows, TILE.outputs, LAYER)
    grad_a, grad_b, grad_c = zero, zero, zero
    start, end = part_range(task, span, rows)
    for first in range(start, end, TILE.rows):
        row = first + tl.arange(0, TILE.rows)[:, None]
        incoming = load(grad_output, row, o, rows, LAYER.outputs).to(LAYER.dtype)
        values, total, product, squares = _read(branches, directions, row, o, rows, LAYER)
        for k in tl.static_range(len(values)):
            partial = _partial(values, total, product, squares, coefficients, o, k, NAME, LAYER)
            store(grad_branches[k], row, o, rows, LAYER.outputs, incoming * partial)
        grad_a += incoming * _terms(total)[len(product) - 1]
        grad_b += incoming * product[len(product) - 1]
        grad_c += incoming * squares[len(product) - 1]
    if grad_coefficients is not None:
        sums = (grad_a, grad_b, grad_c)
        for k in tl.static_range(3):
            store_part(task, grad_coefficients, k, o, 3, LAYER.outputs, tl.sum(sums[k], 0)[None, :])


def launches(name: str, rows: int, layer: Layer, tile: Tile) -> tuple[Launch, Launch]:
    """The forward and backward launches. `layer.inputs` is the number of branches."""
    across = blocks(layer.outputs, tile.outputs)
    span, splits = tiles.split(rows, tile.rows, across, tile)
    return (
        Launch(_forward, blocks(rows, tile.rows) * across, (rows,), (name, layer, tile)),
        Launch(_backward, across, (rows, span), (name, layer, tile), splits),
    )


@functools.lru_cache(maxsize=1024)
def _launches(
    name: str, shape: torch.Size, branches: int, derivative: int, dtype: torch.dtype
) -> tuple[Launch | Grouped, ...]:
    (rows, outputs), groups = shape[-2:], shape[0] if len(shape) == 3 else None
    layer = Layer(branches, outputs, TYPES[dtype], derivative=derivative)
    tile = tiles.in_groups(tiles.combiner(outputs, branches, derivative), groups)
    return tuple(for_groups(launch, groups) for launch in launches(name, rows, layer, tile))


def _inputs(
    branches: Sequence[Tensor], directions: Sequence[Sequence[Tensor]], *others: Tensor | None
) -> list[Any]:
    groups = count_groups(branches[0])
    tangents = tuple(laid_out(groups, *[each for direction in directions for each in direction]))
    return [tuple(laid_out(groups, *branches)), tangents or None, *laid_out(groups, *others)]


def forward(
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    bias: Tensor | None,
    name: str,
    directions: Sequence[Sequence[Tensor]] = (),
) -> Tensor:
    y = branches[0].new_empty(branches[0].shape)
    if y.numel():
        launch = _launches(name, y.shape, len(branches), len(directions), compute_dtype(y.dtype))[0]
        launch(*_inputs(branches, directions, coefficients, bias), y)
    return y


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
    directions: Sequence[Sequence[Tensor]] = (),
) -> list[Tensor | None]:
    grads, grad_coefficients = tuple([branch.new_empty(branch.shape) for branch in branches]), None
    if need_weights and coefficients is not None:
        grad_coefficients = coefficients.new_empty(coefficients.shape)
    if grad_output.numel():
        computed = compute_dtype(branches[0].dtype)
        launch = _launches(name, grad_output.shape, len(branches), len(directions), computed)[1]
        *inputs, grad_output = _inputs(branches, directions, coefficients, grad_output)
        run_split(launch, (grad_output, *inputs, grads), (grad_coefficients,), computed)
    elif grad_coefficients is not None:
        grad_coefficients.zero_()
    return [grad_coefficients, *grads]

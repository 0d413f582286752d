"""The contraction of a wide layer, where the matrix product is the limit and cuBLAS does it best.

The basis is written out for a bounded block of rows at a time, and is not kept for the backward pass.
"""

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .bases import silu
from .dense import curves
from .launch import Launch, kernel, wide_dtype
from .memory import indices, load, place, store
from .tiles import Layer, blocks

MAX_ELEMENTS = 2**26  # in one block's basis


@triton.jit
def _tile(x, rows, LAYER: tl.constexpr, TILE: tl.constexpr):
    """This program's rows and inputs, and `x` there, with a last axis for the coefficients."""
    block, i = place(LAYER.inputs, TILE.inputs)
    row, i = indices(block, TILE.rows)[:, None, None], i[:, :, None]
    return row, i, load(x, row, i, rows, LAYER.inputs).to(LAYER.wide)


@triton.jit
def _place_in_basis(basis, row, i, g, rows, LAYER: tl.constexpr):
    inside = (row < rows) & (i < LAYER.inputs) & (g < LAYER.coefficients)
    return basis + (row * LAYER.inputs + i) * LAYER.coefficients + g, inside


@kernel
def _expand(x, grid, basis, base, rows, CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr):
    row, i, at = _tile(x, rows, LAYER, TILE)
    if basis is not None:
        for first in range(0, LAYER.coefficients, TILE.coefficients):
            g = first + tl.arange(0, TILE.coefficients)[None, None, :]
            pointers, inside = _place_in_basis(basis, row, i, g, rows, LAYER)
            tl.store(pointers, curves(at, i, g, grid, CURVE, LAYER.coefficients, 0, LAYER), inside)
    if base is not None:
        store(base, row, i, rows, LAYER.inputs, curves(at, i, 0, None, silu, 1, 0, LAYER))


@kernel
def _collapse(
    x, grid, grad_basis, grad_base, slope, rows, CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr
):
    row, i, at = _tile(x, rows, LAYER, TILE)
    total = tl.zeros_like(at)
    if grad_basis is not None:
        for first in range(0, LAYER.coefficients, TILE.coefficients):
            g = first + tl.arange(0, TILE.coefficients)[None, None, :]
            pointers, inside = _place_in_basis(grad_basis, row, i, g, rows, LAYER)
            incoming = tl.load(pointers, inside, other=0.0).to(LAYER.wide)
            slopes = curves(at, i, g, grid, CURVE, LAYER.coefficients, 1, LAYER)
            total += tl.sum(incoming * slopes, 2, keep_dims=True)
    if grad_base is not None:
        incoming = load(grad_base, row, i, rows, LAYER.inputs).to(LAYER.wide)
        total += incoming * curves(at, i, 0, None, silu, 1, 1, LAYER)
    store(slope, row, i, rows, LAYER.inputs, total)


class Expansion:
    """Both passes for one shape. `weights` and `grads` are the basis's and the SiLU term's, or `None`."""

    def __init__(self, rows: int, curve: object, layer: Layer) -> None:
        self.rows, self.curve, self.layer = rows, curve, layer
        most = max(MAX_ELEMENTS // (layer.inputs * (layer.coefficients + 1)), 1)
        self.step = blocks(rows, blocks(rows, most))
        self.launch = functools.cache(self._launch)

    def _launch(self, kernel: object, rows: int) -> Launch:
        tile = tiles.expansion(self.layer)
        count = blocks(rows, tile.rows) * blocks(self.layer.inputs, tile.inputs)
        return Launch(kernel, count, rows, self.curve, self.layer, tile, warps=tile.warps)

    def _blocks(self, *tensors: Any) -> Any:
        if self.step == self.rows:
            return [tensors]
        starts = range(0, self.rows, self.step)
        return [[None if t is None else t[start : start + self.step] for t in tensors] for start in starts]

    def _matrices(self, weights: list[Any], dtype: torch.dtype) -> list[Any]:
        return [None if w is None else w.view(-1, self.layer.outputs).to(dtype) for w in weights]

    def forward(self, x: Tensor, weights: list[Any], bias: Tensor | None, grid: Tensor | None, y: Tensor) -> None:
        matrices = self._matrices(weights, y.dtype)
        for block, result in self._blocks(x, y):
            rows = block.shape[0]
            bases = [None if w is None else w.new_empty((rows, w.shape[0])) for w in matrices]
            self.launch(_expand, rows)(block, grid, *bases)
            total = None if bias is None else bias.to(y.dtype)
            for basis, w in zip(bases, matrices, strict=True):
                if w is not None:  # `out` also keeps autocast away
                    total = torch.mm(basis, w, out=result) if total is None else torch.addmm(total, basis, w, out=result)
            del bases, basis

    def backward(
        self, grad_output: Tensor, x: Tensor, weights: list[Any], grid: Tensor | None, slope: Tensor | None, grads: list[Any]
    ) -> None:
        dtype = grad_output.dtype
        matrices = self._matrices(weights, dtype)
        # Several blocks are summed at full precision.
        sums = [None if grad is None else grad.view(-1, self.layer.outputs) for grad in grads]
        several = self.step < self.rows
        if several:
            sums = [None if s is None else torch.zeros_like(s, dtype=wide_dtype(dtype)) for s in sums]
        for incoming, block, block_slope in self._blocks(grad_output, x, slope):
            rows = block.shape[0]
            bases = [None if w is None else w.new_empty((rows, w.shape[0])) for w in matrices]
            if any(total is not None for total in sums):
                self.launch(_expand, rows)(block, grid, *bases)
            for basis, w, total in zip(bases, matrices, sums, strict=True):
                if total is not None and not several and total.dtype is dtype:
                    torch.mm(basis.T, incoming, out=total)
                elif total is not None:
                    part = torch.mm(basis.T, incoming, out=torch.empty_like(w))
                    total.add_(part) if several else total.copy_(part)
                if w is not None and slope is not None:
                    torch.mm(incoming, w.T, out=basis)
            if slope is not None:
                self.launch(_collapse, rows)(block, grid, *bases, block_slope)
            del bases, basis
        for grad, total in zip(grads, sums, strict=True):
            if several and grad is not None:
                grad.view_as(total).copy_(total)

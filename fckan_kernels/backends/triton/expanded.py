# mypy: allow-untyped-defs
"""The contraction of a wide layer, where the matrix product is the limit and cuBLAS does it best.

The basis is written out for a bounded block of rows at a time, and is not kept for the backward pass.
"""

from collections.abc import Iterator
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


def _add_product(total: Tensor, a: Tensor, b: Tensor, first: bool) -> None:
    """Add `a @ b` to `total`, or set it the `first` time. Passing `out` keeps autocast away."""
    if first and total.dtype is a.dtype:
        torch.mm(a, b, out=total)
    else:
        part = torch.mm(a, b, out=a.new_empty(total.shape))
        (total.copy_ if first else total.add_)(part)


class Expansion:
    """Both passes for one shape. `weights` and `grads` are the basis's and the SiLU term's, or `None`."""

    def __init__(self, rows: int, curve: object, layer: Layer) -> None:
        self.rows, self.layer = rows, layer
        most = max(MAX_ELEMENTS // (layer.inputs * (layer.coefficients + 1)), 1)
        self.step, tile = blocks(rows, blocks(rows, most)), tiles.expansion(layer)

        def launches(kernel: object) -> dict[int, Launch]:
            """By the height of the block, as the last may be shorter."""
            across = blocks(layer.inputs, tile.inputs)
            heights = (self.step, rows % self.step)
            return {n: Launch(kernel, blocks(n, tile.rows) * across, n, curve, layer, tile) for n in heights}

        self.expand, self.collapse = launches(_expand), launches(_collapse)

    def _blocks(self, matrices: list[Any], *tensors: Any) -> Iterator[tuple[Any, ...]]:
        """For each block of rows: room for the two bases, then those rows of `tensors`."""
        bases = [None if w is None else w.new_empty((self.step, w.shape[0])) for w in matrices]
        if self.step == self.rows:
            yield bases, *tensors
            return
        for start in range(0, self.rows, self.step):
            room = [None if basis is None else basis[: self.rows - start] for basis in bases]
            yield room, *(None if t is None else t[start : start + self.step] for t in tensors)

    def _matrices(self, weights: list[Any], dtype: torch.dtype) -> list[Any]:
        return [None if w is None else w.view(-1, self.layer.outputs).to(dtype) for w in weights]

    def forward(
        self, x: Tensor, weights: list[Any], bias: Tensor | None, grid: Tensor | None, y: Tensor
    ) -> None:
        matrices = self._matrices(weights, y.dtype)
        for bases, block, result in self._blocks(matrices, x, y):
            self.expand[block.shape[0]](block, grid, *bases)
            total = None if bias is None else bias.to(y.dtype)
            for basis, w in zip(bases, matrices, strict=True):
                if w is not None:
                    total = (
                        torch.mm(basis, w, out=result)
                        if total is None
                        else torch.addmm(total, basis, w, out=result)
                    )

    def backward(
        self,
        grad_output: Tensor,
        x: Tensor,
        weights: list[Any],
        grid: Tensor | None,
        slope: Tensor | None,
        grads: list[Any],
    ) -> None:
        matrices, wide = self._matrices(weights, grad_output.dtype), wide_dtype(grad_output.dtype)
        several = self.step < self.rows  # blocks, which are summed at full precision
        sums = [None if grad is None else grad.to(wide) if several else grad for grad in grads]
        for k, (bases, incoming, block, result) in enumerate(self._blocks(matrices, grad_output, x, slope)):
            if sums[0] is not None or sums[1] is not None:
                self.expand[block.shape[0]](block, grid, *bases)
            for basis, w, total in zip(bases, matrices, sums, strict=True):
                if total is not None:
                    _add_product(total.view_as(w), basis.T, incoming, first=k == 0)
                if w is not None and result is not None:
                    torch.mm(incoming, w.T, out=basis)
            if result is not None:
                self.collapse[block.shape[0]](block, grid, *bases, result)
        for grad, total in zip(grads, sums, strict=True):
            if grad is not total:
                grad.copy_(total)

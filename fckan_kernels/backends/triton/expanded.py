# mypy: allow-untyped-defs
"""The contraction where the vendor's BLAS does the matrix product best: in a wide layer, or on a GPU whose
tensor cores our own products cannot use.

The basis is written out for a bounded block of rows at a time, and is not kept for the backward pass.
"""

from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .bases import base_curve
from .dense import curves
from .launch import Launch, compute_dtype, kernel
from .memory import indices, load, place, scaled, store
from .tiles import Layer, blocks

MAX_ELEMENTS = 2**26  # the most elements in the basis of one block of rows


@triton.jit
def _tile(task, x, rows, LAYER: tl.constexpr, TILE: tl.constexpr):
    """This program's rows and inputs, and `x` there, with a last axis for the coefficients."""
    block, i = place(task, LAYER.inputs, TILE.inputs)
    row, i = indices(block, TILE.rows)[:, None, None], i[:, :, None]
    return row, i, load(x, row, i, rows, LAYER.inputs).to(LAYER.dtype)


@triton.jit
def _place_in_basis(basis, row, i, g, rows, LAYER: tl.constexpr):
    inside = (row < rows) & (i < LAYER.inputs) & (g < LAYER.coefficients)
    return basis + (row * LAYER.inputs + i) * LAYER.coefficients + g, inside


@kernel
def _expand(
    task, x, factor, grid, basis, base, rows, CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr
):
    row, i, at = _tile(task, x, rows, LAYER, TILE)
    if basis is not None:
        for first in range(0, LAYER.coefficients, TILE.coefficients):
            g = first + tl.arange(0, TILE.coefficients)[None, None, :]
            pointers, inside = _place_in_basis(basis, row, i, g, rows, LAYER)
            values = curves(at, i, g, grid, CURVE, LAYER.coefficients, 0, LAYER)
            tl.store(pointers, scaled(values, factor, row, i, rows, LAYER), inside)
    if base is not None:
        values = curves(at, i, 0, None, base_curve(LAYER), 1, 0, LAYER)
        store(base, row, i, rows, LAYER.inputs, scaled(values, factor, row, i, rows, LAYER))


@kernel
def _collapse(
    task, x, grid, grad_basis, grad_base, grad_input, rows,
    CURVE: tl.constexpr, LAYER: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    row, i, at = _tile(task, x, rows, LAYER, TILE)
    total = tl.zeros_like(at)
    if grad_basis is not None:
        for first in range(0, LAYER.coefficients, TILE.coefficients):
            g = first + tl.arange(0, TILE.coefficients)[None, None, :]
            pointers, inside = _place_in_basis(grad_basis, row, i, g, rows, LAYER)
            incoming = tl.load(pointers, inside, other=0.0).to(LAYER.dtype)
            derivatives = curves(at, i, g, grid, CURVE, LAYER.coefficients, 1, LAYER)
            total += tl.sum(incoming * derivatives, 2, keep_dims=True)
    if grad_base is not None:
        incoming = load(grad_base, row, i, rows, LAYER.inputs).to(LAYER.dtype)
        total += incoming * curves(at, i, 0, None, base_curve(LAYER), 1, 1, LAYER)
    store(grad_input, row, i, rows, LAYER.inputs, total)


def _add_product(total: Tensor, a: Tensor, b: Tensor, first: bool) -> None:
    """Add `a @ b` to `total`, or set it the `first` time. Autocast skips a product that has an `out`."""
    if first and total.dtype is a.dtype:
        torch.mm(a, b, out=total)
    else:
        part = torch.mm(a, b, out=a.new_empty(total.shape))
        (total.copy_ if first else total.add_)(part)


class Expansion:
    """Both passes for one shape.

    `weights` and `grads` are pairs: one for the basis and one for the base term. Either may be `None`.
    """

    def __init__(self, rows: int, curve: object, layer: Layer, operand: torch.dtype) -> None:
        self.rows, self.layer, self.operand = rows, layer, operand
        most = max(MAX_ELEMENTS // (layer.inputs * (layer.coefficients + 1)), 1)
        self.step = blocks(rows, blocks(rows, most))

        def launches(kernel: object, tile: tiles.Tile) -> dict[int, Launch]:
            """A launch for each height of block, since the last block may be shorter."""
            across, constants = blocks(layer.inputs, tile.inputs), (curve, layer, tile)
            return {
                n: Launch(kernel, blocks(n, tile.rows) * across, (n,), constants, warps=tile.warps)
                for n in (self.step, rows % self.step)
            }

        self.expand = launches(_expand, tiles.expansion(layer))
        self.collapse = launches(_collapse, tiles.collapse(layer))

    def _blocks(self, matrices: list[Any], *tensors: Any) -> Iterator[tuple[Any, ...]]:
        """For each block of rows: buffers for the basis and the base term, then those rows of `tensors`."""
        bases = [None if w is None else w.new_empty((self.step, w.shape[0])) for w in matrices]
        if self.step == self.rows:
            yield bases, *tensors
            return
        for start in range(0, self.rows, self.step):
            room = [None if basis is None else basis[: self.rows - start] for basis in bases]
            yield room, *(None if t is None else t[start : start + self.step] for t in tensors)

    def _matrices(self, weights: list[Any]) -> list[Any]:
        return [None if w is None else w.view(-1, self.layer.outputs).to(self.operand) for w in weights]

    def forward(
        self, x: Tensor, factor: Tensor | None, weights: list[Any], bias: Tensor | None, grid: Tensor | None
    ) -> Tensor:
        matrices = self._matrices(weights)
        y = x.new_empty((self.rows, self.layer.outputs), dtype=self.operand)
        for bases, block, factors, result in self._blocks(matrices, x, factor, y):
            self.expand[block.shape[0]](block, factors, grid, *bases)
            total = None if bias is None else bias.to(y.dtype)
            for basis, w in zip(bases, matrices, strict=True):
                if w is not None:
                    total = (
                        torch.mm(basis, w, out=result)
                        if total is None
                        else torch.addmm(total, basis, w, out=result)
                    )
        return y

    def backward(
        self,
        grad_output: Tensor,
        x: Tensor,
        factor: Tensor | None,
        weights: list[Any],
        grid: Tensor | None,
        grad_input: Tensor | None,
        grads: list[Any],
    ) -> None:
        matrices, computed = self._matrices(weights), compute_dtype(grad_output.dtype)
        several = self.step < self.rows  # the gradients of several blocks are summed at full precision
        sums = [None if grad is None else grad.to(computed) if several else grad for grad in grads]
        parts = self._blocks(matrices, grad_output.to(self.operand), x, factor, grad_input)
        for k, (bases, incoming, block, factors, result) in enumerate(parts):
            if sums[0] is not None or sums[1] is not None:
                self.expand[block.shape[0]](block, factors, grid, *bases)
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

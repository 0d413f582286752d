"""Wide bfloat16 contractions as an expansion in memory and PyTorch's matrix products.

With AVX512-BF16 or AMX those products run at least twice as fast as the float32 products of the fused
kernels.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...functions import Basis, LocalBasis
from . import _kernels
from .launch import basis_settings, output, select

HAS_BFLOAT16 = _kernels.HAS_BFLOAT16
# The smallest batch and layer that are expanded. With fewer rows or outputs, writing the basis and reading it
# back is too large a share of the work.
MIN_ROWS, MIN_OUTPUTS = 128, 256
# A local basis is expanded only if it has at most this many curves for each one that is non-zero at a point.
# Beyond that the fused kernels are faster, because they multiply only the non-zero curves.
MAX_CURVES_PER_LIVE = 2.5
# About how many elements of the expanded basis are held at a time.
BASIS_ELEMENTS = 2**23


def suits(function: Basis, outputs: int, dtype: torch.dtype) -> bool:
    """Whether this layer should be expanded, given a batch of at least `MIN_ROWS`."""
    if not (HAS_BFLOAT16 and dtype is torch.bfloat16 and outputs >= MIN_OUTPUTS):
        return False
    return not isinstance(function, LocalBasis) or function.coefficients <= MAX_CURVES_PER_LIVE * (
        function.spline_order + 1
    )


def _matrices(*weights: Tensor | None) -> list[Tensor]:
    return [each.to(torch.bfloat16).flatten(0, -2) for each in weights if each is not None]


def _chunks(rows: int, matrices: list[Tensor]) -> Iterator[slice]:
    size = max(BASIS_ELEMENTS // sum(map(len, matrices)), 4 * MIN_ROWS)
    return (slice(start, start + size) for start in range(0, rows, size))


def _expand(
    x: Tensor, grid: Tensor | None, function: Basis, terms: list[Tensor], grad_x: Tensor | None
) -> None:
    """Write the basis at `x` into each of `terms`, which are `[curves, rows]`.

    If `grad_x` is given, `terms` hold the basis's gradient on entry, and `grad_x` is computed from that.
    """
    settings = basis_settings(function)
    select(torch.float32)[0].expand(*x.shape, torch.get_num_threads(), *settings, x, grid, terms, grad_x)


def forward(
    x: Tensor,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
) -> Tensor:
    matrices = _matrices(weight, base_weight)
    y = matrices[0].new_empty(len(x), matrices[0].shape[1])
    for rows in _chunks(len(x), matrices):
        terms = [y.new_empty(len(matrix), len(x[rows])) for matrix in matrices]
        _expand(x[rows], grid, function, terms, None)
        total = y[rows].zero_() if bias is None else y[rows].copy_(bias)
        for term, matrix in reversed(list(zip(terms, matrices, strict=True))):
            total.addmm_(term.T, matrix)
    return y


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor | None,
    base_weight: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    matrices, grad_output = _matrices(weight, base_weight), grad_output.contiguous()
    grad_x = output(x.shape[0], x.shape[1], torch.float32) if need_input else None
    sums: list[Tensor] = []
    for rows in _chunks(len(x), matrices):
        grad = grad_output[rows]
        terms = [each @ grad.T if need_input else grad.new_empty(len(each), len(grad)) for each in matrices]
        _expand(x[rows], grid, function, terms, None if grad_x is None else grad_x[rows])
        parts = [term @ grad for term in terms if need_weights]
        sums = [total.float().add_(part) for total, part in zip(sums, parts, strict=True)] if sums else parts
    grads = [
        sums.pop(0).view(each.shape).to(each.dtype) if need_weights and each is not None else None
        for each in (weight, base_weight)
    ]
    return [None if grad_x is None else grad_x.to(x.dtype), *grads]

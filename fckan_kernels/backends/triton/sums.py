# mypy: allow-untyped-defs
"""Sums that are split among programs to fill the GPU. Each writes its part, and a second kernel adds them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import Launch, kernel
from .memory import indices, part, program
from .tiles import blocks


@triton.jit
def sum_of_parts(parts, column, inside, splits, stride, DEPTH: tl.constexpr, DTYPE: tl.constexpr):
    """At `column`, the sum of a stack of `splits` parts that lie `stride` apart."""
    total = tl.zeros((DEPTH, column.shape[0]), DTYPE)
    for first in range(0, splits, DEPTH):
        split = (first + tl.arange(0, DEPTH)).to(tl.int64)[:, None]
        total += tl.load(
            parts + split * stride + column[None, :], (split < splits) & inside[None, :], other=0.0
        )
    return tl.sum(total, 0)


@kernel
def _add_up(task, like, parts, totals, splits, sizes, DEPTH: tl.constexpr, WIDTH: tl.constexpr):
    column = indices(program(task), WIDTH)
    for k in tl.static_range(len(totals)):
        if part(task) == k and program(task).to(tl.int64) * WIDTH < sizes[k]:
            inside = column < sizes[k]
            total = sum_of_parts(parts[k], column, inside, splits, sizes[k], DEPTH, like.dtype.element_ty)
            tl.store(totals[k] + column, total, inside)


@functools.lru_cache(maxsize=1024)
def _adder(splits: int, sizes: tuple[int, ...]) -> Launch:
    depth, width = (4, 256) if splits <= 8 else (64, 32)
    return Launch(_add_up, blocks(max(sizes), width), (splits, sizes), (depth, width), len(sizes))


def run_split(launch: Launch, inputs: Sequence[Any], totals: Sequence[Any], dtype: torch.dtype) -> None:
    """Fill `totals`, some of which may be `None`, by a kernel that takes `(*inputs, *totals)`."""
    splits = launch.splits
    if splits == 1:
        launch(*inputs, *totals)
        return
    present: tuple[Tensor, ...] = tuple([total for total in totals if total is not None])
    parts = [None if t is None else t.new_empty(splits * t.numel(), dtype=dtype) for t in totals]
    launch(*inputs, *parts)
    written = tuple([stack for stack in parts if stack is not None])
    if written:
        _adder(splits, tuple([total.numel() for total in present]))(written[0], written, present)

# mypy: allow-untyped-defs
"""Sums that are split among programs to fill the GPU. A second kernel adds up their parts."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .groups import Grouped, for_groups
from .launch import Launch, kernel
from .memory import indices, part, program
from .tiles import Layer, blocks


@triton.jit
def _sum_of_parts(parts, column, inside, splits, stride, DEPTH: tl.constexpr, DTYPE: tl.constexpr):
    """At `column`, the sum of a stack of `splits` parts that lie `stride` apart."""
    total = tl.zeros((DEPTH, column.shape[0]), DTYPE)
    for first in range(0, splits, DEPTH):
        split = (first + tl.arange(0, DEPTH)).to(tl.int64)[:, None]
        total += tl.load(
            parts + split * stride + column[None, :], (split < splits) & inside[None, :], other=0.0
        )
    return tl.sum(total, 0)


@kernel
def _add_up(task, parts, totals, splits, sizes, DEPTH: tl.constexpr, WIDTH: tl.constexpr):
    column = indices(program(task), WIDTH)
    for k in tl.static_range(len(totals)):
        if part(task) == k and program(task).to(tl.int64) * WIDTH < sizes[k]:
            inside = column < sizes[k]
            total = _sum_of_parts(
                parts[k], column, inside, splits, sizes[k], DEPTH, parts[k].dtype.element_ty
            )
            tl.store(totals[k] + column, total, inside)


@kernel
def _add_stacks(
    task, stacks, total, rows, all_rows, counts, DEPTH: tl.constexpr, WIDTH: tl.constexpr, LAYER: tl.constexpr
):
    """Add up the first `rows` rows of all parts. Stack `k` has `counts[k]` parts of `[all_rows, outputs]`."""
    column, stride = indices(program(task), WIDTH), all_rows.to(tl.int64) * LAYER.outputs
    inside, result = column < rows.to(tl.int64) * LAYER.outputs, tl.zeros((WIDTH,), LAYER.dtype)
    for k in tl.static_range(len(stacks)):
        result += _sum_of_parts(stacks[k], column, inside, counts[k], stride, DEPTH, LAYER.dtype)
    tl.store(total + column, result, inside)


def of_stacks(rows: int, all_rows: int, counts: tuple[int, ...], deep: bool, layer: Layer) -> Launch:
    """The job that adds up stacks in a shared launch. Unless the stacks are `deep`, each has one part."""
    depth, width = (16, 128) if deep else (1, 1024)
    programs = blocks(rows * layer.outputs, width)
    return Launch(_add_stacks, programs, (rows, all_rows, counts), (depth, width, layer))


@functools.lru_cache(maxsize=1024)
def _adder(splits: int, sizes: tuple[int, ...], groups: int | None) -> Launch | Grouped:
    depth, width = (4, 256) if splits <= 8 else (64, 32)
    launch = Launch(_add_up, blocks(max(sizes), width), (splits, sizes), (depth, width), len(sizes))
    return for_groups(launch, groups)


def run_split(
    launch: Launch | Grouped, inputs: Sequence[Any], totals: Sequence[Any], dtype: torch.dtype
) -> None:
    """Fill `totals`, some of which may be `None`, by a kernel that takes `(*inputs, *totals)`."""
    splits, count = launch.splits, launch.groups or 1
    if splits == 1:
        launch(*inputs, *totals)
        return
    present: tuple[Tensor, ...] = tuple([total for total in totals if total is not None])
    parts = [
        None if t is None else t.new_empty((count, splits * t.numel() // count), dtype=dtype) for t in totals
    ]
    launch(*inputs, *parts)
    if present:
        adder = _adder(splits, tuple([total.numel() // count for total in present]), launch.groups)
        adder(tuple([stack for stack in parts if stack is not None]), present)

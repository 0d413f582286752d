# mypy: allow-untyped-defs
"""Sums that are split among programs to fill the GPU. Each writes its part, and a second kernel adds them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from .launch import Launch, kernel
from .memory import indices
from .tiles import blocks


@kernel
def _add_up(like, parts, totals, splits, sizes, DEPTH: tl.constexpr, WIDTH: tl.constexpr):
    column = indices(tl.program_id(0), WIDTH)
    for k in tl.static_range(len(totals)):
        if tl.program_id(1) == k and tl.program_id(0).to(tl.int64) * WIDTH < sizes[k]:
            inside = column < sizes[k]
            total = tl.zeros((DEPTH, WIDTH), like.dtype.element_ty)
            for first in range(0, splits, DEPTH):
                split = (first + tl.arange(0, DEPTH)).to(tl.int64)[:, None]
                mask = (split < splits) & inside[None, :]
                total += tl.load(parts[k] + split * sizes[k] + column[None, :], mask, other=0.0)
            tl.store(totals[k] + column, tl.sum(total, 0), inside)


@functools.lru_cache(maxsize=1024)
def _adder(splits: int, sizes: tuple[int, ...]) -> Launch:
    depth, width = (4, 256) if splits <= 8 else (64, 32)
    return Launch(_add_up, blocks(max(sizes), width), splits, sizes, depth, width, splits=len(sizes))


def run_split(launch: Launch, inputs: Sequence[Any], totals: Sequence[Any], wide: torch.dtype) -> None:
    """Fill `totals`, some of which may be `None`, by a kernel that takes `(*inputs, *totals)`."""
    splits = launch.splits
    if splits == 1:
        launch(*inputs, *totals)
        return
    present: tuple[Tensor, ...] = tuple([total for total in totals if total is not None])
    parts = [None if t is None else t.new_empty(splits * t.numel(), dtype=wide) for t in totals]
    launch(*inputs, *parts)
    written = tuple([part for part in parts if part is not None])
    if written:
        _adder(splits, tuple([total.numel() for total in present]))(written[0], written, present)

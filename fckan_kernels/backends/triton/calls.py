# mypy: allow-untyped-defs
"""Calling a kernel as a function, from a launch that holds a tuple of tensors and a tuple of numbers.

A *job* is a compile-time constant that describes one such call: its `kernel`, where its `arguments` are in
the two tuples, and its `constants`. Sizes that vary with the batch are among the numbers, so that a job is
compiled only once.
"""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from .internals import INTERPRETED, source_hash

# Triton compiles again when an integer in a tuple becomes 1 or a multiple of 16, so each is passed times 16.
SCALE = tl.constexpr(16)


def _constant(value: Any) -> Any:
    """`value` in a form that a kernel can index, unpack and loop over at compile time."""
    if INTERPRETED:
        return value
    return tl.tuple([tl.constexpr(each) for each in value]) if type(value) is tuple else tl.constexpr(value)


class Described:
    """A record of compile-time fields. Triton's caches, in memory and on disk, key it by their hash."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update({k: _constant(v) for k, v in fields.items()})
        self._hash = hashlib.sha256(_text(tuple(fields.items())).encode()).hexdigest()[:32]

    def __repr__(self) -> str:
        return self._hash

    def __hash__(self) -> int:
        return hash(self._hash)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Described) and other._hash == self._hash


@functools.lru_cache(maxsize=4096)
def described(**fields: Any) -> Described:
    """`Described(**fields)`, cached because a new batch size mostly gives the same jobs again."""
    return Described(**fields)


def _text(value: Any) -> str:
    if type(value) is tuple:
        return f"({','.join(map(_text, value))})"
    return source_hash(value) if hasattr(value, "fn") else repr(value)


@dataclass(frozen=True)
class Pointer:
    """`tensors[tensor] + numbers[offset] · unit`, advanced to a program's first row or to its block.

    Blocks are `per_block` elements apart, times `numbers[block_stride]` if there is one.
    """

    tensor: int
    offset: int | None = None
    unit: int = 0
    per_row: int = 0
    per_block: int = 0
    block_stride: int | None = None
    kind: str = "pointer"


@dataclass(frozen=True)
class Number:
    """`numbers[index]` or, with no index, the number of rows in a chain's block."""

    index: int | None
    kind: str = "number"


def several(members: Iterable[Any]) -> Described:
    """A job's argument that is a tuple of pointers or numbers."""
    return described(kind="tuple", members=tuple(members))


class Numbers:
    """Collects a launch's numbers."""

    def __init__(self) -> None:
        self.scaled: list[int] = []

    def add(self, value: int) -> int:
        """Append `value`, and return its index."""
        self.scaled.append(value * SCALE.value)
        return len(self.scaled) - 1

    def argument(self, size: Any) -> Any:
        """Append `size`, a number or a tuple of them, and return the job's argument that reads it."""
        return several(map(self.argument, size)) if type(size) is tuple else Number(self.add(size))


@triton.jit
def number(numbers, INDEX: tl.constexpr):
    return numbers[INDEX] // SCALE


@triton.jit
def _argument(tensors, numbers, rows, block, first_row, WHAT: tl.constexpr):
    if WHAT.kind == "tuple":
        return [_argument(tensors, numbers, rows, block, first_row, each) for each in WHAT.members]
    elif WHAT.kind == "number":
        return rows if WHAT.index is None else number(numbers, WHAT.index)
    else:
        pointer = tensors[WHAT.tensor]
        if WHAT.offset is not None:
            pointer += number(numbers, WHAT.offset).to(tl.int64) * WHAT.unit
        if WHAT.per_row:
            pointer += first_row * WHAT.per_row
        if WHAT.block_stride is not None:
            pointer += block * number(numbers, WHAT.block_stride) * WHAT.per_block
        elif WHAT.per_block:
            pointer += block * WHAT.per_block
        return pointer


@triton.jit
def call(task, tensors, numbers, rows, block, first_row, JOB: tl.constexpr):
    JOB.kernel(
        task,
        *[
            None if a is None else _argument(tensors, numbers, rows, block, first_row, a)
            for a in JOB.arguments
        ],
        *JOB.constants,
    )

# mypy: allow-untyped-defs
"""How kernels find their tile, and read and write it. Indices are 64-bit."""

import triton
import triton.language as tl


@triton.jit
def program(task):
    """Which tile of its kernel this program computes.

    A kernel that has a launch to itself gets `None` for `task`. One that shares a launch is called as a
    function, and gets the two program ids that it would have had.
    """
    return tl.program_id(0) if task is None else task[0]


@triton.jit
def part(task):
    """Which part of a split sum this program computes."""
    return tl.program_id(1) if task is None else task[1]


@triton.jit
def indices(block, SIZE: tl.constexpr):
    return block.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr, LAYER: tl.constexpr):
    return tl.zeros((ROWS, COLUMNS), LAYER.dtype)


@triton.jit
def place(task, COLUMNS: tl.constexpr, WIDTH: tl.constexpr):
    """The index of this program's block of rows, and the indices of its columns as `[1, WIDTH]`."""
    across: tl.constexpr = (COLUMNS + WIDTH - 1) // WIDTH
    return program(task) // across, indices(program(task) % across, WIDTH)[None, :]


@triton.jit
def part_range(task, span, length):
    """Where this program's part of a split sum starts and ends."""
    start = part(task).to(tl.int64) * span
    end = tl.minimum(start + span, length)
    tl.assume(start < end)  # without this, ptxas serialises the tensor-core instructions
    return start, end


@triton.jit
def load(matrix, row, column, rows, COLUMNS: tl.constexpr):
    """Elements of a contiguous matrix, and 0 past its edges."""
    return tl.load(matrix + row * COLUMNS + column, (row < rows) & (column < COLUMNS), other=0.0)


@triton.jit
def row_starts(matrix, row, rows, COLUMNS: tl.constexpr):
    """Pointers to rows of a contiguous matrix. Those past the end repeat the last, so loads need no mask."""
    return matrix + tl.minimum(row, rows - 1) * COLUMNS


@triton.jit
def store(matrix, row, column, rows, COLUMNS: tl.constexpr, values):
    tl.store(matrix + row * COLUMNS + column, values, (row < rows) & (column < COLUMNS))


@triton.jit
def store_part(task, parts, row, column, rows, COLUMNS: tl.constexpr, values):
    """Write this program's part of a split sum into `parts`, a stack with one matrix for each part."""
    store(parts + part(task).to(tl.int64) * rows * COLUMNS, row, column, rows, COLUMNS, values)


@triton.jit
def with_bias(task, total, bias, column, COLUMNS: tl.constexpr):
    """`total` plus the bias, if there is one and this is the first part of the sum."""
    if bias is not None:
        total += load(bias, part(task), column, 1, COLUMNS).to(total.dtype)
    return total


@triton.jit
def scaled(values, factor, row, i, rows, LAYER: tl.constexpr):
    """`values` times the `[rows, inputs]` factor that a derivative may have."""
    if factor is not None:
        values *= load(factor, row, i, rows, LAYER.inputs).to(LAYER.dtype)
    return values

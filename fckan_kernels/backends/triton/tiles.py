"""How each kernel divides its work, by size class. Nothing is tuned at run time.

The times in the comments are an H200's, for cubic splines or `dog`, at batch x inputs x outputs.
"""

from dataclasses import dataclass, field, replace

import triton.language as tl

# A layer gets large tiles if it evaluates at least this many basis values, counting each once for every block
# of 64 outputs.
BUSY = 2**21


@dataclass(frozen=True)
class Layer:
    """What a kernel is compiled for. The number of rows is not part of it."""

    inputs: int
    outputs: int
    dtype: tl.dtype
    """The dtype of the arithmetic."""
    operand: tl.dtype = tl.float32
    """The dtype of a matrix product's operands."""
    precision: str = "ieee"
    """As for `tl.dot`, or "split" for float32's accuracy from three TF32 products."""
    coefficients: int = 0
    grid_columns: int = 0
    order: int = 0
    """A spline's order or a polynomial's degree."""
    derivative: int = 0
    heavy: bool = False
    """Whether the formula needs so many registers that a thread can hold only a few values."""
    scale_derivative: int = 0
    """The order of a wavelet's derivative in its scale. `derivative` is the order in the input."""
    base: str = "base"
    """The name of the base term's curve."""
    signed: bool = False
    """Whether a rational curve's denominator has powers of `x`, not of `|x|`."""


@dataclass(frozen=True)
class Tile:
    """What one program holds at a time. A dense kernel's `inputs * coefficients` make one matrix axis."""

    rows: int
    inputs: int
    coefficients: int
    outputs: int
    warps: int = 4
    stages: int = 1
    """How many iterations of the loop overlap: pipelined in a dense kernel, unrolled in the others."""
    programs: int = field(default=264, repr=False, compare=False)
    """A sum is split until there are about this many programs; the H100 and H200 have 132 processors."""
    unsplit: int = field(default=0, repr=False, compare=False)
    """A sum of up to this many terms is not split, since adding up its parts would cost another launch."""


def blocks(length: int, size: int) -> int:
    return -(-length // size)


def fitted(length: int, low: int, high: int) -> int:
    """The smallest power of two from `low` to `high` that holds `length`, if one does."""
    return min(max(1 << (length - 1).bit_length(), low), high)


def split(length: int, step: int, count: int, tile: Tile) -> tuple[int, int]:
    """`(span, splits)` for a sum of `length` terms, taken `step` at a time, on each of `count` tiles."""
    # Very long sums are split for accuracy too, as rounding errors grow with the number of steps.
    wanted = max(tile.programs // count, min(length // (1024 * step), 16), 1) if length > tile.unsplit else 1
    span = step * blocks(blocks(length, step), wanted)
    return span, blocks(length, span)


def in_groups(tile: Tile, groups: int | None) -> Tile:
    """`tile` for one of several groups. They run side by side, so each needs fewer programs."""
    return replace(tile, programs=tile.programs // (groups or 1))


def dense_tile(
    layer: Layer, rows: int, inputs: int, lanes: int, warps: int, stages: int, **more: int
) -> Tile:
    """A tile with up to `lanes` places on the basis axis, which come from up to `inputs` inputs."""
    inputs = fitted(layer.inputs, 1, inputs)
    lanes = fitted(inputs * max(layer.coefficients, 1), 16, lanes)
    return Tile(rows, inputs, lanes // inputs, fitted(layer.outputs, 8, 64), warps, stages, **more)


def _busy(rows: int, layer: Layer) -> bool:
    """Whether there is work enough for large tiles. Below this, latency is the limit."""
    return rows >= 64 and rows * layer.inputs * (layer.coefficients + 1) * blocks(layer.outputs, 64) >= BUSY


def _misaligned(layer: Layer) -> bool:
    """Whether rows of weights are misaligned. Each element is then loaded alone, through its own pointer."""
    return layer.outputs % 8 != 0


def dense_forward(rows: int, layer: Layer) -> Tile:
    unsplit = 576 // (layer.coefficients + 1)
    if layer.heavy:
        return dense_tile(layer, 64, 8, 16, 4, 1, programs=528, unsplit=unsplit // 2)
    if layer.outputs <= 16:  # 7.5 µs at 65536x8x8; pipelining so short a loop only slows it
        height = 128 if rows >= 2**14 else 32
        return dense_tile(layer, height, 16, 16, min(height // 16, 4), 1, programs=528, unsplit=unsplit)
    if not _busy(rows, layer):  # 7.8 µs at 64x784x64
        return dense_tile(
            layer, 16, 32 if layer.coefficients <= 16 else 8, 32, 4, 3, programs=528, unsplit=unsplit
        )
    if layer.precision == "split":  # 100 µs at 4096x784x64; wgmma, which needs four warps, takes 113
        return dense_tile(layer, 64, 8, 16, 2, 1 if _misaligned(layer) else 3, programs=528)
    height = fitted(rows, 64, 128)
    return dense_tile(layer, height, 32, 32, height // 16, 1 if layer.precision == "tf32" else 3)


def dense_input(rows: int, layer: Layer) -> Tile:
    busy, split = _busy(rows, layer), layer.precision == "split"
    if layer.outputs <= 16 and not layer.heavy:
        tile = dense_tile(layer, 32, 16, 16, 1, 1) if split else dense_tile(layer, 64, 16, 16, 4, 1)
        return replace(tile, outputs=16)
    if layer.heavy or _misaligned(layer):
        height = 32 if layer.operand.primitive_bitwidth == 64 else 64  # 64 rows of float64 spill on sm_100
        return replace(dense_tile(layer, height, 16 if busy else 4, 16, 4, 2), outputs=16)
    if layer.outputs > 64:  # 106 µs at 1024x512x512
        tile = dense_tile(layer, 64, 32 if busy else 8, 32, 4, 3)
    elif busy:
        tile = dense_tile(layer, 64, 16, 16, 2, 1) if split else dense_tile(layer, 64, 16, 16, 4, 3)
    else:
        tile = dense_tile(layer, 64, 8, 32, 4, 1)
    # These tiles spill registers if they take 64 outputs at a time.
    return replace(tile, outputs=32) if split or layer.outputs > 64 else tile


def dense_weights(rows: int, layer: Layer) -> Tile:
    programs = 1056 if _busy(rows, layer) else 264
    if layer.heavy:
        tile = dense_tile(layer, 16, 16, 16, 1, 2, programs=2 * programs, unsplit=128)
        return replace(tile, outputs=fitted(layer.outputs, 8, 32))
    if layer.outputs <= 16:  # 13 µs at 65536x8x8; more warps would only repeat each other's work
        return dense_tile(layer, 32, 16, 16, 1, 3, programs=programs, unsplit=256)
    if layer.coefficients >= 64:  # 37 µs at 1024x64x64 on 100 intervals
        return dense_tile(layer, 32, 16, 128, 8, 3, unsplit=256)
    if _misaligned(layer):
        return dense_tile(layer, 16, 32, 32, 2, 2, programs=programs, unsplit=256)
    if layer.operand.primitive_bitwidth == 16 and _busy(rows, layer):
        return dense_tile(layer, 64, 64, 64, 4, 2, programs=programs, unsplit=256)
    return dense_tile(layer, 32, 32, 32, 2, 2, programs=programs, unsplit=256)


def _cublas_is_fast(layer: Layer) -> bool:
    return layer.precision == "tf32" or layer.operand.primitive_bitwidth == 16


def needs_expansion(layer: Layer) -> bool:
    """Whether the basis must be written out: high-order uneven splines leave no registers for a product."""
    return layer.heavy and layer.grid_columns > 2 and layer.order >= 5


def expands(rows: int, layer: Layer) -> bool:
    """Whether to write the basis out and leave the products to cuBLAS."""
    if needs_expansion(layer):
        return True
    work = rows * layer.inputs * (layer.coefficients + 1) * layer.outputs
    return layer.outputs > (256 if layer.precision == "split" else 128) and rows >= 128 and work >= 2**27


def expansion(layer: Layer) -> Tile:
    coefficients = fitted(layer.coefficients, 1, 32)
    inputs = fitted(layer.inputs, 1, 256 // coefficients)
    return Tile((512 if layer.heavy else 2048) // (inputs * coefficients), inputs, coefficients, 1)


def collapse(layer: Layer) -> Tile:
    """The tile of the kernel that turns a written-out basis's gradient into the input's.

    Where each curve loads its own centre, the tile is given fewer centres than threads.
    Otherwise Triton lays it out to suit that load, and the basis's gradient crosses shared memory: `rbf` in
    bfloat16 on sm_90 then takes 392 instructions for 16 values instead of 297. No GPU has timed this.
    """
    tile = expansion(layer)
    if layer.grid_columns <= 2 or layer.heavy:
        return tile
    inputs = min(tile.inputs, 128 // tile.coefficients)
    return Tile(4096 // (inputs * tile.coefficients), inputs, tile.coefficients, 1, warps=8)


def gathers(rows: int, layer: Layer) -> bool:
    """Whether a local basis gathers only the weights that it needs.

    A gathered weight costs as much as several in a dense product, so this pays only on a large grid.
    """
    cost = (64 if expands(rows, layer) else 12) if _cublas_is_fast(layer) else 8
    return layer.coefficients >= min(cost * (layer.order + 1), 256)


def sorts(layer: Layer) -> bool:
    """Whether a local basis sorts each input's values for the weight gradient."""
    return layer.coefficients >= 256


def gather(layer: Layer) -> Tile:
    outputs = fitted(layer.outputs, 4, 64)
    return Tile(512 // outputs, 1, 1, outputs, programs=1056, unsplit=8)


def sorted_weights(layer: Layer) -> Tile:
    return Tile(16, 1, 16, fitted(layer.outputs, 8, 32 if layer.heavy else 64), warps=1)


def edge_forward(rows: int, layer: Layer) -> Tile:
    outputs = fitted(layer.outputs, 2, 32)
    height = 4 if rows <= 4 else 32 if rows >= 2048 and outputs == 32 and not layer.heavy else 16
    return Tile(height, 1, 1, outputs, warps=1, stages=1 if layer.heavy else 4, programs=1056, unsplit=32)


def edge_input(rows: int, layer: Layer) -> Tile:
    outputs = fitted(layer.outputs, 1, 4)
    inputs = fitted(layer.inputs, 1, 32 // outputs)
    return Tile(
        16 if rows > 64 else 8, inputs, 1, outputs, 1, 1 if layer.heavy else 2, programs=1056, unsplit=256
    )


def edge_weights(rows: int, layer: Layer) -> Tile:
    outputs = fitted(layer.outputs, 1, 64)
    # Each thread holds this many edges. With 8, 4096x1024x1024 takes 4.4 ms instead of 2.8.
    edges = 2 if rows <= 64 else 4
    inputs = fitted(layer.inputs, 1, max(2 * edges, 32 * edges // outputs))
    warps = max(inputs * outputs // (32 * edges), 1)
    return Tile(1, inputs, 1, outputs, warps, 2 if layer.heavy else 8, programs=2112 // warps, unsplit=64)


def combiner(outputs: int, branches: int, derivative: int) -> Tile:
    width = fitted(outputs, 1, 32)
    height = (1024 if branches <= 4 and not derivative else 128) // width
    return Tile(height, 1, 1, width, programs=1056, unsplit=4 * height)


def activation(layer: Layer) -> tuple[Tile, Tile]:
    """The tiles of the element-wise kernel and of the weight's gradient. Their `rows` count elements."""
    size = 256 if layer.order > 5 or layer.dtype.primitive_bitwidth == 64 else 1024
    coefficients = fitted(layer.coefficients, 2, 8)
    return Tile(size // 2, 1, 1, 1), Tile(size // 8, 1, coefficients, 1, programs=1056, unsplit=2048)

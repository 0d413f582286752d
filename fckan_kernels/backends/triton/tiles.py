"""How each kernel divides its work, by size class. Nothing is tuned at run time."""

from dataclasses import dataclass, field, replace

import triton.language as tl

# Float32 products as three TF32 ones, which is as accurate.
FULL_PRECISION = "split"


@dataclass(frozen=True)
class Layer:
    """What a kernel is compiled for. The number of rows is not part of it."""

    inputs: int
    outputs: int
    wide: tl.dtype
    """The dtype of the arithmetic."""
    operand: tl.dtype = tl.float32
    """The dtype of a matrix product's operands."""
    precision: str = "ieee"
    coefficients: int = 1
    grid_columns: int = 0
    order: int = 0
    """A spline's order or a polynomial's degree."""
    derivative: int = 0


@dataclass(frozen=True)
class Tile:
    """What one program holds at a time. A dense kernel's `inputs × coefficients` make one matrix axis."""

    rows: int
    inputs: int
    coefficients: int
    outputs: int
    warps: int = 4
    stages: int = 1
    programs: int = field(default=264, repr=False)
    """A sum is split until there are about this many programs; an H100 has 132 multiprocessors."""


def blocks(length: int, size: int) -> int:
    return -(-length // size)


def fitted(length: int, low: int, high: int) -> int:
    """The smallest power of two from `low` to `high` that holds `length`, if one does."""
    return min(max(1 << (length - 1).bit_length(), low), high)


def split(length: int, step: int, tiles: int, tile: Tile) -> tuple[int, int]:
    """`(span, splits)` for a sum over `length` terms, `step` at a time, on each of `tiles` tiles."""
    # Very long sums are split for accuracy too, as rounding errors grow with the number of steps.
    wanted = max(tile.programs // tiles, min(length // (1024 * step), 16), 1)
    span = step * blocks(blocks(length, step), wanted)
    return span, blocks(length, span)


def _dense(layer: Layer, rows: int, lanes: int, inputs: int, outputs: int, **options: int) -> Tile:
    inputs = fitted(layer.inputs, 1, inputs)
    lanes = fitted(inputs * layer.coefficients, 16, lanes)
    return Tile(rows, inputs, lanes // inputs, fitted(layer.outputs, 16, outputs), **options)


def dense_forward(rows: int, layer: Layer) -> Tile:
    return _dense(layer, 64, 16, 16, 64, stages=3)


def dense_slope(rows: int, layer: Layer) -> Tile:
    return _dense(layer, 64, 16, 16, 64, stages=3)


def dense_weights(rows: int, layer: Layer) -> Tile:
    tile = _dense(layer, 16, 64, 64, 64, stages=3)
    return replace(tile, warps=tile.inputs * tile.coefficients // 16)


def expands(rows: int, layer: Layer) -> bool:
    """Whether to write the basis out, a bounded block at a time, and leave the products to cuBLAS."""
    return layer.outputs >= 256 and rows >= 256


def expansion(layer: Layer) -> Tile:
    coefficients = fitted(layer.coefficients, 1, 32)
    inputs = fitted(layer.inputs, 1, 256 // coefficients)
    return Tile(2048 // (inputs * coefficients), inputs, coefficients, 1)


def gathers(layer: Layer) -> bool:
    """Whether a local basis reads only its live weights."""
    return layer.coefficients >= 64


def sorts(layer: Layer) -> bool:
    """Whether a local basis sorts each input's rows for the weight gradient."""
    return layer.coefficients >= 256


def gather(rows: int, layer: Layer) -> Tile:
    return Tile(16, 1, 1, fitted(layer.outputs, 8, 64), programs=1056)


def sorted_weights(layer: Layer) -> Tile:
    return Tile(16, 1, 16, fitted(layer.outputs, 16, 64), warps=1)


def edge_forward(rows: int, layer: Layer) -> Tile:
    return Tile(32, 1, 1, fitted(layer.outputs, 4, 64), stages=4, programs=528)


def edge_input(rows: int, layer: Layer) -> Tile:
    return Tile(32, fitted(layer.inputs, 4, 64), 1, 1, stages=4, programs=528)


def edge_weights(rows: int, layer: Layer) -> Tile:
    return Tile(1, fitted(layer.inputs, 8, 16), 1, fitted(layer.outputs, 4, 64), stages=4, programs=528)


def transposes(rows: int, layer: Layer) -> bool:
    """Whether a wavelet's input gradient is worth a transposed copy of the parameters."""
    return rows * layer.inputs * layer.outputs >= 2**24


def combiner(outputs: int, branches: int) -> Tile:
    width = fitted(outputs, 1, 32)
    return Tile((1024 if branches <= 4 else 128) // width, 1, 1, width, programs=1056)

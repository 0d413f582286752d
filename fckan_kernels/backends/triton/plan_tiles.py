"""Which work shares a launch, and how it is divided there. No GPU has tuned these.

A job is one kernel's work inside a shared launch. A chain is a run of narrow steps that one program takes its
rows through. All jobs of a launch have the same number of warps, so each tile here is the small-batch tile
of `tiles`, resized so that a thread holds no more values than it does there. No tile depends on the number of
rows, so a new batch size seldom compiles again. No product has 64 rows, which would bring in Hopper's and
Blackwell's asynchronous instructions.
"""

from dataclasses import replace

from . import tiles
from .tiles import Layer, Tile, blocks, fitted

WARPS = 4
SHORT_BATCH = 128  # the most rows for which a weight's gradient is summed outside the chain
NEVER_SPLIT = 2**62
_WAVELET_COST = 8  # in `is_narrow`, a wavelet counts as this many coefficients of a basis


def row_limit(layer: Layer, wavelet: bool) -> int:
    """The most rows for which launches take longer than this layer's arithmetic."""
    if wavelet:
        rows = 2**24 // (layer.inputs * layer.outputs)
    else:
        rows = (tiles.BUSY - 1) // (layer.inputs * (layer.coefficients + 1) * blocks(layer.outputs, 64))
        if tiles.sorts(layer) or tiles.needs_expansion(layer):
            return 0
    return min(rows, 2**14) if rows >= 16 else 0


def is_narrow(layer: Layer, wavelet: bool, backward: bool) -> bool:
    """Whether one program should take its rows through all of the layer.

    The forward limit is the longest sum that `tiles.dense_forward` leaves unsplit. The backward pass has
    twice the work, so its limit is about half of that.
    """
    terms = layer.inputs * (_WAVELET_COST if wavelet else layer.coefficients + 1)
    return terms * max(layer.outputs, 16) <= (2**14 if backward else 576 * 64)


def chain_height(rows: int) -> int:
    """How many rows one program of a chain takes.

    A short batch gets few, so that there are enough programs to fill the GPU. A long one gets whole tiles.
    """
    return fitted(blocks(rows, 132), 2, 16) if rows <= 16 * 264 else 16 * blocks(rows, 16 * 264)


def _finished(chained: bool, *chosen: Tile) -> list[Tile]:
    return [
        replace(tile, stages=min(tile.stages, 4), unsplit=NEVER_SPLIT) if chained else tile for tile in chosen
    ]


def dense(layer: Layer, chained: bool) -> list[Tile]:
    """The tiles for the output, the input's gradient and the weights' gradients."""
    lanes, stages = (16, 1) if layer.heavy else (32, 3)
    inputs = lanes if layer.coefficients <= 16 else 8
    forward = tiles.dense_tile(
        layer, 16, inputs, lanes, WARPS, stages, unsplit=576 // (layer.coefficients + 1)
    )
    backward = tiles.dense_tile(layer, 16, inputs if chained else 8, lanes, WARPS, 1)
    weights = tiles.dense_tile(layer, 16, inputs, lanes, WARPS, min(stages, 2), unsplit=2 * SHORT_BATCH)
    return _finished(chained, forward, replace(backward, outputs=fitted(layer.outputs, 16, lanes)), weights)


def gather(layer: Layer, chained: bool) -> Tile:
    tile = tiles.gather(layer)
    return _finished(chained, replace(tile, rows=min(tile.rows, 16), programs=264))[0]


def edges(layer: Layer, chained: bool) -> list[Tile]:
    """As `dense`, for wavelets."""
    outputs, few = fitted(layer.outputs, 2, 64), fitted(layer.outputs, 1, 4)
    unrolled = (1, 1, 2) if layer.heavy else (4, 2, 8)
    return _finished(
        chained,
        Tile(16, 1, 1, outputs, WARPS, unrolled[0], unsplit=32),
        Tile(16, fitted(layer.inputs, 1, 64 // few), 1, few, WARPS, unrolled[1], unsplit=256),
        Tile(1, fitted(layer.inputs, 1, 256 // outputs), 1, outputs, WARPS, unrolled[2], unsplit=SHORT_BATCH),
    )


def node_step(width: int, branches: int = 1) -> Tile:
    size = 1024 if branches <= 4 else 128
    outputs = fitted(width, 1, size)
    return Tile(min(size // outputs, 16), 1, 1, outputs, WARPS, unsplit=NEVER_SPLIT)

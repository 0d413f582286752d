"""A function of rows applied to each patch of an image, without holding all the patches."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._torch import in_func_transform, is_exporting
from ..backends.boxes import Box, split_box
from ..backends.reference.convolution import gather, padded
from ..backends.window import Window
from .backend import backend_name, use_backend
from .dispatch import transformed
from .tiles import Tiled, Tiling

# How many elements one tile's patches and outputs hold. On a CPU a tile should fit in the last-level cache; a
# GPU needs larger tiles to keep busy.
CPU_TILE = 2**21
ACCELERATOR_TILE = 2**25
# The fewest patches in a tile. Each tile writes a gradient for every weight, which costs too much for fewer.
MIN_PATCHES = 512


class Rows(NamedTuple):
    """`apply(x, inside, *tensors)` takes `[groups, rows, features]` to `[groups, rows, outputs]`.

    `inside` is `None`, or has the shape of `x` and is 0 at each tap that adds nothing. `fused` is false if
    `apply` runs plain PyTorch even on a backend with kernels.
    """

    apply: Callable[..., Tensor]
    tensors: Sequence[Tensor]
    groups: int
    outputs: int
    fused: bool = True


def _tile(image: Tensor) -> int:
    return CPU_TILE if image.device.type == "cpu" else ACCELERATOR_TILE


def patches_per_tile(image: Tensor, features: int, outputs: int, fused: bool) -> int:
    """For one group."""
    if fused and backend_name(image.device.type) != "reference":
        return max(_tile(image) // (features + outputs), MIN_PATCHES)
    return max(_tile(image) // (features * outputs), 1)  # plain PyTorch holds every edge's value


def tiles(window: Window, image: Tensor, limit: int) -> list[tuple[Box, Box]]:
    """Boxes of at most `limit` positions, each with the box of the padded `image` that its patches cover."""
    channels = slice(0, image.shape[1])
    return [
        (
            box,
            (box[0], channels, *[window.pixels(k, each.start, each.stop) for k, each in enumerate(box[1:])]),
        )
        for box in split_box(window.positions(image.shape), limit)
    ]


def _whole(rows: Rows, window: Window, image: Tensor, inside: Tensor | None, again: bool = False) -> Tensor:
    """`[groups, *positions, outputs]`. With `again`, a compiler gathers the patches again, not keep them."""

    def patches(image: Tensor) -> Tensor:
        return gather(image, window, rows.groups)

    x, factor = [
        None if each is None else checkpoint(patches, each, use_reentrant=False) if again else patches(each)
        for each in (image, inside)
    ]
    return rows.apply(x, factor, *rows.tensors).unflatten(1, window.positions(image.shape))


def _in_bands(rows: Rows, window: Window, image: Tensor, inside: Tensor | None) -> Tensor:
    """`_whole` in bands of the image, for traced code, whose loops must be short and ignore the batch.

    There is one band for each tap, up to 16, so that a band's patches are about as large as the image.
    """
    positions, axis = window.positions(image.shape)[1:], 0
    for k in range(1, len(positions)):
        axis = k if positions[k] > positions[axis] else axis
    count = min(math.prod(window.size), 16)
    if positions[axis] < 2 * count:
        count = 1
    again, bands = torch.compiler.is_compiling() and not in_func_transform(), []
    for k in range(count):
        pixels = window.pixels(axis, positions[axis] * k // count, positions[axis] * (k + 1) // count)
        band = (*[slice(None)] * (2 + axis), pixels)
        bands.append(_whole(rows, window, image[band], None if inside is None else inside[band], again))
    return torch.cat(bands, dim=2 + axis)


def _in_tiles(rows: Rows, window: Window, image: Tensor, inside: Tensor | None, limit: int) -> Tensor:
    device, images = image.device.type, [image] if inside is None else [image, inside]
    backend = backend_name(device)

    def tile(*parts: Any) -> tuple[Tensor]:
        own = rows._replace(tensors=parts[len(images) :])
        with use_backend(backend):
            return (_whole(own, window, parts[0], None if inside is None else parts[1]),)

    boxes = tiles(window, image, limit)
    read = Tiling(image.shape, [pixels for _, pixels in boxes])
    shape = rows.groups, *window.positions(image.shape), rows.outputs
    written = Tiling(shape, [(slice(0, rows.groups), *box) for box, _ in boxes])
    whole = [Tiling(tensor.shape, [()] * len(boxes)) for tensor in rows.tensors]
    return Tiled.apply(tile, [*[read] * len(images), *whole], [written], *images, *rows.tensors)[0]


def is_only_recorded(image: Tensor) -> bool:
    """Whether the call only finds shapes or records a graph to export, and so needs no tiles."""
    return image.is_meta or is_exporting() or torch.jit.is_tracing()


def on_patches(rows: Rows, window: Window, image: Tensor, forced: str | None = None) -> Tensor:
    """`[batch, channels, *axes]` to `[groups, batch · positions, outputs]`, on any `forced` backend."""
    (image, inside), window = padded(image, window), window.unpadded()
    count = math.prod(window.positions(image.shape)) * rows.groups
    features = image.shape[1] // rows.groups * math.prod(window.size)
    if is_only_recorded(image):
        return _whole(rows, window, image, inside).flatten(1, -2)
    if torch.compiler.is_compiling() and not forced:
        large = count * (features + rows.outputs) > _tile(image)
        return (_in_bands if large else _whole)(rows, window, image, inside).flatten(1, -2)
    with use_backend(forced) if forced else nullcontext():
        limit = patches_per_tile(image, features, rows.outputs, rows.fused)
        if count <= limit:
            y = _whole(rows, window, image, inside)
        elif transformed():
            y = _in_bands(rows, window, image, inside)
        else:
            y = _in_tiles(rows, window, image, inside, max(limit // rows.groups, 1))
    return y.flatten(1, -2)

"""A layer applied to each patch of an image, without holding all the patches."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ... import ops
from ..._torch import in_func_transform, is_exporting
from ...integrations.accelerate import is_wrapped
from ..network import Network
from .groups import Stacked, stack
from .private_copy import private_copy, tensors_read
from .tiles import Tiled, Tiling, split_box

# How many elements one tile's patches and outputs hold. On a CPU a tile should fit in the last-level cache; a
# GPU needs larger tiles to keep busy.
CPU_TILE = 2**21
ACCELERATOR_TILE = 2**25
# The fewest patches in a tile. Each tile writes a gradient for every weight, which costs too much for fewer.
MIN_PATCHES = 512


@dataclasses.dataclass(frozen=True)
class Window:
    """Where the patches of a padded `[batch, channels, height, width]` image lie."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def positions(self, x: Tensor) -> tuple[int, int, int]:
        """The output's batch, height and width."""
        height, width = ((x.shape[2 + axis] - self.span(axis)) // self.stride[axis] + 1 for axis in (0, 1))
        return x.shape[0], height, width

    def pixels(self, axis: int, start: int, stop: int) -> slice:
        """The input that the outputs from `start` to `stop` read."""
        return slice(start * self.stride[axis], (stop - 1) * self.stride[axis] + self.span(axis))

    def gather(self, x: Tensor) -> Tensor:
        """`[batch, height, width, features]`, each patch in the order of `unfold`."""
        columns = nn.functional.unfold(x, self.size, self.dilation, 0, self.stride)
        return columns.transpose(1, 2).contiguous().view(*self.positions(x), columns.shape[1])

    def gather_groups(self, x: Tensor, groups: int) -> Tensor:
        """`[groups, batch · height · width, features]`: the patches of each group's channels."""
        batch, channels, height, width = x.shape
        shares = x.unflatten(1, (groups, channels // groups)).transpose(0, 1)
        features = channels // groups * self.size[0] * self.size[1]
        rows = math.prod(self.positions(x))
        # A GPU would sum the gradient of `Tensor.gather` in an order that varies from run to run.
        if not x.is_cpu or torch.compiler.is_compiling():
            return self.gather(shares.flatten(0, 1)).view(groups, rows, features)
        # One index serves all groups and images. `unfold` and a transposition are two slower passes.
        places = torch.arange(channels // groups * height * width, device=x.device).view(-1, height, width)
        for axis in (0, 1):
            places = places.unfold(1 + axis, self.span(axis), self.stride[axis])[..., :: self.dilation[axis]]
        index = places.permute(1, 2, 0, 3, 4).flatten().expand(groups, batch, -1)
        return shares.flatten(2).gather(2, index).view(groups, rows, features)

    def tilings(self, x: Tensor, out_channels: int, limit: int) -> tuple[Tiling, Tiling]:
        """The tilings of the input and of the output, with at most `limit` patches in a tile."""
        batch, height, width = self.positions(x)
        read, written = [], []
        for images, rows, columns in split_box((batch, height, width), limit):
            pixels = self.pixels(0, rows.start, rows.stop), self.pixels(1, columns.start, columns.stop)
            read.append((images, slice(0, x.shape[1]), *pixels))
            written.append((images, slice(0, out_channels), rows, columns))
        return Tiling(x.shape, read), Tiling((batch, out_channels, height, width), written)


def each_tile(layer: Network, window: Window, x: Tensor) -> Iterator[Tensor]:
    """The patches of `x` as `[rows, features]`, a tile at a time."""
    if len(x):
        for part in window.tilings(x, layer.out_features, _patches_per_tile(layer, x))[0].parts:
            yield window.gather(x[part]).flatten(0, 2)


class _Pass(NamedTuple):
    """`apply(gather(image), positions, *tensors)` is the output for an image, or for a part of it."""

    gather: Callable[[Tensor], Tensor]
    apply: Callable[..., Tensor]
    tensors: Sequence[Tensor] = ()

    def __call__(self, window: Window, x: Tensor) -> Tensor:
        return self.apply(self.gather(x), window.positions(x), *self.tensors)


def _of_layer(layer: Network, window: Window) -> _Pass:
    return _Pass(window.gather, lambda patches, _: layer(patches).permute(0, 3, 1, 2))


def _of_private_copy(layer: Network, window: Window) -> _Pass:
    private = private_copy(layer)
    tensors = tensors_read(private)

    def apply(patches: Tensor, _: Any, *values: Tensor) -> Tensor:
        state = dict(zip(tensors, values, strict=True))
        return torch.func.functional_call(private, state, patches).permute(0, 3, 1, 2)

    return _Pass(window.gather, apply, list(tensors.values()))


def _of_groups(stacked: Stacked, window: Window) -> _Pass:
    def apply(patches: Tensor, positions: tuple[int, int, int], *tensors: Tensor) -> Tensor:
        return stacked(patches, *tensors).unflatten(1, positions).permute(1, 0, 4, 2, 3).flatten(1, 2)

    return _Pass(lambda x: window.gather_groups(x, stacked.groups), apply, stacked.tensors)


def convolve(layers: Sequence[Network], window: Window, x: Tensor) -> Tensor:
    """Each of `layers` on the patches of its equal share of the channels of `x`."""
    groups = len(layers)
    recorded = x.is_meta or is_exporting() or torch.jit.is_tracing()
    stacked = None if recorded else stack(layers, x)
    if stacked is not None:
        return _convolve(layers[0], window, x, groups, stacked)
    outputs = [
        _of_layer(layer, window)(window, share) if recorded else _convolve(layer, window, share, groups)
        for layer, share in zip(layers, x.chunk(groups, dim=1) if groups > 1 else [x], strict=True)
    ]
    return torch.cat(outputs, dim=1) if groups > 1 else outputs[0]


def _convolve(
    layer: Network, window: Window, x: Tensor, groups: int, stacked: Stacked | None = None
) -> Tensor:
    """The output of `layer`, which is one of `groups`, or that of all the layers `stacked`."""
    run = _of_layer(layer, window) if stacked is None else _of_groups(stacked, window)
    batch, height, width = window.positions(x)
    patches = batch * height * width * groups
    if torch.compiler.is_compiling() or ops.transformed():
        # With dropout each call of a layer draws another mask, so the image has to be one band.
        redraws = stacked is None and any(block.training and block.spec.dropout for block in layer.blocks())
        large = patches * (layer.in_features + layer.out_features) > _tile(x)
        return _in_bands(run, window, x, redraws) if large else run(window, x)
    limit = _patches_per_tile(layer, x)
    # FSDP and `accelerate` fetch a layer's weights when it is called, which must happen just once.
    if patches <= limit or (stacked is None and is_wrapped(layer)):
        return run(window, x)
    if stacked is None:
        return _in_tiles(_of_private_copy(layer, window), window, x, layer.out_features, limit)
    return _in_tiles(run, window, x, groups * layer.out_features, max(limit // groups, 1))


def _tile(x: Tensor) -> int:
    return CPU_TILE if x.device.type == "cpu" else ACCELERATOR_TILE


def _patches_per_tile(layer: Network, x: Tensor) -> int:
    tile = _tile(x)
    fused = all(term.function.built_in for block in layer.blocks() for term in block.terms)
    if fused and ops.backend_name(x.device.type) != "reference":
        return max(tile // (layer.in_features + layer.out_features), MIN_PATCHES)
    return max(tile // (layer.in_features * layer.out_features), 1)  # plain PyTorch holds every edge's value


def _in_bands(run: _Pass, window: Window, x: Tensor, whole: bool) -> Tensor:
    """The convolution in bands of the image, for traced code, whose loops must be short and ignore the batch.

    There is one band for each pixel of the kernel, up to 16, so that a band's patches are about as large as
    the image. With `whole` there is only one.
    """
    positions = window.positions(x)[1:]
    axis = int(positions[1] > positions[0])
    count = min(math.prod(window.size), 16)
    if positions[axis] < 2 * count or whole:
        count = 1
    bands = []
    for k in range(count):
        pixels = window.pixels(axis, positions[axis] * k // count, positions[axis] * (k + 1) // count)
        band = x[..., pixels] if axis else x[..., pixels, :]
        if torch.compiler.is_compiling() and not in_func_transform():
            # This has the compiler gather the patches again for the backward pass, not keep them.
            patches = checkpoint(run.gather, band, use_reentrant=False)
        else:
            patches = run.gather(band)
        bands.append(run.apply(patches, window.positions(band), *run.tensors))
    return torch.cat(bands, dim=2 + axis)


def _in_tiles(run: _Pass, window: Window, x: Tensor, out_channels: int, limit: int) -> Tensor:
    device = x.device.type
    backend = ops.backend_name(device)
    autocast = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

    def tile(pixels: Tensor, *tensors: Tensor) -> tuple[Tensor]:
        with ops.use_backend(backend), torch.autocast(device, *autocast, cache_enabled=False):
            return (run._replace(tensors=tensors)(window, pixels),)

    image, output = window.tilings(x, out_channels, limit)
    whole = [Tiling(tensor.shape, [()] * len(image.parts)) for tensor in run.tensors]
    return Tiled.apply(tile, [image, *whole], [output], x, *run.tensors)[0]

"""A layer applied to each patch of an image, without holding all the patches."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .. import ops
from .._torch import in_func_transform
from .inputs import is_wrapped
from .network import Network
from .parameters import buffer, stored_parameter
from .tiles import Tiled, Tiling, split_box

# Elements in one tile's patches and outputs. A CPU's stay in its last cache; a GPU needs more to be filled.
CPU_TILE = 2**21
ACCELERATOR_TILE = 2**25
# Each tile makes a gradient of every weight, which takes this many patches to pay for.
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

    def tilings(self, x: Tensor, out_channels: int, limit: int) -> tuple[Tiling, Tiling]:
        """Of the input and of the output, with at most `limit` patches in a tile."""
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


def convolve(layer: Network, window: Window, x: Tensor, groups: int) -> Tensor:
    """`layer` on each patch of `x`, which is one of `groups` equal shares of a call's work."""
    if x.is_meta or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return _at_once(layer, window, x)
    batch, height, width = window.positions(x)
    elements = batch * height * width * groups * (layer.in_features + layer.out_features)
    if torch.compiler.is_compiling() or ops.transformed():
        return _in_bands(layer, window, x) if elements > _tile(x) else _at_once(layer, window, x)
    limit = _patches_per_tile(layer, x)
    # FSDP and `accelerate` fetch a layer's weights when it is called, which must happen just once.
    if batch * height * width * groups <= limit or is_wrapped(layer):
        return _at_once(layer, window, x)
    return _in_tiles(layer, window, x, limit)


def _tile(x: Tensor) -> int:
    return CPU_TILE if x.device.type == "cpu" else ACCELERATOR_TILE


def _patches_per_tile(layer: Network, x: Tensor) -> int:
    tile = _tile(x)
    fused = all(term.function.built_in for block in layer.blocks() for term in block.terms)
    if fused and ops.backend_name(x.device.type) != "reference":
        return max(tile // (layer.in_features + layer.out_features), MIN_PATCHES)
    return max(tile // (layer.in_features * layer.out_features), 1)  # plain PyTorch holds every edge's value


def _at_once(layer: Network, window: Window, x: Tensor) -> Tensor:
    return layer(window.gather(x)).permute(0, 3, 1, 2)


def _in_bands(layer: Network, window: Window, x: Tensor) -> Tensor:
    """For traced code, whose loops must be short and cannot depend on the batch: one band for each pixel
    of the kernel, so that a band's patches are no larger than the image."""
    positions = window.positions(x)[1:]
    axis = int(positions[1] > positions[0])
    count = min(math.prod(window.size), 16)
    if positions[axis] < 2 * count or any(block.training and block.spec.dropout for block in layer.blocks()):
        count = 1
    bands = []
    for k in range(count):
        pixels = window.pixels(axis, positions[axis] * k // count, positions[axis] * (k + 1) // count)
        band = x[..., pixels] if axis else x[..., pixels, :]
        if torch.compiler.is_compiling() and not in_func_transform():
            # This has the compiler gather the patches again for the backward pass, not keep them.
            patches = checkpoint(window.gather, band, use_reentrant=False)
        else:
            patches = window.gather(band)
        bands.append(layer(patches).permute(0, 3, 1, 2))
    return torch.cat(bands, dim=2 + axis)


def _tensors_read(layer: Network) -> dict[str, Tensor]:
    """Parameters and buffers, and the plain attributes that `DataParallel` and FSDP1 put in their place."""
    tensors: dict[str, Tensor] = dict(layer.named_parameters())
    for path, module in layer.stages.named_modules(prefix="stages"):
        for name, _ in module.named_buffers(recurse=False):
            tensors[f"{path}.{name}"] = buffer(module, name)
        for name, value in vars(module).items():
            # Pruning and the older weight norm make theirs anew in each call, from these.
            if torch.is_tensor(value) and not any(hasattr(module, name + end) for end in ("_orig", "_v")):
                tensors[f"{path}.{name}"] = value
    return tensors


def _in_tiles(layer: Network, window: Window, x: Tensor, limit: int) -> Tensor:
    private = _private_copy(layer)
    tensors = _tensors_read(private)
    device = x.device.type
    backend = ops.backend_name(device)
    autocast = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

    def run(pixels: Tensor, *values: Tensor) -> tuple[Tensor]:
        state = dict(zip(tensors, values, strict=True))
        with ops.use_backend(backend), torch.autocast(device, *autocast, cache_enabled=False):
            return (torch.func.functional_call(private, state, window.gather(pixels)).permute(0, 3, 1, 2),)

    image, output = window.tilings(x, layer.out_features, limit)
    whole = [Tiling(tensor.shape, [()] * len(image.parts)) for tensor in tensors.values()]
    return Tiled.apply(run, [image, *whole], [output], x, *tensors.values())[0]


def _private_copy(layer: Network) -> Network:
    """Other modules on the same tensors, with this call's dropout fixed as a mask.

    Other threads use `layer`, and it may have changed by the backward pass.
    """
    attributes = (value for module in layer.modules() for value in vars(module).values())
    tensors = itertools.chain(layer.parameters(), layer.buffers(), filter(torch.is_tensor, attributes))
    private = copy.deepcopy(layer, {id(tensor): tensor for tensor in tensors})
    for block in private.blocks():
        if block.training and block.spec.dropout:
            block.mask = block._edge_factor(stored_parameter(block.terms[0].owner, "weight"))
            block._spec = dataclasses.replace(block._spec, dropout=0.0, mask=True)
    return private

"""A contraction or an edge sum on each patch of an image."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...functions import Basis, Wavelet
from ..window import Window
from . import contraction, edge_sum
from .common import gradients


def any_weight(tensors: Sequence[Any]) -> Tensor:
    """A weight among the `tensors` of `forward`. Its first axis is the groups and its last the outputs."""
    return tensors[1] if tensors[0] is None else tensors[0]


def trained(tensors: Sequence[Any], function: Basis | Wavelet, need_weights: bool) -> list[Any]:
    """The `tensors` of `forward`, with `None` for those that get no gradient. A basis's grid never does."""
    if not need_weights:
        return [None] * 3
    return list(tensors) if isinstance(function, Wavelet) else [*tensors[:2], None]


def gather(image: Tensor, window: Window, groups: int) -> Tensor:
    """The patches of a padded image as `[groups, positions, features]`, each in the order of `unfold`."""
    positions, features = window.positions(image.shape), image.shape[1] // groups * math.prod(window.size)
    if len(window.size) == 3:  # the slices that a patch reads become channels, and its places more images
        step, reach = window.stride[0], (positions[1] - 1) * window.stride[0] + 1
        starts = range(0, window.span(0), window.dilation[0])
        slices = [image[:, :, start : start + reach : step].transpose(1, 2) for start in starts]
        image = torch.stack(slices, dim=3).flatten(0, 1).flatten(1, 2)
    size, dilation, stride = [(1, *each)[-2:] for each in (window.size, window.dilation, window.stride)]
    columns = nn.functional.unfold(
        image if image.dim() == 4 else image[:, :, None], size, dilation, 0, stride
    )
    by_group = columns.unflatten(1, (groups, features)).permute(1, 0, 3, 2)
    return by_group.contiguous().view(groups, math.prod(positions), features)


def padded(image: Tensor, window: Window) -> tuple[Tensor, Tensor | None]:
    """`image` with its margins and, if they are skipped, an image that is 1 inside them and 0 on them."""
    sides = window.sides()
    if not any(sides):
        return image, None
    result = nn.functional.pad(image, sides)
    if not window.skip:
        return result, None
    return result, nn.functional.pad(image.new_ones(1, 1, *image.shape[2:]), sides).expand_as(result)


def forward(
    image: Tensor,
    tensors: Sequence[Any],
    bias: Tensor | None,
    function: Basis | Wavelet,
    window: Window,
    dtype: torch.dtype,
) -> Tensor:
    """`[batch, channels, *axes]` to `[groups, batch · positions, out]`.

    `tensors` are a basis's `weight, base_weight, grid` or a wavelet's `weight, scale, translation`. They and
    the bias have a group axis, and each group reads its own run of the channels.
    """
    weight, second, third = tensors
    groups, (image, inside) = len(any_weight(tensors)), padded(image, window)
    x = gather(image, window.unpadded(), groups)
    factor = None if inside is None else gather(inside, window.unpadded(), groups)
    if isinstance(function, Wavelet):
        return edge_sum.forward(x, weight, second, third, bias, function, dtype, factor)
    return contraction.forward(x, factor, weight, second, bias, third, function, 0, dtype)


def backward(
    grad_output: Tensor,
    image: Tensor,
    tensors: Sequence[Any],
    function: Basis | Wavelet,
    window: Window,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    """The gradients of the image and of the three `tensors`. A grid has none."""

    def run(image: Tensor, *tensors: Tensor) -> Tensor:
        return forward(image, tensors, None, function, window, grad_output.dtype)

    needed = need_input, *[each is not None for each in trained(tensors, function, need_weights)]
    return gradients(run, grad_output, (image, *tensors), needed)

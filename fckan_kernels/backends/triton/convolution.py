"""One part of a convolution: a layer's kernels on its points, and strided sums in PyTorch around them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ...functions import Wavelet
from ..boxes import split_box
from ..convolution import Call, Convolution
from ..window import Part, reads, shifts
from . import contraction, edge_sum

MAX_ELEMENTS = 2**25  # the most inputs and outputs that the layer has at one time


def _margins(part: Part) -> list[tuple[int, int]]:
    """What to add to each end of each axis, or to cut if negative, to leave just what the part reads."""
    ends = [axis.first + (axis.points - 1) * axis.stride + (axis.reads - 1) * axis.dilation for axis in part]
    return [(-axis.first, end + 1 - axis.pixels) for axis, end in zip(part, ends, strict=True)]


def _framed(image: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """`image` with zeros added for the positive `margins`, and the start of an axis cut for a negative one.

    The end of an axis is never cut, since nothing reads it and the gradient needs the image's full size.
    """
    sides = [max(side, 0) for pair in reversed(margins) for side in pair]
    image = nn.functional.pad(image, sides) if any(sides) else image
    for axis, (before, _) in enumerate(margins):
        image = image.narrow(2 + axis, max(-before, 0), image.shape[2 + axis] - max(-before, 0))
    return image


class _Box:
    """A box of the output's positions, and the points that add to it. `window.py` defines these words."""

    def __init__(self, part: Part, groups: int, box: Sequence[slice]) -> None:
        self.part, self.groups, self.box = part, groups, box
        self.positions = [span.stop - span.start for span in box]
        more = [0, *((axis.shifts - 1) * axis.lag for axis in part)]
        self.points = [count + extra for count, extra in zip(self.positions, more, strict=True)]

    def pixels(self, framed: Tensor) -> Tensor:
        """What the points read of a framed image, as a view `[groups, *points, channels, *reads]`."""
        (image, channel, *axes), channels = framed.stride(), framed.shape[1] // self.groups
        steps = [image, *(step * axis.stride for step, axis in zip(axes, self.part, strict=True))]
        within = [step * axis.dilation for step, axis in zip(axes, self.part, strict=True)]
        return framed.as_strided(
            [self.groups, *self.points, channels, *(axis.reads for axis in self.part)],
            [channels * channel, *steps, channel, *within],
            framed.storage_offset()
            + sum(span.start * step for span, step in zip(self.box, steps, strict=True)),
        )

    def rows(self, framed: Tensor) -> Tensor:
        """The layer's input, `[groups, points, channels · reads]`."""
        return self.pixels(framed).reshape(self.groups, math.prod(self.points), -1)

    def terms(self, outputs: Tensor) -> Tensor:
        """The layer's contiguous `outputs` as a view `[groups, *shifts, *positions, channels]`."""
        counts = [axis.shifts for axis in self.part]
        whole = outputs.view(self.groups, *self.points, *counts, -1)
        group, *steps = whole.stride()[: 2 + len(counts)]
        places = whole.stride()[2 + len(counts) : -1]
        moves = [
            place + axis.lag * step for place, axis, step in zip(places, self.part, steps[1:], strict=True)
        ]
        return whole.as_strided(
            [self.groups, *counts, *self.positions, whole.shape[-1]], [group, *moves, *steps, 1]
        )

    def of(self, result: Tensor, batch: int) -> Tensor:
        """The box's share of the output or of its gradient."""
        return result.view(self.groups, batch, *(axis.positions for axis in self.part), -1)[:, *self.box]

    def add_to(self, framed: Tensor, grad_rows: Tensor) -> None:
        """The backward pass of `rows`. Reads that meet at a pixel are added one after another."""
        pixels = self.pixels(framed)
        # Along an axis with at most `period` reads no two meet, so they can all be added at once.
        apart: list[Any] = [[slice(None)] if a.reads <= a.period else range(a.reads) for a in self.part]
        for index in itertools.product(*apart):
            pixels[..., *index].add_(grad_rows.view(pixels.shape)[..., *index])


def _boxes(call: Call, groups: int, outputs: int) -> Iterator[_Box]:
    size = call.image.shape[1] * reads(call.part) + groups * outputs * shifts(call.part)
    positions = len(call.image), *(axis.positions for axis in call.part)
    return (_Box(call.part, groups, box) for box in split_box(positions, MAX_ELEMENTS // size))


def _layer(call: Call, x: Tensor, factor: Tensor | None, grad: Tensor | None = None) -> Any:
    """The layer's forward pass on rows `x` or, with `grad`, its backward pass."""
    single, needs = len(x) == 1, (call.grad_image is not None, any(g is not None for g in call.grad_weights))
    # Without a group axis, a wide layer's products go to the vendor's library.
    tensors: list[Any] = [x, factor, grad, call.grid, *call.weights]
    x, factor, grad, grid, *weights = [t[0] if single and t is not None else t for t in tensors]
    if isinstance(call.function, Wavelet):
        weight, scale, translation = weights
        if grad is None:
            return edge_sum.forward(x, weight, scale, translation, None, call.function, call.dtype, factor)
        return edge_sum.backward(grad, x, weight, scale, translation, call.function, *needs, factor)
    if grad is None:
        return contraction.forward(
            x, factor, weights[0], weights[1], None, grid, call.function, 0, call.dtype
        )
    return contraction.backward(grad, x, factor, weights[0], weights[1], grid, call.function, 0, *needs)


def _run_part(call: Call) -> None:
    image, margins = call.image, _margins(call.part)
    groups, _, outputs = (call.y if call.grad_y is None else call.grad_y).shape
    framed, inside = _framed(image, margins), None
    if call.skip and max(map(max, margins)) > 0:
        inside = _framed(image.new_ones(1, 1, *image.shape[2:]), margins).expand(
            *image.shape[:2], *framed.shape[2:]
        )
    grad_framed = None if call.grad_image is None else call.grad_image.new_zeros(framed.shape)
    for k, box in enumerate(_boxes(call, groups, outputs)):
        rows, factor = box.rows(framed), None if inside is None else box.rows(inside)
        if call.grad_y is None:
            terms = box.terms(_layer(call, rows, factor))
            box.of(call.y, len(image)).add_(terms.sum(list(range(1, 1 + len(margins))), dtype=call.y.dtype))
            continue
        grad = call.grad_y.new_zeros(*rows.shape[:2], outputs * shifts(call.part))
        box.terms(grad).copy_(box.of(call.grad_y, len(image))[:, *[None] * len(margins)])
        grad_rows, *found = _layer(call, rows, factor, grad)
        if grad_framed is not None:
            box.add_to(grad_framed, grad_rows)
        for total, each in zip(call.grad_weights, found, strict=False):
            if total is not None:
                (total.add_ if k else total.copy_)(each)
    if call.grad_image is not None and grad_framed is not None:
        inner = _framed(grad_framed, [(-before, 0) for before, _ in margins])
        call.grad_image.add_(inner[:, :, *(slice(size) for size in image.shape[2:])])


forward, backward = Convolution(_run_part).forward, Convolution(_run_part).backward

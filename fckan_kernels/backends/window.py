"""Which pixels a convolution's taps read, and how the taps are dealt into parts that the kernels run.

A convolution from C to O channels is a layer from C·K to O on the patches, which evaluates each pixel's basis
once for each of the K taps. It is also a layer from C to K·O on the pixels, followed by a sum of K shifted
slices, which evaluates it once. A *part* is a set of taps run in a mixture of the two ways. Its layer has a
row for each *point*. A point's inputs are the pixels that it *reads*, and each of its *shifts* is a run of O
outputs that is added to one position of the result.
"""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Window:
    """Where the patches of a `[batch, channels, *axes]` image lie. Each tuple has an entry for each axis.

    `margins` are the zeros before and after the image. With `skip`, a tap that falls on them adds nothing.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    margins: tuple[tuple[int, int], ...] = ()
    skip: bool = False

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def positions(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The output's batch and axes, for an image of `shape`."""
        margins = self.margins or [(0, 0)] * len(self.size)
        return shape[0], *[
            (shape[2 + axis] + before + after - self.span(axis)) // self.stride[axis] + 1
            for axis, (before, after) in enumerate(margins)
        ]

    def pixels(self, axis: int, start: int, stop: int) -> slice:
        """The part of the padded image that the outputs from `start` to `stop` read."""
        return slice(start * self.stride[axis], (stop - 1) * self.stride[axis] + self.span(axis))

    def sides(self) -> list[int]:
        """The margins as `nn.functional.pad` takes them."""
        return [side for pair in reversed(self.margins) for side in pair]

    def unpadded(self) -> "Window":
        """The same window over an image that has already been padded."""
        return Window(self.size, self.stride, self.dilation)


@functools.lru_cache(maxsize=256)
def to_token(fields: tuple[Any, ...]) -> str:
    """The window with these `fields`, as a registered operator's argument."""
    return json.dumps(fields)


@functools.lru_cache(maxsize=256)
def from_token(token: str) -> Window:
    size, stride, dilation, margins, skip = json.loads(token)
    return Window(tuple(size), tuple(stride), tuple(dilation), tuple(map(tuple, margins)), skip)


class Axis(NamedTuple):
    """A part along one axis. Its taps are `tap + read + shift · period`, and `csrc/fckan.h` has the rest.

    Point `q` reads the pixels `first + q · stride + read · dilation`, and adds to the outputs
    `q - shift · lag`.
    """

    pixels: int
    positions: int
    first: int
    stride: int
    reads: int
    dilation: int
    shifts: int
    lag: int
    tap: int
    period: int

    @property
    def points(self) -> int:
        return self.positions + (self.shifts - 1) * self.lag

    @property
    def points_on_image(self) -> int:
        """How many points read at least one pixel that is not padding, at most."""
        reach = self.pixels + (self.reads - 1) * self.dilation
        return min(self.points, -(-reach // self.stride))


Part = tuple[Axis, ...]


def _ways(window: Window, shape: Sequence[int], axis: int) -> tuple[list[Axis], list[Axis]]:
    """The taps along an axis as reads alone, and with as many shifts as they allow."""
    size, stride, dilation = window.size[axis], window.stride[axis], window.dilation[axis]
    before = window.margins[axis][0] if window.margins else 0
    # Two taps that are `period` apart read the same pixels, for outputs that are `lag` apart.
    period, lag = (each // math.gcd(stride, dilation) for each in (stride, dilation))
    ends = shape[2 + axis], window.positions(shape)[1 + axis]

    def taps(tap: int, reads: int, shifts: int) -> Axis:
        return Axis(*ends, tap * dilation - before, stride, reads, dilation, shifts, lag, tap, period)

    shifts, left = divmod(size, period)
    shifted = [taps(0, left, shifts + 1), taps(left, period - left, shifts)]
    return [taps(0, size, 1)], [each for each in shifted if each.reads and each.shifts]


class Costs(NamedTuple):
    """What a layer's work costs, where evaluating one edge on one row costs 1."""

    input: float  # for each input of each row
    output: float  # for each output of each row
    reordering: float = 0  # for each edge, once, to copy its weights into a part's order


@functools.lru_cache(maxsize=1024)
def parts(
    window: Window, shape: tuple[int, ...], channels: int, outputs: int, costs: Costs | None
) -> tuple[Part, ...]:
    """The cheapest parts that hold each tap once, for a group of `channels` in an image of `shape`.

    Shifts save evaluations of a basis, but they need the weights in another order, and near the borders some
    of them land outside the result. With no `costs`, the answer is one part with no shifts, which is the only
    choice when a channel's taps have different grids.
    """
    ways = [_ways(window, shape, axis) for axis in range(len(window.size))]
    choices = [tuple(itertools.product(*choice)) for choice in itertools.product(*ways)]
    if costs is None:
        return choices[0]

    def cost(part: Part) -> float:
        inputs, width = channels * reads(part), outputs * shifts(part)
        rows = shape[0] * math.prod(axis.points_on_image for axis in part)
        copied = inputs * width if reads(part) < math.prod(window.size) else 0
        return rows * (inputs * (width + costs.input) + width * costs.output) + copied * costs.reordering

    return min(choices, key=lambda choice: sum(map(cost, choice)))


def reads(part: Part) -> int:
    return math.prod(axis.reads for axis in part)


def shifts(part: Part) -> int:
    return math.prod(axis.shifts for axis in part)


@functools.lru_cache(maxsize=1024)
def _layout(
    shape: tuple[int, ...], size: tuple[int, ...], part: Part, shifted: bool
) -> tuple[list[int], list[int], int]:
    (groups, features, *middle, last), strides = shape, [math.prod(shape[1:])]
    tap, taps = strides[0] // features, math.prod(size)
    steps = [tap * math.prod(size[axis + 1 :]) for axis in range(len(part))]
    sizes = [groups, features // taps, *(axis.reads for axis in part), *middle]
    strides += [taps * tap, *steps, *[last] * len(middle)]
    if shifted:
        sizes += [axis.shifts for axis in part]
        strides += [step * axis.period for step, axis in zip(steps, part, strict=True)]
    return [*sizes, last], [*strides, 1], sum(step * axis.tap for step, axis in zip(steps, part, strict=True))


def taps_of(tensor: Tensor, window: Window, part: Part, shifted: bool = True) -> Tensor:
    """A view of a contiguous `[groups, C·K, ..., O]` as `[groups, C, *reads, ..., *shifts, O]`.

    Unless `shifted`, it has only the first shift, and no axes for them.
    """
    sizes, strides, start = _layout(tensor.shape, window.size, part, shifted)
    return tensor.as_strided(sizes, strides, tensor.storage_offset() + start)

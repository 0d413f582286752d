"""Both passes of a convolution in the parts of `window.py`, for the backends that have kernels.

`reference.convolution` defines the operator. A backend supplies `run_part`, which adds one part's share.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..functions import Basis, Wavelet
from .reference.convolution import any_weight, trained
from .window import Costs, Part, Window, parts, reads, shifts, taps_of

# Measured on the CPU kernels. A basis costs far more to evaluate than to multiply; a wavelet costs by edge.
BASIS_COSTS = Costs(input=48, output=1.0, reordering=50)
WAVELET_COSTS = Costs(input=2, output=0.2, reordering=20)

_known_grids: Any = WeakIdKeyDictionary()


class Call(NamedTuple):
    """One part of one pass. The tensors have a group axis, apart from the image and its gradient.

    A forward pass adds to `y`. A backward pass has `grad_y`, adds to `grad_image` unless that is `None`, and
    sets those of `grad_weights` that are not `None`.
    """

    image: Tensor
    weights: list[Any]
    grid: Tensor | None
    function: Any
    part: Part
    skip: bool
    dtype: torch.dtype
    y: Any = None
    grad_y: Any = None
    grad_image: Tensor | None = None
    grad_weights: Sequence[Any] = (None, None, None)


def _taps_share(grid: Tensor, taps: int) -> bool:
    """Whether all the taps of each channel have the same grid.

    On a GPU the answer has to be waited for, so it is kept until the grid is written to. While a CUDA graph
    is recorded nothing can be waited for, and an unknown grid counts as one that is not shared.
    """
    owner = grid if grid._base is None else grid._base
    state = None if grid.is_cpu or grid.is_inference() else (grid.data_ptr(), grid.shape, grid._version, taps)
    known = _known_grids.get(owner) if state else None
    if known is not None and known[0] == state:
        return known[1]
    if grid.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    by_tap = grid.reshape(-1, taps, grid.shape[-1])
    shared = by_tap.equal(by_tap[:, :1].expand_as(by_tap))
    if state:
        _known_grids[owner] = state, shared
    return shared


def _calls(
    image: Tensor, tensors: Sequence[Any], function: Basis | Wavelet, window: Window, dtype: torch.dtype
) -> Iterator[Call]:
    """A call for each part, with the weights of its taps."""
    wavelet, taps = isinstance(function, Wavelet), math.prod(window.size)
    *weights, grid = [None if each is None else each.contiguous() for each in (*tensors, None)[: 3 + wavelet]]
    groups, features, *_, outputs = any_weight(weights).shape
    costs = WAVELET_COSTS if wavelet else BASIS_COSTS if grid is None or _taps_share(grid, taps) else None
    for part in parts(window, tuple(image.shape), features // taps, outputs, costs):
        inputs, width = features // taps * reads(part), outputs * shifts(part)
        own = [
            None if w is None else taps_of(w, window, part).reshape(groups, inputs, *w.shape[2:-1], width)
            for w in weights
        ]
        points = None if grid is None else taps_of(grid, window, part, False).reshape(groups, inputs, -1)
        yield Call(image, own, points, function, part, window.skip, dtype)


def _precision(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _gradient_buffer(grad: Tensor, shape: torch.Size, precision: torch.dtype) -> Tensor:
    """Where a part writes its share of `grad`. A part that reads every tap can write to `grad` itself."""
    return grad if (grad.shape, grad.dtype) == (shape, precision) else grad.new_empty(shape, dtype=precision)


class Convolution(NamedTuple):
    """The operator of a backend whose `run_part` runs a `Call`."""

    run_part: Callable[[Call], None]

    def forward(
        self,
        image: Tensor,
        tensors: Sequence[Any],
        bias: Tensor | None,
        function: Basis | Wavelet,
        window: Window,
        dtype: torch.dtype,
    ) -> Tensor:
        groups, *_, outputs = any_weight(tensors).shape
        y = image.new_empty(
            groups, math.prod(window.positions(image.shape)), outputs, dtype=_precision(dtype)
        )
        y.zero_() if bias is None else y.copy_(bias[:, None])
        for call in _calls(image.contiguous(), tensors, function, window, dtype) if len(image) else ():
            self.run_part(call._replace(y=y))
        return y.to(dtype)

    def backward(
        self,
        grad_y: Tensor,
        image: Tensor,
        tensors: Sequence[Any],
        function: Basis | Wavelet,
        window: Window,
        need_input: bool,
        need_weights: bool,
    ) -> list[Tensor | None]:
        precision, sources = _precision(grad_y.dtype), trained(tensors, function, need_weights)
        new = Tensor.new_empty if len(image) else Tensor.new_zeros
        grads = [None if each is None else new(each, each.shape) for each in sources]
        grad_image = image.new_zeros(image.shape, dtype=precision) if need_input else None
        grad_y = grad_y.contiguous()
        for call in _calls(image.contiguous(), tensors, function, window, grad_y.dtype) if len(image) else ():
            own = [
                None if grad is None or weight is None else _gradient_buffer(grad, weight.shape, precision)
                for grad, weight in zip(grads, (*call.weights, None), strict=False)
            ]
            self.run_part(call._replace(grad_y=grad_y, grad_image=grad_image, grad_weights=own))
            for grad, found in zip(grads, own, strict=True):
                if grad is not None and found is not None and found is not grad:
                    taps = taps_of(grad, window, call.part)
                    taps.copy_(found.view(taps.shape))
        return [None if grad_image is None else grad_image.to(image.dtype), *grads]

"""What a network keeps between calls: its lowering, and the route that its last call took."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import is_replica, needs_operators, profiling
from ..ops.backend import choice
from ..ops.plan import ANY_ROWS, Call, run_fused
from .lowering import Lowering, saves_copies
from .module import lower
from .route import KERNELS, count_batches, direct_call, route, run
from .watch import quickest_current_tensors, watch

CACHE = "_planned"


class Answer(NamedTuple):
    """A call for which `route` chose `KERNELS`, and what a later call must match to take the same route."""

    call: Call
    row_limit: int
    device_type: str
    is_on_device: Callable[[Tensor], bool]
    copy: Callable[[Tensor], Tensor]
    """The quickest way to copy a buffer."""
    buffers: list[tuple[int, torch.dtype, bool]]
    """For each buffer and constant: its place among the pieces, its dtype, and whether it is written to."""


class Cache:
    """A network's lowering and its last `Answer`, without any of its tensors.

    `watch` says where to fetch those at each call, and notices any change to the modules.
    """

    def __init__(self, network: Any) -> None:
        self.modules, self.fetch = network._modules, quickest_current_tensors()
        self.steps = lower(network)
        self.watch = watch(network, self.steps)
        self.answer: Answer | None = None
        weights = (k for k, source in enumerate(self.steps.sources) if source.module is None)
        self._weight = next(weights, 0)

    def remember(self, x: Tensor, pieces: list[Tensor], dtype: torch.dtype) -> Answer | None:
        """Keep the route of this call, if it hands the stored tensors straight to the kernels."""
        steps, device_type = self.steps, x.device.type
        if steps.recipes or x.dtype is not dtype or route(steps, x, pieces, dtype) != KERNELS:
            return None
        call, row_limit = direct_call(steps, x, dtype)
        if call[0] is not steps.plan or torch.is_autocast_enabled(device_type):
            return None
        # A grid may have been made a parameter, which can be unfrozen later.
        places = {source.place or 0 for source in steps.buffers} | set(steps.constants)
        buffers = [(k, pieces[k].dtype, k in steps.statistics) for k in places]
        is_on_device, copy = attrgetter(f"is_{device_type}"), getattr(call[1], "copy_of", Tensor.clone)
        self.answer = Answer(call, row_limit, device_type, is_on_device, copy, buffers)
        return self.answer

    def repeat(self, modules: dict[str, Any], x: Tensor) -> Tensor | None:
        """The output for a call like the remembered one, or `None` for any other, bad input included.

        The checks of the usual route cost more than a small network's kernels, so these are spelled out.
        """
        if self.answer is None or modules is not self.modules or needs_operators(x) or profiling():
            return None
        call, row_limit, device_type, is_on_device, copy, buffers = self.answer
        plan, kernels, dtype, forced = call
        pieces = self.fetch(self.watch)
        if not pieces or forced is not choice.forced or torch.is_autocast_enabled(device_type):
            return None
        weight = pieces[self._weight]
        if not (x.dtype is dtype is weight.dtype and is_on_device(x) and is_on_device(weight)):
            return None
        if (
            x.layout is not torch.strided
            or x.is_nested
            or not (shape := x.shape)
            or shape[-1] != plan.in_features
        ):
            return None
        rows = x if len(shape) == 2 else x.reshape(-1, shape[-1])
        if row_limit != ANY_ROWS and rows.shape[0] > row_limit:
            return None
        with_grad = torch.is_grad_enabled()
        copies = with_grad and saves_copies(device_type)
        for k, kept_dtype, written in buffers:
            buffer = pieces[k]
            if buffer.dtype is not kept_dtype or (with_grad and buffer.requires_grad):
                return None
            if written or copies:  # as `writable` and `held` do
                pieces[k] = buffer.data if written else copy(buffer)
        if self.steps.counters:
            count_batches(self.steps)
        y = (
            run_fused(call, rows, pieces)
            if with_grad
            else kernels.forward(plan, rows, pieces, dtype, False)[0]
        )
        return y if rows is x else y.reshape(*shape[:-1], plan.out_features)


def cached(network: Any) -> tuple[Cache | None, list[Any]]:
    """The network's cache, made anew if the network has changed, and the stored tensors of its plan.

    There are no tensors if this call needs a lowering of its own, because of a hook or a tensor subclass.
    """
    # The compiler has a cache of its own, and a replica of `nn.DataParallel` is called only once.
    if is_dynamo_compiling() or is_replica(network):
        return None, []
    cache = network.__dict__.get(CACHE)
    stored = None if cache is None or cache.modules is not network._modules else cache.fetch(cache.watch)
    if stored is None:
        cache = network.__dict__[CACHE] = Cache(network)
        stored = cache.fetch(cache.watch)
    return cache, stored or []


def current_steps(network: Any) -> tuple[Lowering, list[Any]]:
    """The steps that a call of `network` would now run, and the first argument of their `pieces`."""
    cache, stored = cached(network)
    return cache.steps if cache is not None and stored else lower(network, hooks=True), stored


def lowered(network: Any) -> tuple[Lowering, list[Tensor]]:
    """The steps that a call of `network` would now run, and their pieces."""
    steps, stored = current_steps(network)
    return steps, steps.pieces(stored)


def run_network(network: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`."""
    steps, pieces = lowered(network)
    cache = None if is_dynamo_compiling() else network.__dict__.get(CACHE)
    if cache is not None and cache.steps is steps:
        cache.remember(x, pieces, dtype)
    return run(steps, x, pieces, dtype)

"""Run a function on one tile of its inputs at a time, keeping nothing of a tile for the backward pass."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..backends.boxes import Box
from .dispatch import transformed

Work = Callable[..., Sequence[Tensor]]


@dataclass(frozen=True)
class Tiling:
    """The shape of a tensor, and the part of it that each tile reads or adds to. Parts may overlap."""

    shape: tuple[int, ...]
    parts: Sequence[Box]

    def part(self, tensor: Tensor, tile: int) -> Tensor:
        for dim, span in enumerate(self.parts[tile]):
            tensor = tensor.narrow(dim, span.start, span.stop - span.start)
        return tensor.view_as(tensor)  # a new view, so that autograd can differentiate by this tile alone


def _over_tiles(
    function: Work, reads: Sequence[Tiling], writes: Sequence[Tiling], *inputs: Tensor
) -> tuple[Tensor, ...]:
    totals: list[Tensor] = []
    for tile in range(len(reads[0].parts)):
        pieces = function(*(read.part(x, tile) for x, read in zip(inputs, reads, strict=True)))
        totals = totals or [
            piece.new_zeros(write.shape, dtype=torch.promote_types(piece.dtype, torch.float32))
            for piece, write in zip(pieces, writes, strict=True)
        ]
        for total, write, piece in zip(totals, writes, pieces, strict=True):
            write.part(total, tile).add_(piece)
    return tuple(total.to(piece.dtype) for total, piece in zip(totals, pieces, strict=True))


def gradient_of(function: Work, needed: Sequence[bool], *parts: Tensor) -> Sequence[Tensor]:
    """The gradient of each `needed` input of `function`. `parts` are the inputs, then output gradients."""
    inputs, incoming = parts[: len(needed)], parts[len(needed) :]
    chosen = list(itertools.compress(inputs, needed))
    if transformed():

        def of_chosen(*values: Tensor) -> tuple[Tensor, ...]:
            given = iter(values)
            return tuple(
                function(*(next(given) if need else x for x, need in zip(inputs, needed, strict=True)))
            )

        return torch.func.vjp(of_chosen, *chosen)[1](incoming)
    nested = torch.is_grad_enabled()  # a higher derivative is differentiating this one
    with torch.enable_grad():
        for x in chosen:
            x.requires_grad_()
        outputs = function(*inputs)
    live = [(y, grad) for y, grad in zip(outputs, incoming, strict=True) if y.requires_grad]
    if not live:
        return [torch.zeros_like(x) for x in chosen]
    outputs, incoming = zip(*live, strict=True)
    return torch.autograd.grad(outputs, chosen, incoming, create_graph=nested, materialize_grads=True)


class Tiled(torch.autograd.Function):
    """For each tile, add `function(*parts of the inputs)` to the parts of the outputs.

    The gradient of such a sum is another such sum, with the tilings swapped, so memory is bounded at every
    order.
    """

    @staticmethod
    def forward(
        ctx: Any, function: Work, reads: Sequence[Tiling], writes: Sequence[Tiling], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.plan = function, reads, writes
        ctx.save_for_backward(*inputs)
        return _over_tiles(function, reads, writes, *(x.detach() if x.requires_grad else x for x in inputs))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        function, reads, writes = ctx.plan
        needed = ctx.needs_input_grad[3:]
        plan = (
            functools.partial(gradient_of, function, needed),
            [*reads, *writes],
            list(itertools.compress(reads, needed)),
        )
        run: Any = _over_tiles if transformed() else Tiled.apply
        found = iter(run(*plan, *ctx.saved_tensors, *grad_outputs))
        return None, None, None, *(next(found) if need else None for need in needed)

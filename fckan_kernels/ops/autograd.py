"""The `autograd.Function` behind every operator, and its twin for forward-mode AD."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import is_lazy, through_vmap, wanted
from .rules import Rules, Settings, Tensors


def backend_for(tensors: Tensors, forced: str | None) -> str | None:
    """The backend for `tensors`: `forced`, or the reference if no kernel can read one of them."""
    for tensor in tensors:
        if tensor is not None and is_lazy(tensor):
            return "reference"
    return forced


def save_call(ctx: Any, operator: Rules, tensors: Tensors, settings: Settings, forced: str | None) -> None:
    ctx.call = operator, settings, forced
    ctx.save_for_backward(*operator.saved(tensors))
    ctx.set_materialize_grads(False)


def gradients(
    ctx: Any, grads: Tensors, tensors: Tensors, only_wanted: bool = True
) -> tuple[Tensor | None, ...]:
    """The result of `backward`, for a call that `save_call` recorded.

    With `only_wanted`, a pass that builds a graph asks autograd which gradients are needed, and skips the
    rest.
    """
    operator, settings, forced = ctx.call
    if all([grad is None for grad in grads]):  # noqa: C419
        return (None,) * (1 + len(tensors))
    needed = ctx.needs_input_grad[1:]
    if only_wanted and torch.is_grad_enabled():
        # A physics-informed loss asks for the input's gradient many times, and not for the weights'.
        edges = iter(ctx.next_functions)
        nodes = [None if tensor is None else next(edges)[0] for tensor in tensors]
        needed = wanted(nodes, operator.row_tensors(tensors, settings) or len(nodes))
    if not is_dynamo_compiling() and backend_for(grads, None):
        found = through_vmap(
            lambda *grads: operator.gradients(grads, tensors, settings, needed, forced), grads
        )
        if found is not None:
            return None, *found
        forced = "reference"
    return None, *operator.gradients(grads, tensors, settings, needed, forced)


class FusedKAN(torch.autograd.Function):
    """Any operator under autograd, on a `backend` or, if that is `None`, through the dispatcher.

    It saves only its inputs.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Rules, Any, Settings, str | None], *tensors: Any) -> Any:
        operator, backend, settings, forced = call
        save_call(ctx, operator, tensors, settings, forced)
        if backend is None:
            return operator.dispatch(tensors, settings, forced)
        return operator.run(backend, tensors, settings)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return gradients(ctx, grads, ctx.saved_tensors)


class DualKAN(FusedKAN):
    """`FusedKAN` for inputs with tangents. It is separate because the compiler refuses a `jvp` method."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Rules, Any, Settings, str | None], *tensors: Any) -> Any:
        ctx.save_for_forward(*tensors)
        return FusedKAN.forward(ctx, call, *tensors)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:  # type: ignore[override]
        (operator, settings, forced), tensors = ctx.call, ctx.saved_tensors
        found = operator.tangent(tangents, tensors, settings, forced)
        if isinstance(found, Tensor):
            return found
        return tuple(
            torch.zeros_like(source) if each is None and source is not None else each
            for each, source in zip(found, operator.sources(tensors, settings), strict=True)
        )

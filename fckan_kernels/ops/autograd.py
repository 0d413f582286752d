"""The one `autograd.Function` behind every operator."""

from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling

from .._torch import is_lazy, is_wanted

if TYPE_CHECKING:
    from .dispatch import Operator, Settings


class FusedKAN(torch.autograd.Function):
    """Any operator under autograd, on a `backend` or, if that is `None`, through the dispatcher.

    It saves only its inputs.
    """

    @staticmethod
    def forward(ctx: Any, call: "tuple[Operator, Any, Settings, str | None]", *tensors: Any) -> Any:
        operator, backend, settings, forced = call
        ctx.call = operator, settings, forced
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if backend is None:
            return operator.dispatch(tensors, settings, forced)
        return operator.run(backend, tensors, settings)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        operator, settings, forced = ctx.call
        tensors, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        given = [grad for grad in grads if grad is not None]
        if not given:
            return (None,) * (1 + len(tensors))
        if not is_dynamo_compiling() and any(map(is_lazy, given)):
            forced = "reference"
        if torch.is_grad_enabled():
            # A physics-informed loss asks for the input's gradient many times, and not for the weights'.
            nodes = iter(ctx.next_functions)
            needed = [tensor is not None and is_wanted(next(nodes)[0]) for tensor in tensors]
        return None, *operator.gradients(grads, tensors, settings, needed, forced)

"""The one `autograd.Function` behind every operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._C import _autograd
from torch._C._functorch import is_legacy_batchedtensor
from torch.compiler import is_dynamo_compiling

if TYPE_CHECKING:
    from .dispatch import Operator, Settings


def is_lazy(grad: Tensor) -> bool:
    """Whether `grad`'s values are not in its memory, as under `is_grads_batched` or after `sgn`."""
    return is_legacy_batchedtensor(grad) or grad._is_zerotensor() or grad.is_neg()


def _wanted(node: Any) -> bool:
    """Whether the running backward pass uses what flows into `node`."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # raised for just the leaves that `autograd.grad` was asked about
        return True


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """`torch.func.vjp` refuses to run under the hooks that checkpointing and offloading install."""
    suspended = []
    while hooks := _autograd._top_saved_tensors_default_hooks(True):
        suspended.append(hooks)
        _autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(suspended):
            _autograd._push_saved_tensors_default_hooks(*hooks)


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
            needed = [tensor is not None and _wanted(next(nodes)[0]) for tensor in tensors]
        return None, *operator.gradients(grads, tensors, settings, needed, forced)

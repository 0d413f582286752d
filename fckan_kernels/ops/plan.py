"""A whole plan as one operator: one autograd node, and one node of a compiled graph.

It serves plain tensors and first derivatives, and `plan_derivative` the higher ones. `plan.route` decides
which calls come here.
"""

import operator
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import dispatch_modes, is_watched, needs_operators, through_vmap, wanted
from ..backends.reference.plan import assemble, walk
from ..backends.steps import Plan, decode
from .backend import resolve, use_backend
from .plan_derivative import OPERATORS, decode_needs, encode_needs, input_gradient

ANY_ROWS = 2**62

Call = tuple[Plan, Any, torch.dtype, str | None]
"""A plan, the backend's `plan` module that runs it, the result's dtype, and the backend that was forced."""


def plan_kernels(plan: Plan, dtype: torch.dtype, forced: str | None, device_type: str) -> tuple[Any, int]:
    """The backend's `plan` module, if it has one, and the most rows that it takes, which is -1 for none."""
    backend = resolve(forced, device_type)
    key = (backend, dtype)
    if key not in plan.prepared:
        kernels = backend.plan if hasattr(getattr(backend, "plan", None), "row_limit") else None
        limit = 0 if kernels is None else kernels.row_limit(plan, dtype)
        plan.prepared[key] = kernels, ANY_ROWS if limit is None else limit or -1
    return plan.prepared[key]


def differentiates(plan: Plan, dtype: torch.dtype, forced: str | None, x: Tensor) -> bool:
    """Whether `plan_derivative` should take the derivatives of a call on `x`."""
    kernels, limit = plan_kernels(plan, dtype, forced, "cpu" if x.is_cpu else x.device.type)
    served = limit == ANY_ROWS and hasattr(kernels, "derivative") and kernels.differentiates(plan)
    return served and not is_watched(x)


def _differentiable_gradients(ctx: Any, grad_output: Tensor) -> Sequence[Tensor | None]:
    """A backward pass that can be differentiated in turn.

    The input's gradient alone is one call of `plan_derivative`. Otherwise the steps run again, one by one.
    """
    plan, _, dtype, forced = ctx.call
    x, _, *pieces = ctx.saved_tensors
    again = torch.is_grad_enabled()
    # A physics-informed loss asks for the input's gradient many times, and not for the weights'.
    needed = wanted([node for node, _ in ctx.next_functions], 1)
    if needed[0] and not any(needed[1:]) and differentiates(plan, dtype, forced, x):
        tensors = assemble(plan, pieces)

        def for_input(grad: Tensor) -> list[Tensor | None]:
            return [input_gradient(plan.assembled, grad, x, tensors, dtype, forced), *[None] * len(pieces)]

        found = through_vmap(for_input, [grad_output]) if is_watched(grad_output) else for_input(grad_output)
        if found is not None:
            return found
    for k in plan.statistics:  # the forward pass has already moved the real ones
        place = plan.assembly[k].pieces[0] if plan.assembly else k
        pieces[place] = pieces[place].clone()
    with torch.enable_grad():
        # Each use of a tensor gets an alias of its own. A weight may be passed twice, or have made `x`.
        inputs = [t.view_as(t) if need else t for t, need in zip((x, *pieces), needed, strict=True)]
        with use_backend(forced) if forced else nullcontext():
            y = walk(plan, inputs[0], inputs[1:], dtype, OPERATORS)
    chosen = [tensor for tensor, need in zip(inputs, needed, strict=True) if need]
    grads = iter(torch.autograd.grad(y, chosen, grad_output, create_graph=again) if chosen else ())
    return [next(grads) if need else None for need in needed]


class FusedPlan(torch.autograd.Function):
    """A plan on a backend's kernels. It saves its inputs and the values between its layers."""

    @staticmethod
    def forward(ctx: Any, call: Call, x: Tensor, *tensors: Tensor) -> Tensor:
        ctx.call = call
        y, saved = call[1].forward(call[0], x, tensors, call[2], True)
        ctx.save_for_backward(x, saved, *tensors)
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:  # type: ignore[override]
        plan, kernels, _, forced = ctx.call
        if is_dynamo_compiling():  # compiled autograd
            kernels = Registered(plan.token, forced)
        elif torch.is_grad_enabled() or (
            needs_operators(grad_output) and not (type(kernels) is Registered and dispatch_modes())
        ):
            return None, *_differentiable_gradients(ctx, grad_output)
        x, saved, *tensors = ctx.saved_tensors
        return None, *kernels.backward(plan, grad_output, x, saved, tensors, ctx.needs_input_grad[1:])


_REQUIRES_GRAD = operator.attrgetter("requires_grad")


def run_fused(call: Call, x: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    """`[rows, in]` to `[rows, out]`, as one autograd node if anything needs a gradient."""
    if torch.is_grad_enabled() and (x.requires_grad or any(map(_REQUIRES_GRAD, tensors))):
        return FusedPlan.apply(call, x, *tensors)
    return call[1].forward(call[0], x, tensors, call[2], False)[0]


class Registered:
    """A backend's `plan` module, reached through the dispatcher."""

    ASSEMBLES = False

    def __init__(self, token: str, forced: str | None) -> None:
        self.token, self.forced = token, forced

    def forward(
        self, plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, save: bool
    ) -> Any:
        y, *saved = torch.ops.fckan.plan_forward(x, list(tensors), self.token, dtype, save, self.forced)
        return y, saved[0] if saved else None

    def backward(
        self,
        plan: Plan,
        grad_output: Tensor,
        x: Tensor,
        saved: Tensor | None,
        tensors: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> list[Tensor | None]:
        needs = encode_needs(needed)
        found = iter(
            torch.ops.fckan.plan_backward(
                grad_output, x, saved, list(tensors), self.token, needs, self.forced
            )
        )
        return [next(found) if need else None for need in needed]


def _plan(x: Tensor, tensors: list[Tensor], token: str, dtype: torch.dtype, forced: str | None) -> Tensor:
    return run_fused((decode(token), Registered(token, forced), dtype, forced), x, tensors)


def _forward(
    x: Tensor, tensors: list[Tensor], token: str, dtype: torch.dtype, save: bool, forced: str | None
) -> list[Tensor]:
    y, saved = resolve(forced, "cpu" if x.is_cpu else x.device.type).plan.forward(
        decode(token), x, tensors, dtype, save
    )
    return [y] if saved is None else [y, saved]


def _fake_forward(
    x: Tensor, tensors: list[Tensor], token: str, dtype: torch.dtype, save: bool, forced: str | None
) -> list[Tensor]:
    plan, rows = decode(token), x.shape[0]
    y = x.new_empty(rows, plan.out_features, dtype=dtype)
    wide = torch.promote_types(dtype, torch.float32)
    return [y, x.new_empty(rows * plan.saved_width, dtype=wide)] if save and plan.saved_width else [y]


def _backward(
    grad_output: Tensor,
    x: Tensor,
    saved: Tensor | None,
    tensors: list[Tensor],
    token: str,
    needs: str,
    forced: str | None,
) -> list[Tensor]:
    kernels = resolve(forced, "cpu" if x.is_cpu else x.device.type).plan
    found = kernels.backward(decode(token), grad_output, x, saved, tensors, decode_needs(needs))
    return [each for each in found if each is not None]


def _fake_backward(
    grad_output: Tensor,
    x: Tensor,
    saved: Tensor | None,
    tensors: list[Tensor],
    token: str,
    needs: str,
    forced: str | None,
) -> list[Tensor]:
    return [t.new_empty(t.shape) for t, need in zip((x, *tensors), needs, strict=True) if need == "y"]


_LIBRARY = torch.library.Library("fckan", "FRAGMENT")


def _register(name: str, signature: str, run: Any, fake: Any = None) -> None:
    _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd")
    if fake:  # `FusedPlan` differentiates these
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        torch.library.register_fake(f"fckan::{name}", fake, lib=_LIBRARY)


_register("plan", "(Tensor x, Tensor[] tensors, str plan, ScalarType dtype, str? backend) -> Tensor", _plan)
_register(
    "plan_forward",
    "(Tensor x, Tensor[] tensors, str plan, ScalarType dtype, bool save, str? backend) -> Tensor[]",
    _forward,
    _fake_forward,
)
_register(
    "plan_backward",
    "(Tensor grad, Tensor x, Tensor? saved, Tensor[] tensors, str plan, str needs, str? backend) -> Tensor[]",
    _backward,
    _fake_backward,
)

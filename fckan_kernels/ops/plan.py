"""A whole plan as one operator: one autograd node, and one node of a compiled graph.

It serves plain tensors and first derivatives, and `plan_derivative` the higher ones. Whatever has to see
more, such as a dispatch mode, gets the same steps from the three operators.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import (
    constant_when_compiled,
    dispatch_modes,
    in_func_transform,
    is_exporting,
    is_watched,
    needs_operators,
    profiling,
    through_vmap,
    wanted,
)
from ..backends.reference.plan import walk
from ..backends.steps import Plan, decode
from .backend import choice, resolve, use_backend
from .dispatch import transformed
from .plan_derivative import OPERATORS, decode_needs, encode_needs, input_gradient

_ANY_ROWS = 2**62


def _kernels(plan: Plan, dtype: torch.dtype, forced: str | None, device_type: str) -> tuple[Any, int]:
    """The backend's `plan` module, and the most rows that it takes."""
    backend = resolve(forced, device_type)
    key = (backend, dtype)
    if key not in plan.prepared:
        kernels = backend.plan if hasattr(getattr(backend, "plan", None), "row_limit") else None
        limit = 0 if kernels is None else kernels.row_limit(plan, dtype)
        plan.prepared[key] = kernels, _ANY_ROWS if limit is None else limit or -1
    return plan.prepared[key]


def _differentiates(plan: Plan, dtype: torch.dtype, forced: str | None, x: Tensor) -> bool:
    """Whether `plan_derivative` should serve a call on `x`."""
    kernels, limit = _kernels(plan, dtype, forced, "cpu" if x.is_cpu else x.device.type)
    served = limit == _ANY_ROWS and hasattr(kernels, "derivative") and kernels.differentiates(plan)
    return served and not is_watched(x)


def _differentiable_gradients(ctx: Any, grad_output: Tensor) -> Sequence[Tensor | None]:
    """For the input alone, one operator. Otherwise the steps run again on the three, under autograd."""
    plan, _, dtype, forced = ctx.call
    x, _, *tensors = ctx.saved_tensors
    again = torch.is_grad_enabled()
    # A physics-informed loss asks for the input's gradient many times, and not for the weights'.
    needed = wanted([node for node, _ in ctx.next_functions], 1)
    if needed[0] and not any(needed[1:]) and _differentiates(plan, dtype, forced, x):

        def for_input(grad: Tensor) -> list[Tensor | None]:
            return [input_gradient(plan, grad, x, tensors, dtype, forced), *[None] * len(tensors)]

        found = through_vmap(for_input, [grad_output]) if is_watched(grad_output) else for_input(grad_output)
        if found is not None:
            return found
    with torch.enable_grad():
        # Aliases, so that a weight which also made `x`, or is passed twice, is counted once for each use.
        inputs = [t.view_as(t) if need else t for t, need in zip((x, *tensors), needed, strict=True)]
        with use_backend(forced) if forced else nullcontext():
            y = walk(plan, inputs[0], inputs[1:], dtype, OPERATORS)
    chosen = [tensor for tensor, need in zip(inputs, needed, strict=True) if need]
    grads = iter(torch.autograd.grad(y, chosen, grad_output, create_graph=again) if chosen else ())
    return [next(grads) if need else None for need in needed]


class FusedPlan(torch.autograd.Function):
    """A plan on some backend's `kernels`. It saves its inputs and the values between its layers."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[Plan, Any, torch.dtype, str | None], x: Tensor, *tensors: Tensor
    ) -> Tensor:
        ctx.call = call
        y, saved = call[1].forward(call[0], x, tensors, call[2], True)
        ctx.save_for_backward(x, saved, *tensors)
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:  # type: ignore[override]
        plan, kernels, _, forced = ctx.call
        if is_dynamo_compiling():  # compiled autograd
            kernels = _Registered(plan.token, forced)
        elif torch.is_grad_enabled() or (
            needs_operators(grad_output) and not (type(kernels) is _Registered and dispatch_modes())
        ):
            return None, *_differentiable_gradients(ctx, grad_output)
        x, saved, *tensors = ctx.saved_tensors
        return None, *kernels.backward(plan, grad_output, x, saved, tensors, ctx.needs_input_grad[1:])


def _apply(
    plan: Plan, kernels: Any, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, forced: str | None
) -> Tensor:
    if torch.is_grad_enabled():
        for tensor in (*tensors, x):
            if tensor.requires_grad:
                return FusedPlan.apply((plan, kernels, dtype, forced), x, *tensors)
    return kernels.forward(plan, x, tensors, dtype, False)[0]


def plan_kernels(plan: Plan, x: Tensor, dtype: torch.dtype) -> Any:
    """The backend's `plan` module, or `None` if the caller has to take the steps one by one."""
    if needs_operators(x):
        return None
    kernels, limit = _kernels(plan, dtype, choice.forced, "cpu" if x.is_cpu else x.device.type)
    return kernels if limit == _ANY_ROWS or x.shape[0] <= limit else None


def run_plan(plan: Plan, kernels: Any, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`, on what `plan_kernels` gave. `tensors` must be plain."""
    if profiling():
        kernels = _Registered(plan.token, choice.forced)
    return _apply(plan, kernels, x, tensors, dtype, choice.forced)


def takes_transforms(plan: Plan, x: Tensor, tensors: Sequence[Any], dtype: torch.dtype) -> bool:
    """Whether a call that `plan_kernels` refused is one for `transformed_plan`.

    A weight with an axis too many would pass for a group's, so it is left to its module to refuse.
    """
    return transformed() and _differentiates(plan, dtype, choice.forced, x) and plan.groups(tensors) is None


def repeatable(plan: Plan, kernels: Any, x: Tensor, dtype: torch.dtype) -> Any:
    """The first argument of `FusedPlan`, if any later CPU input of this dtype would take the same route."""
    usual = x.is_cpu and x.dtype is dtype and dtype.itemsize >= 4
    any_rows = usual and _kernels(plan, dtype, choice.forced, "cpu")[1] == _ANY_ROWS
    return (plan, kernels, dtype, choice.forced) if any_rows else None


@constant_when_compiled
def _row_limit(token: str, dtype: torch.dtype, forced: str | None, device_type: str) -> int:
    return _kernels(decode(token), dtype, forced, device_type)[1]


def traces_plans() -> bool:
    """Under `torch.compile`, whether `trace_plan` may serve. An export holds the three operators."""
    return not (is_exporting() or in_func_transform())


def trace_plan(token: str, x: Tensor, tensors: list[Tensor], dtype: torch.dtype) -> Tensor | None:
    """`run_plan` under `torch.compile`."""
    limit = _row_limit(token, dtype, choice.forced, x.device.type)
    if limit < 0 or (limit != _ANY_ROWS and x.shape[0] > limit):
        return None
    return torch.ops.fckan.plan(x, tensors, token, dtype, choice.forced)


class _Registered:
    """A backend's `plan` module, reached through the dispatcher."""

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
        found = torch.ops.fckan.plan_backward(
            grad_output, x, saved, list(tensors), self.token, needs, self.forced
        )
        return [found.pop(0) if need else None for need in needed]


def _plan(x: Tensor, tensors: list[Tensor], token: str, dtype: torch.dtype, forced: str | None) -> Tensor:
    return _apply(decode(token), _Registered(token, forced), x, tensors, dtype, forced)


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

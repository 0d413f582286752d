"""The one choice of what runs a plan, for eager calls, `torch.compile`, convolutions and the `Trainer`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._torch import (
    PLAIN,
    constant_when_compiled,
    in_func_transform,
    is_exporting,
    needs_operators,
    profiling,
)
from ..backends.reference.plan import assemble, walk, walk_in
from ..backends.steps import LAYERS, Step, decode
from ..ops import transformed
from ..ops.backend import choice
from ..ops.plan import ANY_ROWS, Call, differentiates, plan_kernels, run_fused
from ..ops.plan_derivative import OPERATORS, transformed_plan
from .lowering import Lowering, token_of

KERNELS = "the backend's kernels for whole plans"
REGISTERED = "those kernels through PyTorch's dispatcher, which the compiler and the profiler can see"
DERIVATIVE = "the kernels for a whole plan's derivatives, which take part in torch.func and forward-mode AD"
STEPS = "one operator for each step"

_PLAIN = frozenset(PLAIN)


@constant_when_compiled
def _row_limit(token: str, dtype: torch.dtype, forced: str | None, device_type: str) -> int | None:
    """The most rows that the kernels for whole plans take, or `None` if the backend has no such kernels."""
    kernels, limit = plan_kernels(decode(token), dtype, forced, device_type)
    return None if kernels is None else limit


def _device_type(x: Tensor) -> str:
    return "cpu" if x.is_cpu else x.device.type


def _within(x: Tensor, limit: int | None) -> bool:
    """Whether `x` has at most `limit` rows. With no real limit, the compiler needs no guard on the rows."""
    if limit is None or limit < 0:
        return False
    return limit == ANY_ROWS or (not is_exporting() and x.shape[0] <= limit)


def route(steps: Lowering, x: Tensor, pieces: Sequence[Tensor], dtype: torch.dtype) -> str:
    """Which of `KERNELS`, `REGISTERED`, `DERIVATIVE` and `STEPS` runs `steps` on these tensors."""
    if steps.token is None or any([pieces[k].requires_grad for k in steps.constants]):  # noqa: C419
        return STEPS
    if is_dynamo_compiling():
        # An exported program holds the separate operators, which ONNX and older releases know.
        found = STEPS if is_exporting() or in_func_transform() else REGISTERED
    elif not _PLAIN.issuperset(map(type, pieces)):
        return STEPS
    elif needs_operators(x):
        return DERIVATIVE if transformed() and differentiates(steps.plan, dtype, choice.forced, x) else STEPS
    else:
        found = REGISTERED if profiling() else KERNELS
    # The registered operator may not write to its inputs, as a BatchNorm in training mode does.
    if found == STEPS or (found == REGISTERED and steps.statistics):
        return STEPS
    return found if _within(x, _row_limit(steps.token, dtype, choice.forced, _device_type(x))) else STEPS


def direct_call(steps: Lowering, x: Tensor, dtype: torch.dtype) -> tuple[Call, int]:
    """For the route `KERNELS`: the first argument of `run_fused`, and the most rows that it serves."""
    kernels, limit = plan_kernels(steps.plan, dtype, choice.forced, _device_type(x))
    plan = steps.plan if kernels.ASSEMBLES else steps.plan.assembled
    return (plan, kernels, dtype, choice.forced), limit


def _multiplies_in_half(step: Step, inputs: int, x: Tensor, dtype: torch.dtype) -> bool:
    """Whether `step` is a layer so large that the kernels for whole plans would leave it to its operator."""
    if step.kind not in LAYERS:
        return False
    numbers: list[int | None] = []
    for k in step.tensors:
        numbers.append(None if k is None else len([each for each in numbers if each is not None]))
    token = token_of(inputs, [Step(step.kind, (0,), tuple(numbers), step.width, step.setting)])
    limit = None if token is None else _row_limit(token, dtype, choice.forced, _device_type(x))
    return limit is not None and not _within(x, limit)


def step_dtypes(steps: Lowering, x: Tensor, dtype: torch.dtype) -> list[torch.dtype]:
    """The dtype of each step of a half-precision network: float32, unless half precision is faster.

    It depends on the step alone, so it stays the same when a hook cuts the plan in two. A module that is
    called gets `dtype`, and decides for its own steps.
    """
    # A combiner that multiplies its branches magnifies their rounding errors, so the steps that feed it stay
    # in float32. A GPU gains so much from half precision that it also takes it before a quadratic combiner.
    highest_degree = 1 if x.is_cpu else 2
    return [
        dtype
        if degree <= highest_degree
        and (step.kind == "module" or _multiplies_in_half(step, steps.widths[step.inputs[0]], x, dtype))
        else torch.float32
        for step, degree in zip(steps.steps, steps.degrees, strict=True)
    ]


def count_batches(steps: Lowering, batches: int = 1) -> None:
    for module in steps.counters:
        module._buffers["num_batches_tracked"].add_(batches)  # type: ignore[union-attr]


def run(
    steps: Lowering, x: Tensor, pieces: Sequence[Tensor], dtype: torch.dtype, inner: bool = False
) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`. The result of an `inner` module is not rounded to it."""
    count_batches(steps)
    way, plan, half = route(steps, x, pieces, dtype), steps.plan, dtype.itemsize < 4
    result = torch.float32 if half and inner else dtype
    if way == STEPS:
        dtypes = step_dtypes(steps, x, dtype) if half else []
        if not any([each is dtype for each in dtypes]):  # noqa: C419
            return walk(plan, x, pieces, result, OPERATORS)
        y = walk_in(plan, x, pieces, dtypes, OPERATORS)
        return y if inner else y.to(dtype)
    if way == KERNELS:
        call = direct_call(steps, x, result)[0]
        return run_fused(call, x, pieces if call[0] is plan else assemble(plan, pieces))
    token: Any = steps.token
    tensors = assemble(plan, pieces)
    if way == REGISTERED:
        return torch.ops.fckan.plan(x, list(tensors), token, result, choice.forced)
    if plan.groups(tensors) is not None:  # a weight with an axis too many would pass for a group's
        raise ValueError("expected the model's tensors to keep their shapes, but one has an axis too many")
    return transformed_plan(plan.assembled, x, tensors, result, choice.forced)

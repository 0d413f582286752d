"""A whole plan in a few launches, for small work whose time goes on launches; `reference.plan` defines it."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..steps import LAYERS, Plan
from . import plan_tiles
from .contraction import allows_tf32
from .hardware import all_have_tensor_cores
from .launch import compute_dtype
from .plan_jobs import Backward, Forward, describe
from .plan_schedule import Launches

ASSEMBLES = False
# These kinds of step run on PyTorch's own kernels, or on the activation operator.
_LEFT_OUT = ("batch_norm", "fixed", "activation")
MAX_STEPS = 20  # the longest plan that is fused; each step adds about a second to the first compilation


def row_limit(plan: Plan, dtype: torch.dtype) -> int:
    """The most rows for which `plan` runs on these kernels.

    Larger work stays on the operators' own kernels, whose tiles were tuned on a GPU.
    """
    if any(step.kind in _LEFT_OUT for step in plan.steps):
        return 0
    read = {k for step in plan.steps for k in step.inputs}
    if len(plan.steps) > MAX_STEPS or len(read) < len(plan.steps) or not all_have_tensor_cores():
        return 0
    layers = [(describe(plan, step, dtype, False), step.kind) for step in plan.steps if step.kind in LAYERS]
    limits = [plan_tiles.row_limit(layer, kind == "edge_sum") for layer, kind in layers]
    return min(limits, default=0)


@functools.lru_cache(maxsize=1024)
def _launches(direction: type[Forward | Backward], plan: Plan, *settings: object) -> Launches:
    built = direction(plan, *settings)  # type: ignore[arg-type]
    return Launches(built.schedule, built.count)


def _checked(plan: Plan, x: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`x` and the `tensors`, contiguous. The kernels see only addresses, and trust the plan's sizes."""
    device, found = x.get_device(), []
    for tensor, shape in zip((x, *tensors), ((x.shape[0], plan.in_features), *plan.shapes), strict=True):
        if tensor.shape != shape:
            raise ValueError(
                f"expected a tensor of shape {list(shape)} in the model, got {list(tensor.shape)}"
            )
        if tensor.get_device() != device:
            raise RuntimeError(f"expected all of the model on {x.device}, got a tensor on {tensor.device}")
        found.append(tensor.contiguous())
    return found


def _run(launches: Launches, dtype: torch.dtype, x: Tensor, *others: Tensor | None) -> None:
    size = launches.scratch_size
    launches((x, *others, x.new_empty(size, dtype=compute_dtype(dtype)) if size else None))


def forward(
    plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, save: bool
) -> tuple[Tensor, Tensor | None]:
    (x, *tensors), rows, saved = _checked(plan, x, tensors), x.shape[0], None
    y = x.new_empty((rows, plan.out_features), dtype=dtype)
    if save and plan.saved_width:
        saved = x.new_empty(rows * plan.saved_width, dtype=compute_dtype(dtype))
    if rows:
        launches = _launches(Forward, plan, rows, dtype, allows_tf32(), saved is not None)
        _run(launches, dtype, x, saved, *tensors, y)
    return y, saved


def backward(
    plan: Plan,
    grad_output: Tensor,
    x: Tensor,
    saved: Tensor | None,
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    rows, dtype = x.shape[0], grad_output.dtype
    x, *tensors = sources = _checked(plan, x, tensors)
    grads = [torch.empty_like(source) if need else None for source, need in zip(sources, needed, strict=True)]
    if not rows:
        return [None if grad is None else grad.zero_() for grad in grads]
    uniform = not grad_output.is_contiguous() and _is_uniform(grad_output)
    launches = _launches(Backward, plan, rows, dtype, allows_tf32(), tuple(needed), uniform)
    saved = None if saved is None else saved.contiguous()  # a saved-tensor hook may hand back any layout
    _run(launches, dtype, x, saved, *tensors, grad_output if uniform else grad_output.contiguous(), *grads)
    return grads


def _is_uniform(grad: Tensor) -> bool:
    return all(size == 1 or not stride for size, stride in zip(grad.shape, grad.stride(), strict=True))

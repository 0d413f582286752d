"""A whole plan in one call; `reference.plan` defines it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, get_num_threads

from ...functions import LocalBasis
from ...functions.base import MIN_SCALE
from ..steps import Plan, Step
from . import _kernels, expanded
from .launch import basis_settings, narrowed, select

# A larger plain matrix product is left to PyTorch's libraries.
MAX_LINEAR_WEIGHTS = 2**14
# On thousands of rows the three operators catch up with `derivative` between hidden layers of 48 and 64, and
# at grids of 50 to 100 for `KAN([2, 5, 1])` or about 20 for `KAN([2, 16, 16, 1])`.
MAX_DUAL_WEIGHTS = 2**15
IDLE_WEIGHTS = 140  # for each input


def _allocator(dtype: torch.dtype) -> Any:
    return functools.partial(torch.empty, dtype=dtype, device=torch.device("cpu"))


_kernels.allocate_with(_allocator(torch.float32), _allocator(torch.float64))


def row_limit(plan: Plan, dtype: torch.dtype) -> int | None:
    if any(
        step.kind == "linear" and step.width * plan.widths[step.inputs[0]] > MAX_LINEAR_WEIGHTS
        for step in plan.steps
    ):
        return 0
    if any(
        step.kind == "contraction" and expanded.suits(step.setting, step.width, dtype) for step in plan.steps
    ):
        return expanded.MIN_ROWS - 1
    return None


def differentiates(plan: Plan) -> bool:
    """`derivative` spares the operators' overhead and evaluates each basis once, but its products are short
    and take a spline's idle curves too. So it wins on narrow networks, unless their grids are fine."""
    if "differentiates" not in plan.prepared:
        steps = [(step, plan.widths[step.inputs[0]]) for step in plan.steps]
        splines = [(step, inputs) for step, inputs in steps if isinstance(step.setting, LocalBasis)]
        excess = sum(
            inputs
            * (step.width * (step.setting.coefficients - 2 * (step.setting.spline_order + 1)) - IDLE_WEIGHTS)
            for step, inputs in splines
        )
        weights = sum(map(math.prod, plan.shapes))
        plan.prepared["differentiates"] = weights <= MAX_DUAL_WEIGHTS and excess <= 0
    return plan.prepared["differentiates"]


def _settings(step: Step) -> tuple[int, int, int, bool, float]:
    """The function, its coefficients, order and unevenness, and a constant."""
    setting = step.setting
    match step.kind:
        case "contraction":
            return *basis_settings(setting)[:4], 0.0
        case "edge_sum":
            return _kernels.WAVELETS[setting.name], 0, 0, False, MIN_SCALE
        case "combine":
            return _kernels.COMBINERS[setting], 0, 0, False, 0.0
    return 0, 0, 0, False, setting or 0.0


def _prepare(plan: Plan) -> Any:
    native = _kernels.Plan(plan.in_features, plan.saved_width, plan.shapes)
    for value, step in enumerate(plan.steps, 1):
        kind, saved = _kernels.STEP_KINDS[step.kind], plan.saved.get(value, -1)
        native.add_step(kind, step.inputs, step.tensors, step.width, saved, *_settings(step))
    plan.prepared["native"] = native
    return native


def forward(
    plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, save: bool
) -> tuple[Tensor, Tensor | None]:
    kernels, precision = select(dtype)
    native = plan.prepared.get("native") or _prepare(plan)
    found = kernels.plan_forward(native, get_num_threads(), x, tensors, save)
    return found if dtype is precision else (found[0].to(dtype), found[1])


def backward(
    plan: Plan,
    grad_output: Tensor,
    x: Tensor,
    saved: Tensor | None,
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    native, kernels = plan.prepared.get("native") or _prepare(plan), select(grad_output.dtype)[0]
    found, cast = kernels.plan_backward(native, get_num_threads(), grad_output, x, saved, tensors, needed)
    return narrowed(found, (x, *tensors)) if cast else found


def derivative(
    plan: Plan, operands: Sequence[Any], order: int, dtype: torch.dtype, needed: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    x, groups = operands[0], plan.groups(operands)
    native, (kernels, precision) = plan.prepared.get("native") or _prepare(plan), select(dtype)
    sizes = -1 if groups is None else groups, x.shape[-2], order
    found, cast = kernels.plan_derivative(native, get_num_threads(), *sizes, operands, needed)
    if cast or dtype is not precision:
        found = narrowed(found, (x, x.new_empty(0, dtype=dtype), *operands[2:]))
    return tuple(found)

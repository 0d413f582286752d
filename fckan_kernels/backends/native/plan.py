"""A whole plan in one call; `reference.plan` defines it."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, get_num_threads

from ...functions import LocalBasis
from ...functions.base import MIN_SCALE
from ...functions.elementary import Elementary
from ..steps import Plan, Step
from . import _kernels, expanded
from .launch import basis_settings, narrowed, select

# A larger plain matrix product is left to PyTorch's libraries.
MAX_LINEAR_WEIGHTS = 2**14
# The most weights for which `derivative` is used. On thousands of rows, the separate operators were as fast
# once the hidden layers were 48 to 64 wide.
MAX_DUAL_WEIGHTS = 2**15
# The most zero coefficients of one input's splines that `derivative` may multiply. The separate operators
# were as fast at grids of 50 to 100 for `KAN([2, 5, 1])`, and of about 20 for `KAN([2, 16, 16, 1])`.
IDLE_WEIGHTS = 140
_WITHOUT_DERIVATIVES = ("batch_norm", "fixed", "activation")
ASSEMBLES = True
copy_of = _kernels.copy_of


def _allocator(dtype: torch.dtype) -> Any:
    return functools.partial(torch.empty, dtype=dtype, device=torch.device("cpu"))


_kernels.allocate_with(_allocator(torch.float32), _allocator(torch.float64))


def row_limit(plan: Plan, dtype: torch.dtype) -> int | None:
    if any(
        step.kind == "linear" and step.width * plan.widths[step.inputs[0]] > MAX_LINEAR_WEIGHTS
        for step in plan.steps
    ):
        return 0
    if any(step.kind == "activation" and step.setting.uneven for step in plan.steps):
        return 0
    if any(
        step.kind == "contraction" and expanded.suits(step.setting, step.width, dtype) for step in plan.steps
    ):
        return expanded.MIN_ROWS - 1
    return None


def differentiates(plan: Plan) -> bool:
    """Whether `derivative` beats the separate operators, as it does on narrow networks with coarse grids.

    It spares their overhead and evaluates each basis once. But its matrix products are short, and multiply a
    spline's zero coefficients too.
    """
    if "differentiates" not in plan.prepared:
        steps = [(step, plan.widths[step.inputs[0]]) for step in plan.steps]
        splines = [(step, inputs) for step, inputs in steps if isinstance(step.setting, LocalBasis)]
        excess = sum(
            inputs
            * (step.width * (step.setting.coefficients - 2 * (step.setting.spline_order + 1)) - IDLE_WEIGHTS)
            for step, inputs in splines
        )
        weights = sum(map(math.prod, plan.shapes))
        known = not any(step.kind in _WITHOUT_DERIVATIVES for step in plan.steps)
        plan.prepared["differentiates"] = known and weights <= MAX_DUAL_WEIGHTS and excess <= 0
    return plan.prepared["differentiates"]


def _edge(function: Elementary, source: int, target: int) -> tuple[Any, ...]:
    name = function.name if function.exponent is None else "power"
    ends = (end if math.isfinite(end) else math.nan for end in function.domain)
    return _kernels.ELEMENTARY[name], source, target, function.exponent or 0.0, *ends, *function.outside


class _Settings(NamedTuple):
    """The last arguments of `add_step` in `python/plan.h`."""

    function: int = 0
    coefficients: int = 0
    order: int = 0
    uneven: bool = False
    base: int = 0
    constant: float = 0.0
    momentum: float = -1.0
    edges: Sequence[Any] = ()


def _settings(step: Step) -> _Settings:
    setting = step.setting
    match step.kind:
        case "contraction" | "activation":
            return _Settings(*basis_settings(setting)[:5])
        case "edge_sum":
            return _Settings(_kernels.WAVELETS[setting.name], constant=MIN_SCALE)
        case "combine":
            return _Settings(_kernels.COMBINERS[setting])
        case "batch_norm":
            return _Settings(constant=setting[0], momentum=-1.0 if setting[1] is None else setting[1])
        case "fixed":
            return _Settings(edges=[_edge(*edge) for edge in setting.edges])
    return _Settings(constant=setting or 0.0)


def prepare(plan: Plan) -> Any:
    """The binding's form of `plan`."""
    if "native" not in plan.prepared:
        native = _kernels.Plan(plan.in_features, plan.saved_width, plan.shapes)
        if plan.assembly:
            native.set_assembly([(how == "stack", pieces) for how, pieces in plan.assembly])
        for value, step in enumerate(plan.steps, 1):
            kind, saved = _kernels.STEP_KINDS[step.kind], plan.saved.get(value, -1)
            native.add_step(kind, step.inputs, step.tensors, step.width, saved, *_settings(step))
        plan.prepared["native"] = native
    return plan.prepared["native"]


def forward(
    plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, save: bool
) -> tuple[Tensor, Tensor | None]:
    kernels, precision = select(dtype)
    native = plan.prepared.get("native") or prepare(plan)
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
    native, kernels = plan.prepared.get("native") or prepare(plan), select(grad_output.dtype)[0]
    found, cast = kernels.plan_backward(native, get_num_threads(), grad_output, x, saved, tensors, needed)
    return narrowed(found, (x, *tensors)) if cast else found


def derivative(
    plan: Plan, operands: Sequence[Any], order: int, dtype: torch.dtype, needed: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    x, groups = operands[0], plan.groups(operands)
    native, (kernels, precision) = plan.prepared.get("native") or prepare(plan), select(dtype)
    sizes = -1 if groups is None else groups, x.shape[-2], order
    found, cast = kernels.plan_derivative(native, get_num_threads(), *sizes, operands, needed)
    if cast or dtype is not precision:
        found = narrowed(found, (x, x.new_empty(0, dtype=dtype), *operands[2:]))
    return tuple(found)

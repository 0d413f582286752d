"""A convolution's layers run as one, on the operators' group axis. Each keeps its own parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._torch import has_hooks, is_called_plainly
from ...backends.reference.plan import walk
from ...backends.steps import Plan, Step
from ...functions import Function, GridBasis
from ...ops.plan_derivative import OPERATORS
from ...plan.cache import planned
from ...plan.lowering import Lowering, Unplanned
from ..inputs import result_dtype
from ..network import Network

# A wider group fills a call on its own, and its own plan is then the faster way to run it.
MAX_EDGES = 2**12

_TAKE_GROUPS = ("contraction", "edge_sum", "combine")


class Stacked:
    """Layers of one plan. `tensors` are those of the plan, each with the groups first."""

    def __init__(self, plan: Plan, tensors: list[Tensor], dtype: torch.dtype) -> None:
        self.plan, self.tensors, self.dtype = plan, tensors, dtype
        self.groups = tensors[0].shape[0]

    def __call__(self, patches: Tensor, *tensors: Tensor) -> Tensor:
        """`[groups, rows, in]` to `[groups, rows, out]`, with `tensors` in place of its own."""

        def steps(x: Tensor, *tensors: Tensor) -> Tensor:
            return walk(self.plan, x, tensors, self.dtype, OPERATORS)

        direct = all([step.kind in _TAKE_GROUPS for step in self.plan.steps])  # noqa: C419
        with torch.autocast(patches.device.type, enabled=False):
            return (steps if direct else torch.vmap(steps))(patches, *tensors)


def _as_kernels_see(setting: Any) -> Any:
    """Where a grid lies, and which of its coefficients are padding, is in the tensors."""
    if isinstance(setting, GridBasis):
        return setting.name, setting.coefficients, setting.spline_order, setting.grid_columns
    if isinstance(setting, Function):
        return getattr(setting, "_token", None) or setting.token()
    return setting


def _structure(steps: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [(*step[:4], _as_kernels_see(step[4])) for step in steps]


def _alike(first: Sequence[Sequence[Any]], second: Sequence[Sequence[Any]]) -> bool:
    # Networks of one structure share their plan. torch 2.11 cannot trace `is` on lists.
    return (not is_dynamo_compiling() and first is second) or _structure(first) == _structure(second)


def _lowered(layer: Network) -> tuple[Any, list[Tensor]]:
    """Its steps and their tensors, of which there are none if its modules have to be called."""
    if type(layer).forward is not Network.forward or has_hooks(layer) or not is_called_plainly(layer):
        return (), []
    if not is_dynamo_compiling():
        found, tensors = planned(layer)
        if not tensors:
            return (), []
        return found.plan.steps, found.lowering.fill(tensors[: len(found.plan.shapes)])
    try:
        lowering = Lowering(layer.stages, layer.in_features)
    except Unplanned:
        return (), []
    plain = lowering.fused and not any([has_hooks(module) for module in lowering.called])  # noqa: C419
    return lowering.steps, lowering.tensors() if plain else []


def stack(layers: Sequence[Network], x: Tensor) -> Stacked | None:
    """`layers` as one, for an input like `x`, or `None` if they have to run one by one."""
    first = layers[0]
    if len(layers) == 1 or first.in_features * first.out_features > MAX_EDGES:
        return None
    steps, rows = None, []
    for layer in layers:
        own_steps, tensors = _lowered(layer)
        steps = own_steps if steps is None else steps
        if not (tensors and _alike(own_steps, steps)):
            return None
        rows.append(tensors)
    assert steps is not None
    plan = Plan(first.in_features, [Step(*step) for step in steps])
    stacked = [torch.stack(column) for column in zip(*rows, strict=True)]
    if any([stacked[k].itemsize < 4 for k in plan.grids]):  # noqa: C419 (the modules restore rounded knots)
        return None
    return Stacked(
        plan, stacked, result_dtype(first, x.new_empty(0, first.in_features), first._first_weight())
    )

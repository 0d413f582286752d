"""A convolution's layers run as one, on the operators' group axis. Each keeps its own parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._torch import runs_only
from ...backends.reference.plan import assemble, walk
from ...backends.steps import Plan, setting_token
from ...functions import GridBasis
from ...ops.plan_derivative import OPERATORS
from ...plan.cache import lowered
from ..inputs import result_dtype
from ..network import Network

# Layers are stacked only if each has at most this many edges. A wider layer has enough work to be faster on
# its own plan.
MAX_EDGES = 2**12

_TAKE_GROUPS = ("contraction", "edge_sum", "combine")


class Stacked:
    """Layers that have the same plan. `tensors` are the plan's, each with a leading axis of groups."""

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
    """The part of a step's setting that the kernels read. A grid's range and padding are in its tensors."""
    if isinstance(setting, GridBasis):
        return setting.name, setting.coefficients, setting.spline_order, setting.grid_columns
    return setting_token(setting)


def _structure(steps: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [(*step[:4], _as_kernels_see(step[4])) for step in steps]


def _alike(first: Plan, second: Plan) -> bool:
    # Networks of one structure share one plan object, but torch 2.11 cannot trace the `is` that tests for it.
    return (not is_dynamo_compiling() and first is second) or _structure(first.steps) == _structure(
        second.steps
    )


def stack(layers: Sequence[Network], x: Tensor) -> Stacked | None:
    """`layers` as one, for an input like `x`, or `None` if they have to run one by one."""
    first = layers[0]
    if len(layers) == 1 or first.in_features * first.out_features > MAX_EDGES:
        return None
    plans, rows = [], []
    for layer in layers:
        if not runs_only(layer, Network.forward):
            return None
        steps, pieces = lowered(layer)
        plans.append(steps.plan)
        if steps.token is None or steps.statistics or not _alike(steps.plan, plans[0]):
            return None
        # Under `vmap`, picking the fixed edges' inputs would have each batch size compile again.
        if is_dynamo_compiling() and any([step.kind == "fixed" for step in steps.steps]):  # noqa: C419
            return None
        rows.append(assemble(steps.plan, pieces))
    stacked = [torch.stack(column) for column in zip(*rows, strict=True)]
    dtype = result_dtype(first, x.new_empty(0, first.in_features), first._first_weight())
    return Stacked(Plan(first.in_features, plans[0].steps), stacked, dtype)

"""A network's plan: made at its first call and whenever its structure changes, and run as one operator."""

from typing import Any

import torch
from torch import Tensor

from .._torch import constant_when_compiled, has_hooks, is_replica
from ..backends.steps import Plan, Step, decode, encode
from ..functions import Function
from ..ops.plan import trace_plan, traces_plans
from .lowering import Lowering, Unplanned
from .watch import quickest_current_tensors, watch

CACHE = "_planned"
_NOWHERE = ({"": None}, "")


def lower(network: Any) -> tuple[Plan, list[Tensor]]:
    """The plan of `network`, and its tensors as they now are. Hooks on its modules are not part of it.

    `backends.reference.plan.walk(plan, x, tensors, x.dtype)` is then `network(x)`.
    """
    try:
        lowering = Lowering(network.stages, network.in_features)
    except Unplanned:
        raise ValueError("expected the network's own stages, blocks and terms, but one is wrapped") from None
    return Plan(network.in_features, [Step(*step) for step in lowering.steps]), lowering.tensors()


class Planned:
    """What a network keeps between calls: its plan, and where to fetch the tensors. It holds none of them."""

    def __init__(self, network: Any) -> None:
        self.modules, self.fetch = network._modules, quickest_current_tensors()
        try:
            self.lowering = lowering = Lowering(network._modules["stages"], network.in_features)
        except Unplanned:
            lowering = None  # type: ignore[assignment]
        if lowering is None or not lowering.fused:
            self.watch = watch(network, (), ())
            return
        self.plan = decode(encode(network.in_features, lowering.steps))
        sources = [source or _NOWHERE for source in lowering.sources]
        # The recipes' own tensors are fetched last, only to see that they are plain too.
        inputs = [
            (owner, name)
            for _, root, _ in lowering.recipes
            for module in root.modules()
            for owner in (module._parameters, module._buffers)
            for name in owner
        ]
        self.watch = watch(network, lowering.called, sources + inputs)
        buffers = {id(module._buffers) for module in network.modules()}
        self.buffers = [k for k, (owner, _) in enumerate(sources) if id(owner) in buffers]
        self.first_weight = next(
            k
            for step in self.plan.steps
            if step.kind in ("contraction", "edge_sum", "linear")
            for k in step.tensors
            if k is not None
        )

    def complete(self, tensors: list[Any]) -> list[Tensor]:
        """The plan's tensors, from those that were fetched."""
        if self.lowering.recipes:
            tensors = self.lowering.fill(tensors[: len(self.plan.shapes)])
        if torch.is_grad_enabled():
            for k in self.buffers:  # see `parameters.buffer`
                if not tensors[k].requires_grad:
                    tensors[k] = tensors[k].data
        return tensors


def planned(network: Any) -> tuple[Planned, list[Any]]:
    """The network's current plan and the tensors fetched for it, of which there are none if it cannot run."""
    found = network.__dict__.get(CACHE)
    tensors = None if found is None or found.modules is not network._modules else found.fetch(found.watch)
    if tensors is None:
        if is_replica(network):  # it lasts for one call
            return found, []
        found = network.__dict__[CACHE] = Planned(network)
        tensors = found.fetch(found.watch) or []
    return found, tensors


@constant_when_compiled
def _token(in_features: int, steps: tuple[Any, ...]) -> str:
    return encode(in_features, steps)


def run_compiled(network: Any, x: Tensor, dtype: torch.dtype) -> Tensor | None:
    """Under `torch.compile`, whose own guards watch what the lowering reads: the plan's output, or `None`."""
    if not traces_plans():
        return None
    try:
        lowering = Lowering(network._modules["stages"], network.in_features)
    except Unplanned:
        return None
    if not lowering.fused or any([has_hooks(module) for module in lowering.called]):  # noqa: C419
        return None
    tensors = lowering.tensors()
    steps = [
        (*step[:4], step[4]._token if isinstance(step[4], Function) else step[4]) for step in lowering.steps
    ]  # type: ignore[attr-defined]
    return trace_plan(_token(network.in_features, tuple(steps)), x, tensors, dtype)

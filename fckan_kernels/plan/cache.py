"""A network's plan: made at its first call and whenever its structure changes, and run as one operator."""

import operator
from typing import Any

import torch
from torch import Tensor

from .._torch import constant_when_compiled, has_hooks, is_replica, needs_operators, profiling
from ..backends.steps import Plan, Step, decode, encode
from ..nn.state.precision import FullPrecision
from ..nn.term import Term
from ..ops.backend import choice
from ..ops.plan import (
    FusedPlan,
    plan_kernels,
    repeatable,
    run_plan,
    takes_transforms,
    trace_plan,
    traces_plans,
)
from ..ops.plan_derivative import transformed_plan
from .lowering import Lowering, Unplanned
from .watch import quickest_current_tensors, watch

CACHE = "_planned"
_REQUIRES_GRAD = operator.attrgetter("requires_grad")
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
        self.last_call: Any = None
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
        owners = {id(module._buffers): module for module in network.modules()}
        buffers = {k: owners[id(owner)] for k, (owner, _) in enumerate(sources) if id(owner) in owners}
        self.buffers = list(buffers)
        self.exact = [k for k, module in buffers.items() if isinstance(module, FullPrecision)]
        term = next(module for module in lowering.called if isinstance(module, Term))
        self.first_weight = next(
            k
            for k, (owner, name) in enumerate(sources + inputs)
            if owner is term._parameters and name == "weight"
        )

    def kernels(self, x: Tensor, tensors: list[Any], dtype: torch.dtype) -> Any:
        """The backend's `plan` module, or `None` if this call has to go module by module."""
        return plan_kernels(self.plan, x, dtype) if self._has_plain_grids(tensors) else None

    def _has_plain_grids(self, tensors: list[Any]) -> bool:
        """No kernel differentiates a knot, and only its module restores one that FSDP rounded."""
        return not any([tensors[k].requires_grad or tensors[k].itemsize < 4 for k in self.exact])  # noqa: C419

    def run(self, x: Tensor, tensors: list[Any], dtype: torch.dtype) -> Tensor | None:
        """The output, from the `tensors` that were fetched, or `None` as for `kernels`."""
        if not self._has_plain_grids(tensors):
            return None
        kernels = plan_kernels(self.plan, x, dtype)
        if kernels is None:
            own = tensors[: len(self.plan.shapes)]
            if not takes_transforms(self.plan, x, own, dtype):
                return None
            return transformed_plan(self.plan, x, self.lowering.fill(own), dtype, choice.forced)
        if self.lowering.recipes:
            tensors = self.lowering.fill(tensors[: len(self.plan.shapes)])
        else:
            self.last_call = repeatable(self.plan, kernels, x, dtype)
        if torch.is_grad_enabled():
            for k in self.buffers:  # as `parameters.buffer` does
                if not tensors[k].requires_grad:
                    tensors[k] = tensors[k].data
        return run_plan(self.plan, kernels, x, tensors, dtype)

    def repeat(self, modules: dict[str, Any], x: Tensor) -> Tensor | None:
        """`run` for a call like the last, without the layers of Python that cost more than a small network.

        It gives `None` for anything else, bad input included, and the usual route then finds the cause.
        """
        call = self.last_call
        if call is None or modules is not self.modules or call[3] is not choice.forced or needs_operators(x):
            return None
        tensors, dtype = self.fetch(self.watch), call[2]
        if not (tensors and x.dim() == 2 and x.dtype is dtype is tensors[self.first_weight].dtype):
            return None
        if profiling() or torch.is_autocast_enabled("cpu"):
            return None
        with_grad = torch.is_grad_enabled()
        for k in self.buffers:
            buffer = tensors[k]
            if buffer.requires_grad or buffer.dtype is not dtype:
                return None
            if with_grad:
                tensors[k] = buffer.data
        try:
            if with_grad and (x.requires_grad or any(map(_REQUIRES_GRAD, tensors))):
                return FusedPlan.apply(call, x, *tensors)
            return call[1].forward(call[0], x, tensors, dtype, False)[0]
        except (ValueError, RuntimeError, BufferError):
            return None


def planned(network: Any) -> tuple[Any, list[Any]]:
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


def _constant(kind: str, setting: Any) -> Any:
    """With `dynamic=True` a norm's epsilon is a symbol, so only the usual one is planned."""
    return 1e-5 if kind == "norm" else getattr(setting, "_token", setting)


def traced_steps(network: Any) -> tuple[list[tuple[Any, ...]], list[Tensor]]:
    """Under `torch.compile`, whose own guards watch what the lowering reads: the steps and their tensors, of
    which there are none if the modules have to be called."""
    try:
        lowering = Lowering(network._modules["stages"], network.in_features)
    except Unplanned:
        return [], []
    if not lowering.fused or any([has_hooks(module) for module in lowering.called]):  # noqa: C419
        return [], []
    return lowering.steps, lowering.tensors()


def run_compiled(network: Any, x: Tensor, dtype: torch.dtype) -> Tensor | None:
    """`Planned.run` under `torch.compile`."""
    steps, tensors = traced_steps(network) if traces_plans() else ([], [])
    grids = [tensors[step[2][3]] for step in steps if step[0] == "contraction" and step[2][3] is not None]
    if not tensors or any([grid.requires_grad or grid.dtype.itemsize < 4 for grid in grids]):  # noqa: C419
        return None
    if any([step[0] == "norm" and step[4] != 1e-5 for step in steps]):  # noqa: C419
        return None
    steps = [(*step[:4], _constant(step[0], step[4])) for step in steps]
    return trace_plan(_token(network.in_features, tuple(steps)), x, tensors, dtype)

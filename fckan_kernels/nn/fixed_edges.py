"""Edges that are an elementary function instead of a free curve."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..backends.reference.fixed import edge_values
from ..backends.steps import FixedWiring
from ..plan import Lowerable, Lowering, stacked
from .spec import FixedSpec
from .state.precision import FullPrecision, at_least_float32

# An input is centred if its middle is more than this many half-ranges from 0. One that is nearer is not,
# since subtracting a centre would lose the digits of its small values, which a logarithm needs.
OFF_CENTRE = 3.0


def frame_of(t: Tensor) -> tuple[float, float]:
    """The `centre` and `rate` that bring the values `t` to order 1."""
    low, high = map(float, t.detach().aminmax())
    centre, half_range = (low + high) / 2, (high - low) / 2
    if 0 < OFF_CENTRE * half_range < abs(centre):
        return centre, 1 / half_range
    return 0.0, 1 / (max(-low, high) or 1)


class FixedEdges(Lowerable, FullPrecision):
    """Edge `e` adds `a · f(b · (t - centre) · rate + c) + d` to its target, where `t` is its source.

    `numbers[e]` is the parameter `(a, b, c, d)`, and `frame[e]` is `(centre, rate)`, which keeps `b` and `c`
    of order 1 in any units. `ends[e]` is `(source, target)`. `coefficients()` has the frame multiplied out.
    """

    EXACT = ("frame",)
    frame: Tensor
    ends: Tensor

    def __init__(self, specs: Sequence[FixedSpec], nodes: int, **factory: Any) -> None:
        super().__init__()
        self.specs, self.nodes = tuple(specs), nodes
        self.numbers = nn.ParameterList(torch.empty(4, **factory) for _ in specs)
        self.register_buffer("frame", torch.empty(len(specs), 2, **at_least_float32(factory)))
        self.register_buffer("ends", torch.empty(len(specs), 2, dtype=torch.long, device=self.frame.device))
        self._wire()
        self.reset_parameters()

    def _wire(self) -> None:
        self._wiring = FixedWiring((spec.function, spec.source, spec.target) for spec in self.specs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_wiring"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._wire()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for numbers in self.numbers:
            numbers[:2], numbers[2:] = 1, 0
        self.frame[:, 0], self.frame[:, 1] = 0, 1
        self.ends.copy_(torch.tensor([(spec.source, spec.target) for spec in self.specs], device="cpu"))
        self.record()

    def index(self, source: int, target: int) -> int | None:
        """Which of these edges runs from `source` to `target`, if one does."""
        found = (e for e, spec in enumerate(self.specs) if (spec.source, spec.target) == (source, target))
        return next(found, None)

    def stacked(self) -> Tensor:
        """`numbers` as `[edges, 4]`."""
        return torch.stack(list(self.numbers))

    def coefficients(self) -> Tensor:
        """`[edges, 4]` in float64 on the CPU: `(a, b, c, d)` of `a · f(b · t + c) + d`."""
        (a, b, c, d), (centre, rate) = (t.detach().cpu().double().T for t in (self.stacked(), self.frame))
        return torch.stack([a, b * rate, c - b * rate * centre, d], dim=1)

    def values(self, t: Tensor) -> Tensor:
        """`[rows, edges]`: each edge at its own column of `t`, in at least float32."""
        return edge_values(t, self.stacked(), self.read("frame"), self._wiring)

    @torch.no_grad()
    def narrow_into(self, new: "FixedEdges", kept: list[int]) -> None:
        """Copy the numbers and frames of the edges with the indices `kept` into `new`."""
        new.frame.copy_(self.frame[kept])
        new.record()
        for numbers, index in zip(new.numbers, kept, strict=True):
            numbers.copy_(self.numbers[index]).requires_grad_(self.numbers[index].requires_grad)

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        numbers = stacked([steps.required(self._modules["numbers"], str(e)) for e in range(len(self.specs))])
        tensors = [numbers, steps.required(self, "frame"), steps.required(self, "ends")]
        return steps.emit("fixed", [x], tensors, self.nodes, self._wiring)

    def __repr__(self) -> str:
        return f"FixedEdges({', '.join(f'{s.function}: {s.source} -> {s.target}' for s in self.specs)})"

"""The element-wise combiners of branch outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...functions.combiners import COMBINERS
from .common import gradients, plus_bias, widened

_SELECTIONS: dict[str | None, Any] = {"min": torch.amin, "max": torch.amax}


@dataclass
class _Dual:
    """`value + ε · tangent`, where ε² is 0. Nested duals carry a derivative of any order."""

    value: Any
    tangent: Any

    def __add__(self, other: "_Dual") -> "_Dual":
        return _Dual(self.value + other.value, self.tangent + other.tangent)

    def __mul__(self, other: Any) -> "_Dual":
        if not isinstance(other, _Dual):
            return _Dual(self.value * other, self.tangent * other)
        return _Dual(self.value * other.value, self.value * other.tangent + self.tangent * other.value)


def _along(value: Tensor, tangents: Sequence[Tensor]) -> Any:
    if not tangents:
        return value
    *inner, last = tangents
    return _Dual(_along(value, inner), _along(last, [torch.zeros_like(last)] * len(inner)))


def forward(
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    bias: Tensor | None,
    name: str,
    directions: Sequence[Sequence[Tensor]] = (),
) -> Tensor:
    """Combine `[rows, out]` branches. Only `learned` has `coefficients`: a, b and c as `[3, out]`.

    With `directions`, the result is the mixed derivative along all of them. A direction has one tensor for
    each branch.
    """
    dtype, combiner = branches[0].dtype, COMBINERS[name]
    outputs, *along = ([widened(each, dtype) for each in tensors] for tensors in (branches, *directions))
    if combiner.polynomial is not None:
        numbers = [_along(value, tangents) for value, *tangents in zip(outputs, *along, strict=True)]
        y = combiner.polynomial(numbers, [] if coefficients is None else coefficients.split(1, -2))
        for _ in along:
            y = y.tangent
    else:  # ties share the gradient equally
        stacked = torch.stack(outputs)
        y = _SELECTIONS[combiner.selects](stacked, 0)
        if along:
            chosen = stacked == y
            y = (chosen * torch.stack(along[0])).sum(0) / chosen.sum(0) * (len(along) == 1)
    return plus_bias(y, bias, dtype)


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
    directions: Sequence[Sequence[Tensor]] = (),
) -> list[Tensor | None]:
    """`[grad_coefficients, *grad_branches]`."""

    def run(coefficients: Tensor | None, *branches: Tensor) -> Tensor:
        return forward(branches, coefficients, None, name, directions)

    return gradients(run, grad_output, (coefficients, *branches), (need_weights, *[True] * len(branches)))

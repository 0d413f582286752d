"""The calculus that the contraction and the edge sum share.

Both are `y[o] = Σ_i factor[i] · curve_io⁽ⁿ⁾(x[i])`. A change in `x`, in `factor` or in a parameter changes
`y` by another such sum, so their two passes give each other's gradients and tangents, to any order.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .arithmetic import added
from .dispatch import BackwardOperator
from .rules import Gradients, Settings, Tensors

Multiplier = Tensor | int
"""A tensor, or the integer 1 or 0, for which no multiplication is needed."""


class Sum(NamedTuple):
    """One call. `order[0]` counts the derivatives by `x`. With none, any `factor` is a constant."""

    x: Tensor
    factor: Tensor | None
    parameters: Tensors
    function: Any
    order: tuple[int, ...]

    def shifted(self, by: int, factor: Tensor | None) -> "Sum":
        """The same sum with `by` more derivatives by `x`, and with a new `factor`."""
        return Sum(self.x, factor, self.parameters, self.function, (self.order[0] + by, *self.order[1:]))


class Change(NamedTuple):
    """One term of a sum's tangent, which is itself a `sum`.

    `by_factor` and `by_parameters` are the derivatives of this term's factor and parameters by the
    original's.
    """

    sum: Sum
    by_factor: Multiplier
    by_parameters: Sequence[Multiplier]


def _times(value: Tensor | None, multiplier: Multiplier) -> Tensor | None:
    if isinstance(multiplier, int):
        return value if multiplier else None
    return None if value is None else value * multiplier


def _depends(multiplier: Multiplier) -> bool:
    return not isinstance(multiplier, int) or multiplier != 0


class SumBackward(BackwardOperator):
    """The backward pass, from which the derivatives of both passes follow.

    Its tensors are `grad, x, factor, *parameters`, and its settings `function, *order, need_input,
    need_weights`. It returns the gradient for `x` as if `factor` were 1, then the `trained` parameters'.
    """

    trained: int

    def evaluate(self, call: Sum, dtype: torch.dtype, forced: str | None) -> Tensor:
        """The forward pass."""
        raise NotImplementedError

    def parameter_changes(self, call: Sum, tangents: Tensors) -> Iterator[Change]:
        """The terms of `call`'s tangent from the `trained` parameters' `tangents`, which may be `None`."""
        raise NotImplementedError

    def _run_backward(
        self, grad: Tensor, call: Sum, need_input: bool, need_weights: bool, forced: str | None
    ) -> Any:
        if not (need_input or need_weights):
            return (None,) * (1 + self.trained)
        settings = (call.function, *call.order, need_input, need_weights)
        return self((grad, call.x, call.factor, *call.parameters), settings, forced)

    def _changes(self, call: Sum, tangents: Tensors) -> Iterator[Change]:
        """The terms of `call`'s tangent, given the tangents of `x, factor, *parameters`."""
        x_tangent, factor_tangent, *parameters = tangents
        unchanged = (1,) * self.trained
        if x_tangent is not None:
            factor = x_tangent if call.factor is None else x_tangent * call.factor
            yield Change(call.shifted(1, factor), x_tangent, unchanged)
        if factor_tangent is not None:
            yield Change(call.shifted(0, factor_tangent), 0, unchanged)
        yield from self.parameter_changes(call, parameters[: self.trained])

    def push_forward(self, call: Sum, tangents: Tensors, dtype: torch.dtype, forced: str | None) -> Any:
        """The forward pass's tangent, or `None`, from those of `x, factor, *parameters`."""
        return added(self.evaluate(change.sum, dtype, forced) for change in self._changes(call, tangents))

    def pull_back(self, grad: Tensor, call: Sum, needed: Sequence[bool], forced: str | None) -> Gradients:
        """The forward pass's gradients for `x`, `factor` and the `trained` parameters."""
        grad_x, *grad_parameters = self._run_backward(grad, call, needed[0], any(needed[2:]), forced)
        if needed[0] and call.factor is not None:
            grad_x = grad_x * call.factor
        grad_factor = (
            self._run_backward(grad, call.shifted(-1, None), True, False, forced)[0] if needed[1] else None
        )
        return grad_x, grad_factor, *grad_parameters

    @staticmethod
    def _call(tensors: Tensors, settings: Settings) -> Sum:
        return Sum(tensors[1], tensors[2], tensors[3:], settings[0], settings[1:-2])

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        parameters = tensors[3 : 3 + self.trained] if settings[-1] else (None,) * self.trained
        return tensors[1] if settings[-2] else None, *parameters

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return 3

    def sums_rows(self, settings: Settings) -> bool:
        return settings[-1]

    def derivative(self, settings: Settings) -> int:
        return sum(settings[1:-2])

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        # The dot product of this pass's results with `grads` equals that of `grad` with a sum of forward
        # passes, which `changes` lists. So those passes are differentiated instead.
        grad, call = tensors[0], self._call(tensors, settings)
        changes = list(self.parameter_changes(call, grads[1:]))
        if grads[0] is not None:
            changes.append(Change(call.shifted(1, grads[0]), 0, (1,) * self.trained))
        parts = []
        for change in changes:
            multipliers = (1, change.by_factor, *change.by_parameters)
            wanted = [need and _depends(each) for need, each in zip(needed[1:], multipliers, strict=False)]
            found = map(_times, self.pull_back(grad, change.sum, wanted, forced), multipliers)
            parts.append((self.evaluate(change.sum, grad.dtype, forced) if needed[0] else None, *found))
        return *map(added, zip(*parts, strict=True)), *[None] * (len(call.parameters) - self.trained)

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        call, (need_input, need_weights) = self._call(tensors, settings), settings[-2:]
        parts = (
            []
            if tangents[0] is None
            else [self._run_backward(tangents[0], call, need_input, need_weights, forced)]
        )
        for each, by_factor, by_parameters in self._changes(call, tangents[1:]):
            needs = need_input and _depends(by_factor), need_weights and any(map(_depends, by_parameters))
            parts.append(
                map(_times, self._run_backward(tensors[0], each, *needs, forced), (by_factor, *by_parameters))
            )
        return tuple(map(added, zip(*parts, strict=True)))

"""The combiner's front end."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .backend import choice
from .dispatch import BackwardOperator, Gradients, Operator, Settings, Tensors, bias_gradient


class _Forward(Operator):
    """Its tensors are `*branches, coefficients, bias`."""

    name = "combine"
    settings_schema = "str combiner"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.combine.forward(tensors[:-2], tensors[-2], tensors[-1], *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[0].new_empty(tensors[0].shape)

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        found: Gradients = (None,) * (len(tensors) - 1)
        if any(needed[:-1]):
            found = _backward((grads[0], *tensors[:-1]), (settings[0], needed[-2]), forced)
        return *found[1:], found[0], bias_gradient(grads[0], tensors[-1], needed[-1])


class _Backward(BackwardOperator):
    """Its tensors are `grad, *branches, coefficients`."""

    name = "combine_backward"
    settings_schema = "str combiner, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return backend.combine.backward(tensors[0], tensors[1:-1], tensors[-1], *settings)

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[-1] if settings[1] else None, *tensors[1:-1]


_forward, _backward = _Forward(), _Backward()


def combine(branches: list[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str) -> Tensor:
    """The element-wise combiner `name` of `[rows, out]` branches, plus `bias`."""
    return _forward((*branches, coefficients, bias), (name,), choice.forced)

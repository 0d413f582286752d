"""The edge sum's front end. The order of a derivative is a pair: by the input, and by the scale."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..backends.reference.common import plus_bias
from ..functions import Wavelet
from .arithmetic import bias_gradient, bias_tangent
from .backend import choice
from .contraction import flops
from .dispatch import Operator
from .rules import Gradients, Settings, Tensors
from .sums import Change, Sum, SumBackward


class _Forward(Operator):
    """Its tensors are `x, weight, scale, translation, bias`."""

    name = "edge_sum"
    settings_schema = "str function, ScalarType dtype"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.edge_sum.forward(*tensors, *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[0].new_empty(*tensors[0].shape[:-1], tensors[2].shape[-1], dtype=settings[-1])

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return flops(tensors[0], tensors[2])

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return 1

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        call = Sum(tensors[0], None, tensors[1:4], settings[0], (0, 0))
        grad_x, _, *found = _backward.pull_back(grads[0], call, (needed[0], False, *needed[1:4]), forced)
        return grad_x, *found, bias_gradient(grads[0], tensors[4], needed[4])

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        call = Sum(tensors[0], None, tensors[1:4], settings[0], (0, 0))
        found = _backward.push_forward(call, (tangents[0], None, *tangents[1:4]), settings[1], forced)
        return bias_tangent(found, tangents[4], tensors[0], settings[1])


class _Derivative(_Forward):
    """Its tensors are `x, factor, weight, scale, translation`."""

    name = "edge_sum_derivative"
    settings_schema = "str function, int by_input, int by_scale, ScalarType dtype"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        x, factor, *edges = tensors
        return backend.edge_sum.forward(x, *edges, None, settings[0], settings[3], factor, settings[1:3])

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return 2

    def derivative(self, settings: Settings) -> int:
        return settings[1] + settings[2]

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        call = Sum(tensors[0], tensors[1], tensors[2:], settings[0], settings[1:3])
        return _backward.pull_back(grads[0], call, needed, forced)

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        call = Sum(tensors[0], tensors[1], tensors[2:], settings[0], settings[1:3])
        return _backward.push_forward(call, tangents, settings[3], forced)


class _Backward(SumBackward):
    """Its parameters are `weight, scale, translation`."""

    name = "edge_sum_backward"
    settings_schema = "str function, int by_input, int by_scale, bool need_input, bool need_weights"
    trained = 3

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        grad, x, factor, *edges = tensors
        derived = (factor, settings[1:3]) if factor is not None or any(settings[1:3]) else ()
        return tuple(backend.edge_sum.backward(grad, x, *edges, settings[0], *settings[3:], *derived))

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return flops(tensors[1], tensors[3]) * sum(settings[-2:])

    def evaluate(self, call: Sum, dtype: torch.dtype, forced: str | None) -> Tensor:
        if call.factor is None and not any(call.order):
            return _forward((call.x, *call.parameters, None), (call.function, dtype), forced)
        tensors = (call.x, call.factor, *call.parameters)
        return _derivative(tensors, (call.function, *call.order, dtype), forced)

    def parameter_changes(self, call: Sum, tangents: Tensors) -> Iterator[Change]:
        (weight, *others), (n, m) = call.parameters, call.order
        if tangents[0] is not None:
            yield Change(call._replace(parameters=(tangents[0], *others)), 1, (0, 1, 1))
        # Moving a curve to the right is moving its input to the left.
        shift = None if tangents[2] is None else -tangents[2]
        for tangent, order in ((tangents[1], (n, m + 1)), (shift, (n + 1, m))):
            if tangent is not None:
                changed = call._replace(parameters=(weight * tangent, *others), order=order)
                yield Change(changed, 1, (tangent, 1, 1))


_forward, _derivative, _backward = _Forward(), _Derivative(), _Backward()


def edge_sum(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
    factor: Tensor | None = None,
) -> Tensor:
    """`Σ_i weight · ψ((x - translation) / scale) + bias`, from `[rows, in]` to `[rows, out]` in `dtype`.

    If `x` is `[groups, rows, in]`, every tensor has that leading axis. `factor` is a constant in the shape of
    `x`, which multiplies the edges from each of its values.
    """
    edges = weight, scale, translation
    operator, tensors, settings = (
        (_forward, (x, *edges, bias), (function, dtype))
        if factor is None
        else (_derivative, (x, factor, *edges), (function, 0, 0, dtype))
    )
    y = (
        operator(tensors, settings, choice.forced)
        if function.built_in
        else operator.run_reference(tensors, settings)
    )
    return y if factor is None else plus_bias(y, bias, dtype)

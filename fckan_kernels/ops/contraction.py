"""The contraction's front end."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..functions import Basis
from ..functions.series import BASE_CURVES
from .arithmetic import bias_gradient, bias_tangent
from .backend import choice
from .dispatch import Operator, prepare
from .rules import Gradients, Settings, Tensors
from .sums import Change, Sum, SumBackward

BASES = {name: prepare(curve) for name, curve in BASE_CURVES.items()}


def flops(x: Tensor, *weights: Tensor | None) -> int:
    """The FLOPs of one pass, counted as the matrix product of the whole basis with `weights`."""
    return 2 * x.shape[-2] * sum(each.numel() for each in weights if each is not None)


class _Forward(Operator):
    """Its tensors are `x, factor, weight, base_weight, bias, grid`."""

    name = "contraction"
    settings_schema = "str function, int derivative, ScalarType dtype"
    constant = 5  # no kernel differentiates a knot

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.contraction.forward(*tensors, *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        x, _, weight, base_weight, _, _ = tensors
        outputs = (base_weight if weight is None else weight).shape[-1]
        return x.new_empty(*x.shape[:-1], outputs, dtype=settings[2])

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return flops(tensors[0], *tensors[2:4])

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return 2

    def derivative(self, settings: Settings) -> int:
        return settings[1]

    @staticmethod
    def _call(tensors: Tensors, settings: Settings) -> Sum:
        x, factor, weight, base_weight, _, grid = tensors
        return Sum(x, factor, (weight, base_weight, grid), settings[0], settings[1:2])

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        found = _backward.pull_back(grads[0], self._call(tensors, settings), needed[:4], forced)
        return *found, bias_gradient(grads[0], tensors[4], needed[4]), None

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        found = _backward.push_forward(self._call(tensors, settings), tangents[:4], settings[2], forced)
        return bias_tangent(found, tangents[4], tensors[0], settings[2])


class _Backward(SumBackward):
    """Its parameters are `weight, base_weight, grid`."""

    name = "contraction_backward"
    settings_schema = "str function, int derivative, bool need_input, bool need_weights"
    trained = 2
    constant = 5

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return tuple(backend.contraction.backward(*tensors, *settings))

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        return flops(tensors[1], *tensors[3:5]) * sum(settings[-2:])

    def evaluate(self, call: Sum, dtype: torch.dtype, forced: str | None) -> Tensor:
        *weights, grid = call.parameters
        tensors = (call.x, call.factor, *weights, None, grid)
        return _forward(tensors, (call.function, *call.order, dtype), forced)

    def parameter_changes(self, call: Sum, tangents: Tensors) -> Iterator[Change]:
        if tangents[0] is not None:
            yield Change(call._replace(parameters=(*tangents, call.parameters[2])), 1, (0, 0))
        elif tangents[1] is not None:
            base = BASES[call.function.base_name]
            yield Change(call._replace(parameters=(*tangents, None), function=base), 1, (0, 0))


_forward, _backward = _Forward(), _Backward()


def contract(
    x: Tensor,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    dtype: torch.dtype,
    factor: Tensor | None = None,
) -> Tensor:
    """`basis(x) @ weight + base(x) @ base_weight + bias`, from `[rows, in]` to `[rows, out]` in `dtype`.

    `function.base_name` says which curve `base` is. If `x` is `[groups, rows, in]`, every tensor has that
    leading axis.
    """
    tensors, settings = (x, factor, weight, base_weight, bias, grid), (function, 0, dtype)
    if not function.built_in:
        return _forward.run_reference(tensors, settings)
    return _forward(tensors, settings, choice.forced)


def contraction_gradients(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    grid: Tensor | None,
    function: Basis,
    needed: Sequence[bool],
    forced: str | None,
) -> Gradients:
    """The gradients of `contract` for `x` and `weight`, where `needed`."""
    return _backward((grad, x, None, weight, None, grid), (function, 0, *needed), forced)[:2]

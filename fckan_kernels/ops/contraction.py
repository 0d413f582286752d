"""The contraction's front end. Its two passes are each other's derivatives, to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..functions import Basis, SiLU
from .backend import choice
from .dispatch import BackwardOperator, Gradients, Operator, Settings, Tensors, bias_gradient, prepare

MAX_DERIVATIVE = 4  # the highest that the kernels are compiled for
SILU = prepare(SiLU())


def _on(forced: str | None, derivative: int) -> str | None:
    return forced if derivative <= MAX_DERIVATIVE else "reference"


def _add(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


def _pull_back(
    grad: Tensor, tensors: Tensors, function: Basis, n: int, needed: Sequence[bool], forced: str | None
) -> Gradients:
    """The gradients of the `n`-th derivative's forward pass for `x`, `factor` and the two weights."""
    x, factor, *constants = tensors
    need_weights = needed[2] or needed[3]
    grad_x = grad_factor = grad_weight = grad_base_weight = None
    if needed[0] or need_weights:
        settings = (function, n, needed[0], need_weights)
        grad_x, grad_weight, grad_base_weight = _backward((grad, *tensors), settings, _on(forced, n))
    if needed[0] and factor is not None:
        grad_x = grad_x * factor
    if needed[1]:  # only derivatives have a factor, so n is at least 1
        settings = (function, n - 1, True, False)
        grad_factor = _backward((grad, x, None, *constants), settings, _on(forced, n - 1))[0]
    return grad_x, grad_factor, grad_weight, grad_base_weight


class _Forward(Operator):
    """Its tensors are `x, factor, weight, base_weight, bias, grid`."""

    name = "contraction"
    settings_schema = "str function, int derivative, ScalarType dtype"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.contraction.forward(*tensors, *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        x, _, weight, base_weight, _, _ = tensors
        return x.new_empty(
            x.shape[0], (base_weight if weight is None else weight).shape[-1], dtype=settings[2]
        )

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return tensors[5] is None or not tensors[5].requires_grad  # no kernel differentiates a knot

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        *inputs, bias, grid = tensors
        found = _pull_back(grads[0], (*inputs, grid), settings[0], settings[1], needed, forced)
        return *found, bias_gradient(grads[0], bias, needed[4]), None


class _Backward(BackwardOperator):
    """Its tensors are `grad, x, factor, weight, base_weight, grid`."""

    name = "contraction_backward"
    settings_schema = "str function, int derivative, bool need_input, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return tuple(backend.contraction.backward(*tensors, *settings))

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[1] if settings[2] else None, *(tensors[3:5] if settings[3] else (None, None))

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return settings[0].any_derivative

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        grad, x, factor, weight, base_weight, grid = tensors
        function, n = settings[:2]
        for_slope, for_weight, for_base_weight = grads

        # Each result, dotted with its gradient, is `grad` dotted with some forward pass.
        def through(inputs: Tensors, basis: Basis, order: int, wanted: Sequence[bool]) -> Gradients:
            y = None
            if needed[0]:
                y = _forward((*inputs[:4], None, inputs[4]), (basis, order, grad.dtype), _on(forced, order))
            return y, *_pull_back(grad, inputs, basis, order, wanted, forced)

        first: Gradients = (None,) * 5
        second = first
        if for_slope is not None:
            inputs = (x, for_slope, weight, base_weight, grid)
            first = through(inputs, function, n + 1, (needed[1], False, *needed[3:5]))
        if for_weight is not None or for_base_weight is not None:
            basis, points = (SILU, None) if for_weight is None else (function, grid)
            inputs = (x, factor, for_weight, for_base_weight, points)
            second = through(inputs, basis, n, (*needed[1:3], False, False))
        return _add(first[0], second[0]), _add(first[1], second[1]), second[2], first[3], first[4], None


_forward, _backward = _Forward(), _Backward()


def contract(
    x: Tensor,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    dtype: torch.dtype,
) -> Tensor:
    """`basis(x) @ weight + silu(x) @ base_weight + bias`, from `[rows, in]` to `[rows, out]` in `dtype`."""
    tensors, settings = (x, None, weight, base_weight, bias, grid), (function, 0, dtype)
    if not function.built_in:
        return _forward.run_reference(tensors, settings)
    return _forward(tensors, settings, choice.forced)

"""The edge sum's front end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..functions import Wavelet
from .backend import choice
from .dispatch import BackwardOperator, Gradients, Operator, Settings, Tensors, bias_gradient


class _Forward(Operator):
    """Its tensors are `x, weight, scale, translation, bias`."""

    name = "edge_sum"
    settings_schema = "str function, ScalarType dtype"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.edge_sum.forward(*tensors, *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[0].new_empty(tensors[0].shape[0], tensors[1].shape[1], dtype=settings[1])

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        found: Gradients = (None,) * 4
        if any(needed[:4]):
            found = _backward((grads[0], *tensors[:4]), (settings[0], needed[0], any(needed[1:4])), forced)
        return *found, bias_gradient(grads[0], tensors[4], needed[4])


class _Backward(BackwardOperator):
    """Its tensors are `grad, x, weight, scale, translation`."""

    name = "edge_sum_backward"
    settings_schema = "str function, bool need_input, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return backend.edge_sum.backward(*tensors, *settings)

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[1] if settings[1] else None, *(tensors[2:] if settings[2] else (None,) * 3)


_forward, _backward = _Forward(), _Backward()


def edge_sum(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    """`Σ_i weight · ψ((x - translation) / scale) + bias`, from `[rows, in]` to `[rows, out]` in `dtype`."""
    tensors, settings = (x, weight, scale, translation, bias), (function, dtype)
    if not function.built_in:
        return _forward.run_reference(tensors, settings)
    return _forward(tensors, settings, choice.forced)

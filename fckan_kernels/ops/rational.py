"""The front end of the rational curve on each element.

Plain forward and backward passes run on the kernels. Higher derivatives and `torch.func` take the reference.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .backend import choice
from .dispatch import BackwardOperator, Operator
from .rules import Gradients, Settings, Tensors


class _Forward(Operator):
    """Its tensors are `x, numerator, denominator`."""

    name = "rational"
    settings_schema = "str powers"  # of the denominator: "absolute" or "signed"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.rational.forward(*tensors, settings[0] == "signed")

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[0].new_empty(tensors[0].shape)

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        return _backward((grads[0], *tensors), (*settings, needed[0], needed[1] or needed[2]), forced)


class _Backward(BackwardOperator):
    """Its tensors are `grad, x, numerator, denominator`."""

    name = "rational_backward"
    settings_schema = "str powers, bool need_input, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        return tuple(backend.rational.backward(*tensors, settings[0] == "signed", *settings[1:]))

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return False

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[1] if settings[1] else None, *(tensors[2:] if settings[2] else (None, None))


_forward, _backward = _Forward(), _Backward()


def rational(x: Tensor, numerator: Tensor, denominator: Tensor, signed: bool) -> Tensor:
    """The curve of `backends.reference.rational` at `x` (`[..., features]`), in `x`'s dtype."""
    return _forward((x, numerator, denominator), ("signed" if signed else "absolute",), choice.forced)

"""Steps that act on a block's inputs or on its nodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..plan import Lowerable, Lowering, lower_child
from .activation import SplineActivation as SplineActivation  # pickles name it here
from .state.precision import FullPrecision, at_least_float32


class LayerNorm(Lowerable, nn.LayerNorm):  # type: ignore[misc]
    """In at least float32: half precision would round an input by a good part of a fine grid's interval."""

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        tensors = [steps.required(self, "weight"), steps.required(self, "bias")]
        return steps.emit("norm", [x], tensors, setting=float(self.eps))


class _AsPyTorchDoes(NamedTuple):
    """A call of `nn.BatchNorm1d`'s own `forward`."""

    norm: nn.BatchNorm1d

    def parameters(self) -> Iterator[Tensor]:
        return self.norm.parameters()

    def buffers(self) -> Iterator[Tensor]:
        return self.norm.buffers()

    def __call__(self, x: Tensor) -> Tensor:
        return nn.BatchNorm1d.forward(self.norm, x)


class BatchNorm(Lowerable, nn.BatchNorm1d):  # type: ignore[misc]
    """In at least float32, and with right derivatives of every order."""

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        tensors: list[Any] = [
            steps.stored(self, name) for name in ("weight", "bias", "running_mean", "running_var")
        ]
        # The step needs all four tensors, and a plain number as its momentum: it has no cumulative average.
        if not isinstance(self.momentum, (int, float)) or not self.track_running_stats or None in tensors:
            return steps.call(_AsPyTorchDoes(self), x)
        training = steps.training(self)
        setting = float(self.eps), self.momentum if training else None
        y = steps.emit("batch_norm", [x], tensors, setting=setting)
        if training:
            steps.counters.append(self)
            steps.statistics += [tensors[2].place, tensors[3].place]
        return y


class Affine(Lowerable):
    """`scale · y + shift`, not trained."""

    scale: Tensor
    shift: Tensor

    def __init__(self, features: int, **factory: Any) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(features, **factory))
        self.register_buffer("shift", torch.zeros(features, **factory))

    def reset_parameters(self) -> None:
        self.scale.fill_(1)
        self.shift.zero_()

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        return steps.emit("affine", [x], [steps.required(self, "scale"), steps.stored(self, "shift")])


class InputAffine(FullPrecision, Affine):
    """Brings inputs in any units to order 1. Its scale and shift stay in at least float32."""

    EXACT = ("scale", "shift")

    def __init__(self, features: int, **factory: Any) -> None:
        super().__init__(features, **at_least_float32(factory))
        self.record()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.record()


class Products(Lowerable):
    """MultKAN's nodes: the last `2 · count` values are multiplied in adjacent pairs."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        return steps.emit("products", [x], [], steps.widths[x] - self.count)

    def extra_repr(self) -> str:
        return str(self.count)


def lower_node_module(steps: Lowering, module: Any, x: int) -> int:
    """`lower_child` for one of a block's `steps`, which may also be PyTorch's own SiLU."""
    if steps.can_inline(module, nn.SiLU.forward):
        steps.inlined.append(module)
        return steps.emit("silu", [x])
    products = module.count if isinstance(module, Products) else 0
    return lower_child(steps, module, x, steps.widths[x] - products)

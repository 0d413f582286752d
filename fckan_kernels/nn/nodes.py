"""Steps that act on a block's inputs or on its nodes."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .activation import SplineActivation as SplineActivation  # pickles name it here
from .state.parameters import buffer
from .state.precision import FullPrecision, at_least_float32


class LayerNorm(nn.LayerNorm):
    """In at least float32: half precision would round an input by a good part of a fine grid's interval."""

    def forward(self, input: Tensor) -> Tensor:
        tensors: tuple[Tensor, ...] = (input, self.weight, self.bias)
        x, weight, bias = (each.float() if each.dtype.itemsize < 4 else each for each in tensors)
        return ops.layer_norm(x, weight, bias, self.eps)


class Affine(nn.Module):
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

    def forward(self, y: Tensor) -> Tensor:
        return torch.addcmul(self.shift, buffer(self, "scale"), y).to(y.dtype)


class InputAffine(FullPrecision, Affine):
    """Brings inputs in any units to order 1. As `LayerNorm`, it works and answers in at least float32."""

    EXACT = ("scale", "shift")

    def __init__(self, features: int, **factory: Any) -> None:
        super().__init__(features, **at_least_float32(factory))
        self.record()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.record()

    def forward(self, y: Tensor) -> Tensor:
        return torch.addcmul(self.read("shift"), self.read("scale"), y)


class Products(nn.Module):
    """MultKAN's nodes: the last `2 · count` values are multiplied in adjacent pairs."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, y: Tensor) -> Tensor:
        first = y.shape[1] - 2 * self.count
        return torch.cat([y[:, :first], y[:, first::2] * y[:, first + 1 :: 2]], dim=1)

    def extra_repr(self) -> str:
        return str(self.count)

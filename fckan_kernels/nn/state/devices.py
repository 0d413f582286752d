"""Reaching float64 from any device. Apple's MPS has none, so tensors are moved first and cast after."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Movable = TypeVar("Movable", bound=Tensor | nn.Module)


def widest(device: torch.device) -> torch.dtype:
    """The most precise dtype that `device` has."""
    return torch.float32 if device.type == "mps" else torch.float64


def on_cpu(value: Movable, dtype: torch.dtype = torch.float64) -> Movable:
    """A tensor or a module, moved to the CPU and only then cast."""
    moved: Any = value.cpu()
    return moved.to(dtype)


def in_float64(value: Movable) -> Movable:
    """A tensor or a module in float64: on its own device if that has it, else on the CPU."""
    tensors = [value] if isinstance(value, Tensor) else value.parameters()
    if any(widest(tensor.device) is not torch.float64 for tensor in tensors):
        return on_cpu(value)
    cast: Any = value.double()
    return cast

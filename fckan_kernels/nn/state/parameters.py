"""A quick way to a module's tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from ...ops import transformed


def parameter(module: nn.Module, name: str) -> Any:
    """`getattr(module, name)`, which through `Module.__getattr__` costs more than a small layer's kernel.

    Parametrizations, `torch.nn.utils.prune` and `DataParallel` move a parameter out of `_parameters`.
    """
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


def stored_parameter(module: nn.Module, name: str) -> Tensor:
    """A tensor with that parameter's device and dtype, without computing it.

    A pruned weight is only brought up to date when its module runs, so it may be from before a cast.
    """
    tensor = module._parameters.get(name)
    if tensor is None:
        tensor = next(module.parameters(), None)
    return getattr(module, name) if tensor is None else tensor


def buffer(module: nn.Module, name: str) -> Any:
    """A buffer, or `None`, that autograd may save.

    DDP writes every buffer anew before each forward pass, which in torch 2.11 invalidates the graph of the
    pass before. An alias has a version counter of its own.
    """
    buffers = module._buffers
    tensor = buffers[name] if name in buffers else getattr(module, name)
    if tensor is None or is_compiling() or not torch.is_grad_enabled():
        return tensor
    return tensor.data if type(tensor) is Tensor and not (tensor.requires_grad or transformed()) else tensor

"""A quick way to a module's tensors."""

from typing import Any

from torch import Tensor, nn

from ...plan.lowering import computed_parameter, held


def parameter(module: nn.Module, name: str) -> Any:
    """`getattr(module, name)`, which through `Module.__getattr__` costs more than a small layer's kernel.

    Parametrizations, `torch.nn.utils.prune` and `DataParallel` move a parameter out of `_parameters`.
    """
    parameters = module._parameters
    return parameters[name] if name in parameters else computed_parameter(name, module)


def stored_parameter(module: nn.Module, name: str) -> Tensor:
    """A tensor with that parameter's device and dtype, without computing it.

    A pruned weight is only brought up to date when its module runs, so it may be from before a cast.
    """
    tensor = module._parameters.get(name)
    if tensor is None:
        tensor = next(module.parameters(), None)
    return getattr(module, name) if tensor is None else tensor


def buffer(module: nn.Module, name: str) -> Any:
    """A buffer as autograd may save it, or `None`."""
    buffers = module._buffers
    tensor = buffers[name] if name in buffers else getattr(module, name)
    return None if tensor is None else held(tensor)

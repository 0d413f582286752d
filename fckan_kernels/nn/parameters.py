"""A quick way to a module's parameters."""

from typing import Any

from torch import nn


def parameter(module: nn.Module, name: str) -> Any:
    """`getattr(module, name)`, which through `Module.__getattr__` costs more than a small layer's kernel.

    Parametrizations, `torch.nn.utils.prune` and `DataParallel` move a parameter out of `_parameters`.
    """
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)

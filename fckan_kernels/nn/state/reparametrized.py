"""Working with a tensor that `torch.nn.utils.prune` or a parametrization computes from other parameters."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .devices import in_float64
from .precision import FullPrecision

AnyModule = TypeVar("AnyModule", bound=nn.Module)


def is_pruned(module: nn.Module, name: str) -> bool:
    return f"{name}_orig" in module._parameters and f"{name}_mask" in module._buffers


def linear_parameter(module: nn.Module, name: str) -> nn.Parameter | None:
    """The parameter that `module.name` is proportional to, element by element, if there is one."""
    return module._parameters.get(f"{name}_orig" if is_pruned(module, name) else name)


def stored_parameters(module: nn.Module, name: str) -> list[nn.Parameter]:
    """The parameters that `module.name` is, or is computed from."""
    if parametrize.is_parametrized(module, name):
        return list(module.get_submodule(f"parametrizations.{name}").parameters())
    found = linear_parameter(module, name)
    return [] if found is None else [found]


def recompute_pruned(model: nn.Module) -> None:
    """Bring the pruned tensors up to date, which PyTorch does only when their module is called."""
    for module in model.modules():
        for name in (key.removesuffix("_orig") for key in list(module._parameters)):
            if is_pruned(module, name):
                setattr(module, name, getattr(module, f"{name}_orig") * getattr(module, f"{name}_mask"))


def tensor_names(module: nn.Module) -> list[str]:
    """The names of the parameters and buffers that `module` itself holds."""
    return [name for name, value in (module._parameters | module._buffers).items() if value is not None]


def deep_copy(model: AnyModule) -> AnyModule:
    """`copy.deepcopy`, which alone refuses the computed tensors that pruning leaves on a module."""
    values = (value for module in model.modules() for value in vars(module).values())
    return copy.deepcopy(model, {id(each): each.detach().clone() for each in values if torch.is_tensor(each)})


def to_float64(model: AnyModule) -> AnyModule:
    """`in_float64(model)`, computed tensors included."""
    for module in in_float64(model).modules():
        computed = {name: value for name, value in vars(module).items() if torch.is_tensor(value)}
        vars(module).update({name: in_float64(t) for name, t in computed.items() if t.is_floating_point()})
    return model


@torch.no_grad()
def copy_part(new: nn.Module, old: nn.Module, name: str, first: Tensor, last: Tensor | None = None) -> None:
    """Fill `new.name` from `old.name`, with the indices `first` and `last` of its first and last axes."""
    target, values = getattr(new, name), getattr(old, name)
    values = values[first] if values.dim() else values
    values = values if last is None else values[..., last]
    # If a removed input had the largest grid, the others need less padding now, and the slices drop it.
    target.copy_(values[tuple(map(slice, target.shape))])
    if isinstance(target, nn.Parameter):
        target.requires_grad_(any(each.requires_grad for each in stored_parameters(old, name)))


def copy_features(new: nn.Module, old: nn.Module, kept: Tensor) -> None:
    """Fill a module that treats each feature apart, and so has one row for each, from the `kept` of `old`."""
    for path, module in new.named_modules():
        for name in tensor_names(module):
            copy_part(module, old.get_submodule(path), name, kept)
        if isinstance(module, FullPrecision):
            module.record()

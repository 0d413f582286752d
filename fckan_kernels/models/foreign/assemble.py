"""Building the replacement of one live layer, with that layer's values, modes and frozen weights."""

import copy
import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .live import kept_children
from .origin import Origin
from .parts import Tensors
from .replacements import AdaptedKAN, Calling, ConvertedConv, ConvertedKAN, ConvertedRational, Replacement

_CLASSES: dict[str, type[Replacement]] = {"conv_kan": ConvertedConv, "kat": ConvertedRational}
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


class Assembled(NamedTuple):
    module: Any
    keys: dict[str, str]
    """For each parameter that was converted, its name in `module` and its key in the layer's state."""
    tensors: Tensors
    """The values of those parameters, as autograd's functions of `leaves`."""
    leaves: Tensors
    """The layer's values under each of the `keys`."""


def with_values(key: str, tensor: Tensor) -> Tensor:
    """`tensor`, or for one on the meta device values on the CPU that a converter accepts."""
    if not tensor.is_meta:
        return tensor
    if key.endswith("grid"):
        return torch.linspace(-2, 2, tensor.shape[-1], device="cpu").expand(tensor.shape).contiguous()
    if key.endswith("arange"):
        return torch.arange(len(tensor), device="cpu")
    return torch.full_like(tensor, not key.startswith("symbolic_fun"), device="cpu")


def _leaf(tensor: Tensor) -> Tensor:
    """The tensor that `tensor` was cut from."""
    node: Any = tensor.grad_fn
    while node is not None and not hasattr(node, "variable"):
        node = next(each for each, _ in node.next_functions if each is not None)
    return tensor if node is None else node.variable


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return value is None or isinstance(value, int | float | str)


def calling_of(layer: nn.Module) -> Calling:
    """What the signature of `layer.forward` shows of how it is called."""
    first, *others = inspect.signature(layer.forward).parameters.values()
    if needed := [each for each in others if each.default is each.empty or not _is_setting(each.default)]:
        raise ValueError(f"its forward also takes {needed[0]}")
    return Calling(first.name, tuple((each.name, each.default) for each in others))


def _shell(layer: nn.Module) -> nn.Module:
    """`layer` with its class, settings and activation, but no tensors and no hooks."""
    shell = copy.copy(layer)
    vars(shell).update(vars(nn.Module()), _modules=dict(layer._modules))
    return shell


def _match_norms(layer: nn.Module, module: nn.Module, keys: dict[str, str]) -> None:
    for ours, theirs in keys.items():
        norm: Any = module.get_submodule(ours.rpartition(".")[0])
        if isinstance(norm, nn.LayerNorm | nn.BatchNorm1d):
            old = layer.get_submodule(theirs.rpartition(".")[0])
            for name in ("eps", "momentum", "track_running_stats", "training"):
                if hasattr(norm, name):
                    setattr(norm, name, getattr(old, name))


def assemble(layer: nn.Module, origin: Origin, calling: Calling) -> Assembled:
    """The replacement of `layer`, which stays as it is."""
    theirs = layer.state_dict(keep_vars=True)
    state = {key: with_values(key, theirs[key].detach()) for key in origin.shapes}
    for key, tensor in state.items():
        if isinstance(theirs[key], nn.Parameter) and tensor.is_floating_point():
            state[key] = (tensor.clone() if tensor.is_inference() else tensor).requires_grad_()
    module: Any
    try:
        module, tensors = origin.translate(state)
    except ValueError as error:
        raise ValueError(f"it does not fit our reading of {origin.source}: {error}") from None
    if any(theirs[key].is_meta for key in state):
        module.to("meta")
    sources = {id(tensor): key for key, tensor in state.items()}
    keys = {}
    for name, parameter in module.named_parameters():
        key = sources.get(id(_leaf(tensors[name])), "")
        parameter.requires_grad_(bool(key) and theirs[key].requires_grad)
        if key:
            keys[name] = key
            vars(parameter).update(vars(theirs[key]))  # such as a mark that spares it weight decay
    if isinstance(module, nn.ModuleDict):
        convolution, module = module["conv"], ConvertedConv()
        module.conv = convolution
    module.__class__ = _CLASSES.get(origin.source, ConvertedKAN if calling == Calling() else AdaptedKAN)
    module.train(layer.training)
    _match_norms(layer, module, keys)
    for name, child in kept_children(layer, origin.source).items():
        setattr(module, name, child)
    module.origin, module.calling = origin, calling
    for name, value in vars(layer).items():  # parents read these, such as `inputdim`
        if name not in _OF_EVERY_MODULE and _is_setting(value) and not hasattr(module, name):
            vars(module)[name] = copy.deepcopy(value)
    if origin.source == "efficient_kan":
        module.shell = (_shell(layer),)
    values, leaves = {name: tensors[name] for name in keys}, {key: state[key] for key in keys.values()}
    return Assembled(module, keys, values, leaves)

"""A layer as a function of its tensors, for running it again in a backward pass."""

import copy
import dataclasses
import itertools

import torch
from torch import Tensor

from ..network import Network
from ..state.parameters import buffer


def private_copy(layer: Network) -> Network:
    """A copy of `layer`'s modules that shares its tensors, with this call's dropout fixed as a mask.

    The copy is needed because other threads may use `layer`, and it may have changed by the backward pass.
    """
    attributes = (value for module in layer.modules() for value in vars(module).values())
    tensors = itertools.chain(layer.parameters(), layer.buffers(), filter(torch.is_tensor, attributes))
    private = copy.deepcopy(layer, {id(tensor): tensor for tensor in tensors})
    for block in private.blocks():
        if block.training and block.spec.dropout:
            block.mask = block.edge_factor()
            block._spec = dataclasses.replace(block._spec, dropout=0.0, mask=True)
    return private


def tensors_read(layer: Network) -> dict[str, Tensor]:
    """Parameters and buffers, and the plain attributes that `DataParallel` and FSDP1 put in their place."""
    tensors: dict[str, Tensor] = dict(layer.named_parameters())
    for path, module in layer.stages.named_modules(prefix="stages"):
        for name, _ in module.named_buffers(recurse=False):
            tensors[f"{path}.{name}"] = buffer(module, name)
        for name, value in vars(module).items():
            # Pruning and the older weight norm recompute this attribute in each call, from the `_orig` or
            # `_v` parameter.
            if torch.is_tensor(value) and not any(hasattr(module, name + end) for end in ("_orig", "_v")):
                tensors[f"{path}.{name}"] = value
    return tensors

"""What `from_pretrained` of `transformers` needs of a module that it does not know."""

import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn

from ..nn.grid import Grid
from ..nn.init import assign
from ..nn.state.extra_state import KEY
from ..nn.state.precision import BITS, FullPrecision

LOADED = "_is_hf_initialized"


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    named = itertools.chain(module.named_parameters(), module.named_buffers())
    return {name: tensor for name, tensor in named if name.rpartition(".")[2] != BITS}


def _refuse_dropped(missing: list[str]) -> None:
    """`from_pretrained` lists the tensors that it will take before the settings add any."""
    for name in missing:
        if {"mask", "input_affine", "output_affine", "fixed"} & set(name.split(".")):
            raise RuntimeError(
                f"from_pretrained left out {name}, which fit_grid, fit or an edit of an edge added to the "
                "saved layer; build the model from its config and call load_state_dict, which takes it"
            )


class Pretrainable(nn.Module):
    """A module whose tensors start as new ones do where the checkpoint of `from_pretrained` lacks them.

    `transformers` marks each tensor that it loads, leaves raw memory for the others (also as an attribute
    `_extra_state`), initialises the classes that it knows, and then marks each module. Without one of those
    two signs of a load, nothing is touched: it marks the modules of a model that it builds afresh too.
    """

    def reset_parameters(self) -> None:
        vars(self).pop(KEY, None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == LOADED and value and LOADED not in vars(self):
            self._finish_loading()
        super().__setattr__(name, value)

    @torch.no_grad()
    def _finish_loading(self) -> None:
        tensors = _tensors(self)
        missing = [name for name, tensor in tensors.items() if not getattr(tensor, LOADED, False)]
        if vars(self).pop(KEY, None) is None:
            if len(missing) == len(tensors):
                return
            _refuse_dropped(missing)
        missing = [name for name in missing if not tensors[name].is_meta]  # those wait on a disk
        if missing:
            fresh = copy.deepcopy(self)
            fresh.reset_parameters()
            values = _tensors(fresh)
            for name in missing:
                assign(tensors[name], values[name])
        for module in self.modules():
            if isinstance(module, Grid):
                module.mark_padding()
            if isinstance(module, FullPrecision):
                module.restore()

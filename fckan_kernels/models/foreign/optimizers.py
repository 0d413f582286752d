"""Stopping an optimizer from before `convert`, which would silently train only the rest of the model.

`nn.state.resize.retire` does not fit here, because the old layer has to go on working for whoever holds it.
"""

import functools
import weakref
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

# For each replaced parameter that still exists, a weak reference to the one that took its place.
_successors = WeakTensorKeyDictionary()


def note_successor(old: nn.Parameter, new: nn.Parameter) -> None:
    _check_every_step()
    _successors[old] = weakref.ref(new)


@functools.cache
def _check_every_step() -> None:
    register_optimizer_step_pre_hook(_refuse_replaced)


def _refuse_replaced(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if torch.compiler.is_compiling() or not _successors:
        return
    for old in (each for group in optimizer.param_groups for each in group["params"]):
        new = _successors[old]() if old in _successors and old.grad is None else None
        if new is not None and new.grad is not None:
            raise RuntimeError(
                "this optimizer holds parameters that convert replaced, and training them changes nothing; "
                "make a new optimizer from model.parameters()"
            )

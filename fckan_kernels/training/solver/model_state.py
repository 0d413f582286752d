"""What `solve` changes in the user's model while it works, and puts back."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..._torch import eager_only


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module in model.modules():
            module.training = modes.get(module, modes[model])


@contextmanager
def widened(model: nn.Module, trained: Sequence[Tensor]) -> Iterator[None]:
    """Hold `model` and the `trained` tensors in float64; at the end, round their new values back.

    A copy would not do, since the equations hold these very tensors.
    """
    tensors = [*model.parameters(), *model.buffers(), *trained]
    before = {each: (each.data, each.requires_grad) for each in tensors if each.is_floating_point()}
    default = torch.get_default_dtype()
    try:
        for each in before:
            each.data = each.data.to(torch.float64, copy=True)
        for each in trained:
            each.requires_grad_()
        torch.set_default_dtype(torch.float64)
        with torch.autocast(trained[0].device.type, enabled=False), eager_only():
            yield
    finally:
        torch.set_default_dtype(default)
        values = [each.data for each in trained]
        for each, (data, required) in before.items():
            each.requires_grad_(required).data = data
        with torch.no_grad():
            for each, value in zip(trained, values, strict=True):
                each.copy_(value)


def snapshot(model: nn.Module, constants: Sequence[Tensor]) -> Callable[[], None]:
    """A function that restores the values that the model and the constants now have."""
    state, values = copy.deepcopy(model.state_dict()), [each.detach().clone() for each in constants]

    def restore() -> None:
        model.load_state_dict(state)
        for each, value in zip(constants, values, strict=True):
            each.detach().copy_(value)

    return restore

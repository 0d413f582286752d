"""Running a model on data to see what each of its blocks receives."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._torch import eager_only
from ..nn.block import Block
from ..nn.conv import Conv
from ..nn.network import Network
from ..training.arguments import require_finite


def named_blocks(model: nn.Module) -> dict[Block, str]:
    """Every block inside `model`, with its name there."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected the model to be a torch.nn.Module, got {type(model).__name__}")
    blocks = {module: name for name, module in model.named_modules() if isinstance(module, Block)}
    if not blocks:
        raise ValueError(
            f"expected a model with layers of fckan_kernels, got a {type(model).__name__} of none"
        )
    return blocks


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each module gets its own mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with eager_only():  # compiled code skips hooks
            yield
    finally:
        for module in training:
            module.training = True


class Call(NamedTuple):
    """One call of a block or a convolution. A convolution keeps its image, not all of its patches."""

    module: Block | Conv
    x: Tensor

    @property
    def taps(self) -> int:
        """How many neighbouring inputs of a block read the same channel."""
        return 1 if isinstance(self.module, Block) else math.prod(self.module.kernel_size)

    def inputs(self) -> Iterator[tuple[Block, Tensor]]:
        """Blocks and the `[rows, in]` inputs that they read, before their norms. A block may repeat."""
        if isinstance(self.module, Block):
            yield self.module, self.x
        else:
            for layer, rows in self.module.patches(self.x):
                yield from ((block, rows) for block in layer.blocks())


def trace(model: nn.Module, x: Tensor) -> tuple[Any, list[Call]]:
    """`model(x)` in eval mode, and the calls of this library's layers that it made."""
    blocks = named_blocks(model)
    if not isinstance(x, Tensor):
        raise TypeError(f"expected x to be a tensor, got {type(x).__name__}")
    if x.numel() == 0:
        raise ValueError(f"expected x to hold at least one sample, got shape {list(x.shape)}")
    convolutions = [module for module in model.modules() if isinstance(module, Conv)]
    kernels = {module for convolution in convolutions for module in convolution.modules()}
    calls: list[Call] = []

    def record(module: Any, args: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
        seen = args[0] if args else keywords["x"]
        if seen.numel():
            calls.append(Call(module, seen))

    watched = [*convolutions, *(block for block in blocks if block not in kernels)]
    hooks = [module.register_forward_pre_hook(record, with_kwargs=True) for module in watched]
    try:
        with evaluating(model):
            output = model(x)
    finally:
        for hook in hooks:
            hook.remove()
    if not calls:
        raise ValueError("expected the model to run a layer of fckan_kernels on x, but it ran none")
    return output, calls


@torch.no_grad()
def finite_calls(model: nn.Module, x: Tensor) -> tuple[Any, list[Call]]:
    """`trace` without gradients, for data that must be finite."""
    output, calls = trace(model, x)
    require_finite(x, "x")
    names = {module: name for name, module in model.named_modules()}
    for call in (call for call in calls if call.x is not x):
        require_finite(call.x, f"the input of {names[call.module]}")
    return output, [call._replace(x=call.x.detach()) for call in calls]


def finite_trace(model: Network, x: Tensor) -> tuple[Tensor, dict[Block, Tensor]]:
    """`model(x)` and `block_inputs(model, x)`."""
    output, calls = finite_calls(model, x)
    return output, dict(pair for call in calls for pair in call.inputs())


def block_inputs(model: Network, x: Tensor) -> dict[Block, Tensor]:
    """Each block's `[rows, in]` input on `x`, before its norm, in the order that the blocks run."""
    return finite_trace(model, x)[1]

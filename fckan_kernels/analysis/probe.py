"""Running a model on data to see what each of its blocks receives."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ..nn.block import Block
from ..nn.network import Network


def as_network(model: Any, call: str) -> Network:
    """`model` itself, out of its `torch.compile` wrapper, for the calls that need to know its wiring."""
    model = getattr(model, "_orig_mod", model)
    if not isinstance(model, Network):
        raise TypeError(
            f"expected {call} to get a KAN, an FCKAN, one of their layers or a preset, "
            f"got {type(model).__name__}; pass the part that is one, with its own input"
        )
    return model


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
        # Compiled code skips hooks. Nothing is compiled if the compiler, slow to import, is not loaded.
        with torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext():
            yield
    finally:
        for module in training:
            module.training = True


def trace(model: nn.Module, x: Tensor) -> tuple[Any, dict[Block, list[Tensor]]]:
    """`model(x)` in eval mode, and the `[rows, in]` inputs of each call of each block, before its norm."""
    blocks = named_blocks(model)
    if not isinstance(x, Tensor):
        raise TypeError(f"expected x to be a tensor, got {type(x).__name__}")
    if x.numel() == 0:
        raise ValueError(f"expected x to hold at least one sample, got shape {list(x.shape)}")
    calls: dict[Block, list[Tensor]] = {}
    hooks = [
        block.register_forward_pre_hook(lambda block, args: calls.setdefault(block, []).append(args[0]))
        for block in blocks
    ]
    try:
        with evaluating(model):
            output = model(x)
    finally:
        for hook in hooks:
            hook.remove()
    if not calls:
        raise ValueError("expected the model to run a layer of fckan_kernels on x, but it ran none")
    return output, calls


def finite_trace(model: nn.Module, x: Tensor) -> tuple[Any, dict[Block, Tensor]]:
    """`trace` without gradients, with each block's calls joined, for data that must be finite."""
    with torch.no_grad():
        output, calls = trace(model, x)
    inputs = {block: parts[0] if len(parts) == 1 else torch.cat(parts) for block, parts in calls.items()}
    require_finite(x, "x")
    for block, name in named_blocks(model).items():
        if block in inputs and inputs[block] is not x:
            require_finite(inputs[block], f"the input of {name}")
    return output, {block: rows.detach() for block, rows in inputs.items()}


def block_inputs(model: nn.Module, x: Tensor) -> dict[Block, Tensor]:
    """Each block's `[rows, in]` input on `x`, before its norm, in the order that the blocks run."""
    return finite_trace(model, x)[1]


def require_finite(values: Tensor, name: str) -> None:
    if values.is_floating_point() and not all(end.isfinite() for end in values.aminmax()):
        raise ValueError(f"expected {name} to be finite, got {int((~values.isfinite()).sum())} NaN or inf")

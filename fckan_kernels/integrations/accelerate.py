"""Modules whose tensors `accelerate` or FSDP bring to a device only while they run."""

from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn


def is_fsdp(module: nn.Module) -> bool:
    """Whether `module` is a unit of FSDP2 or FSDP1. Importing their classes would take a second."""
    return hasattr(type(module), "unshard") or hasattr(type(module), "summon_full_params")


def is_wrapped(network: nn.Module) -> bool:
    """Whether FSDP or `accelerate` moves and casts some module's weights only when that module runs."""
    return any(is_fsdp(module) or is_hooked(module) for module in network.modules())


def is_hooked(module: nn.Module) -> bool:
    """Whether `accelerate` brings the tensors of `module` to a device when it is called."""
    return "_hf_hook" in vars(module)


def is_offloaded(network: nn.Module) -> bool:
    return any(map(is_hooked, network.modules()))


@contextmanager
def _held(module: nn.Module, hook: Any) -> Iterator[None]:
    hook.pre_forward(module)
    hook.offload = False
    try:
        yield
    finally:
        hook.offload = True
        hook.post_forward(module, None)


@contextmanager
def onloaded(network: nn.Module, self_contained: Container[nn.Module] = ()) -> Iterator[None]:
    """Keep the tensors of `network` on the device, since some are read without a call of their own module.

    The modules in `self_contained` are still loaded and offloaded one at a time, when they are called.
    """
    with ExitStack() as stack:
        for module in network.modules():
            if is_hooked(module) and module not in self_contained:
                attached = vars(module)["_hf_hook"]
                for hook in getattr(attached, "hooks", [attached]):
                    if getattr(hook, "offload", False):
                        stack.enter_context(_held(module, hook))
        yield


@contextmanager
def unhooked(network: nn.Module) -> Iterator[None]:
    """`onloaded`, with each module's own `forward` in place of the one that `accelerate` gave it."""
    with onloaded(network):
        forwards = {module: vars(module).pop("forward") for module in network.modules() if is_hooked(module)}
        try:
            yield
        finally:
            for module, forward in forwards.items():
                module.forward = forward

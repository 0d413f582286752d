"""Modules whose tensors `accelerate` or FSDP bring to a device only while they run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from ..nn.term import Term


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
def onloaded(network: nn.Module) -> Iterator[None]:
    """Keep on the device what is read from outside its own module's call, such as grids and shared weights.

    The other terms, which hold nearly all the weights, still come and go one at a time.
    """
    terms = [module for module in network.modules() if isinstance(module, Term)]
    self_contained = set(terms) - {term.owner for term in terms if term.spec.weight_from is not None}
    with ExitStack() as stack:
        for module in network.modules():
            if is_hooked(module) and module not in self_contained:
                attached = vars(module)["_hf_hook"]
                for hook in getattr(attached, "hooks", [attached]):
                    if getattr(hook, "offload", False):
                        stack.enter_context(_held(module, hook))
        yield

"""Noticing, in a microsecond, that a network's modules are no longer those that its plan was made from."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._torch import GLOBAL_HOOKS, PLAIN, call_hooks
from ..ops.backend import load
from .lowering import Lowering

_NOTHING = {"": None}  # stands in for the owner of a piece that a recipe makes


class Watch(NamedTuple):
    """`python/watch.h` reads these fields by their order."""

    watched: list[Any]
    """Modules, and their dicts."""
    snapshots: list[Any]
    """For a module its class, and for a dict its values, where `...` stands for anything but `None`."""
    hooks: list[dict[Any, Any]]
    """The dicts that must be empty for the plan to skip the modules' calls."""
    owners: list[dict[str, Any]]
    names: list[str]
    """Piece `k` of the plan is `owners[k][names[k]]`."""
    plain: tuple[type, type] = PLAIN


def _snapshot(values: dict[str, Any], modal: bool = False) -> tuple[Any, ...]:
    """Tensors are fetched at each call, so they may change. So may the mode, unless the module is `modal`."""
    return tuple(
        ... if isinstance(value, Tensor) or (name == "training" and not modal) else value
        for name, value in values.items()
    )


def watch(root: nn.Module, steps: Lowering) -> Watch:
    """A snapshot of the modules inside `root`, from which `steps` were just made."""
    _, *inner = root.modules()
    dicts, modal = [root._modules], {id(vars(module)) for module in steps.modal}
    for module in inner:
        dicts.append(module._modules)
        if type(module) not in (nn.ModuleList, nn.ModuleDict):
            dicts += [vars(module), module._parameters, module._buffers]
    return Watch(
        [*inner, *dicts],
        [*map(type, inner), *(_snapshot(each, id(each) in modal) for each in dicts)],
        [*GLOBAL_HOOKS, *(hooks for module in steps.inlined for hooks in call_hooks(module))],
        [_NOTHING if source.owner is None else source.owner for source in steps.sources],
        [source.name for source in steps.sources],
    )


def _unchanged(watched: Any, snapshot: Any) -> bool:
    if isinstance(snapshot, type):
        return type(watched) is snapshot
    pairs = zip(watched.values(), snapshot, strict=False)
    return len(watched) == len(snapshot) and all(
        value is not None if before is ... else value is before for value, before in pairs
    )


def current_tensors(watch: Watch) -> list[Any] | None:
    """The plan's stored pieces.

    The list is empty while there is a hook or a tensor subclass. It is `None` if the modules have changed.
    """
    if not all(map(_unchanged, watch.watched, watch.snapshots)):
        return None
    if any(watch.hooks):
        return []
    if not all(map(dict.__contains__, watch.owners, watch.names)):
        return None
    tensors = list(map(dict.get, watch.owners, watch.names))
    return tensors if all(each is None or type(each) in watch.plain for each in tensors) else []


@functools.cache
def quickest_current_tensors() -> Callable[[Watch], list[Any] | None]:
    try:
        return load("native").current_tensors
    except RuntimeError:
        return current_tensors

"""Noticing, in a microsecond, that a network's modules are no longer those that its plan was made from."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._torch import GLOBAL_HOOKS, call_hooks
from ..ops.backend import load

Source = tuple[dict[str, Any], str]
"""A module's `_parameters` or `_buffers`, and a name in it."""


class Watch(NamedTuple):
    watched: list[Any]
    """Modules, and their dicts."""
    snapshots: list[Any]
    """A module's class, or a dict's values. `...` stands for anything but `None`."""
    hooks: list[dict[Any, Any]]
    owners: list[dict[str, Any]]
    names: list[str]
    plain: tuple[type, type] = (Tensor, nn.Parameter)


def _snapshot(values: dict[str, Any]) -> tuple[Any, ...]:
    """Tensors and the mode are read at each call, so they may change."""
    return tuple(
        ... if isinstance(value, Tensor) or name == "training" else value for name, value in values.items()
    )


def watch(root: nn.Module, called: Iterable[nn.Module], sources: Sequence[Source]) -> Watch:
    """Of the modules inside `root`. A plan skips the calls of those in `called`, and reads `sources`."""
    _, *inner = root.modules()
    dicts = [root._modules]
    for module in inner:
        dicts.append(module._modules)
        if type(module) not in (nn.ModuleList, nn.ModuleDict):
            dicts += [vars(module), module._parameters, module._buffers]
    return Watch(
        [*inner, *dicts],
        [*map(type, inner), *map(_snapshot, dicts)],
        [*GLOBAL_HOOKS, *(hooks for module in called for hooks in call_hooks(module))],
        [owner for owner, _ in sources],
        [name for _, name in sources],
    )


def _unchanged(watched: Any, snapshot: Any) -> bool:
    if isinstance(snapshot, type):
        return type(watched) is snapshot
    pairs = zip(watched.values(), snapshot, strict=False)
    return len(watched) == len(snapshot) and all(
        value is not None if before is ... else value is before for value, before in pairs
    )


def current_tensors(watch: Watch) -> list[Any] | None:
    """The sources' tensors, or none while there is a hook or one is not plain. `None` if it is stale."""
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

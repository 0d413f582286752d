"""From a name, or from stored settings, to a function."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from .base import BUILT_IN, Basis, Function, Wavelet


def _is_trained(value: Any) -> bool:
    if isinstance(value, nn.Module):
        value = list(value.parameters())
    if isinstance(value, list | tuple | dict):
        return any(map(_is_trained, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) and value.requires_grad


def _refuse_parameters(function: Function) -> None:
    """Raise if `function` holds a trainable tensor, which a model would never train, move or save."""
    held = {
        name: value for owner in (*type(function).__mro__, function) for name, value in vars(owner).items()
    }
    for name, value in held.items():
        if name != "_call" and _is_trained(value):
            raise TypeError(
                f"expected a function without trainable parameters, but {function.name}.{name} holds one, "
                "which would never be trained; use learn_grid=True or a Wavelet for a trained position and "
                "width, put a module of your own before the layer, or make it a constant"
            )


def resolve(function: str | Function) -> Function:
    """The function that a user named or passed."""
    if isinstance(function, str):
        if function not in BUILT_IN:
            raise ValueError(f"expected a function among {', '.join(sorted(BUILT_IN))}, got {function!r}")
        return BUILT_IN[function]()
    if not isinstance(function, Basis | Wavelet):
        raise TypeError(f"expected a function's name, or an instance of Basis or Wavelet, got {function!r}")
    if not function.built_in:
        _refuse_parameters(function)
    return function


def from_json(stored: dict[str, Any], own: Iterable[Function | type[Function]] = ()) -> Function:
    """The inverse of `Function.to_json`. A user's function is looked up by name in `own`."""
    name, settings = stored["name"], stored["settings"]
    if stored["built_in"]:
        return type(resolve(name))(**settings)
    for function in own:
        if function.name == name:
            if isinstance(function, type):
                return function.from_keywords(settings)
            same = not settings or json.loads(function.token())["settings"] == settings
            return function if same else function.restored(settings)
    raise ValueError(f"the model uses your own function {name!r}; pass it as functions=[{name}()]")


@functools.lru_cache(maxsize=256)
def from_token(token: str) -> Function:
    """The inverse of `Function.token`, for built-in functions."""
    stored = json.loads(token)
    function = from_json(stored)
    return function.with_base(stored.get("base", function.base_name))

"""From a name, or from stored settings, to a function."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from .base import BUILT_IN, Basis, Function, Wavelet


def resolve(function: str | Function) -> Function:
    """The function that a user named or passed."""
    if isinstance(function, str):
        if function not in BUILT_IN:
            raise ValueError(f"expected a function among {', '.join(sorted(BUILT_IN))}, got {function!r}")
        return BUILT_IN[function]()
    if not isinstance(function, Basis | Wavelet):
        raise TypeError(f"expected a function's name, or an instance of Basis or Wavelet, got {function!r}")
    return function


def from_json(stored: dict[str, Any], own: Iterable[Function | type[Function]] = ()) -> Function:
    """The inverse of `Function.to_json`. A user's function is looked up by name in `own`."""
    name, settings = stored["name"], stored["settings"]
    if stored["built_in"]:
        return type(resolve(name))(**settings)
    for function in own:
        if function.name == name:
            if isinstance(function, type):
                return function(**settings)
            return function.replace(**settings) if settings else function
    raise ValueError(f"the model uses your own function {name!r}; pass it as functions=[{name}()]")


@functools.lru_cache(maxsize=256)
def from_token(token: str) -> Function:
    """The inverse of `Function.token`, for built-in functions."""
    return from_json(json.loads(token))

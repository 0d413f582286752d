"""The settings in a `state_dict()`, so that weights never land in a model that computes otherwise."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..functions import Function, GridBasis
from .spec import NetworkSpec

KEY = "_extra_state"

# These only say how a model started or trains. Where a grid now lies is in its tensors.
_INCIDENTAL = ("kind", "init", "gain", "dropout")


def _settings(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Pairs such as `("stages.0.combine", "sum")`. Without defaults, so new fields spare old states."""
    if isinstance(value, Function):
        yield path, value.name if value.built_in else f"your {value.name}"
        for name, setting in value.settings().items():
            if not (name == "grid_range" and isinstance(value, GridBasis)):
                yield f"{path}.{name}", setting
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            part = getattr(value, field.name)
            if field.name not in _INCIDENTAL and part != field.default:
                yield from _settings(part, f"{path}.{field.name}")
    elif isinstance(value, tuple):
        for k, part in enumerate(value):
            yield from _settings(part, f"{path}.{k}")
    else:
        yield path, value


def _text(spec: NetworkSpec) -> str:
    return json.dumps(dict(_settings(spec.stages, "stages")), separators=(",", ":"))


def encode(spec: NetworkSpec, device: torch.device) -> Tensor:
    """JSON, a byte in each element, which survives the casting and averaging that people do to states."""
    return torch.tensor(list(_text(spec).encode()), dtype=torch.int32, device=device)


def check(state: Any, spec: NetworkSpec) -> None:
    """Raise unless `state` is what `encode` makes of a network that computes what `spec` does."""
    try:
        stored = dict(json.loads(bytes(round(code) for code in state.tolist())))
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise RuntimeError(
            f"expected the state's {KEY!r} to hold a KAN's settings, but it is damaged"
        ) from error
    own = json.loads(_text(spec))
    differences = [
        f"{path} is {stored.get(path, 'unset')} in the state and {own.get(path, 'unset')} here"
        for path in own | stored
        if stored.get(path) != own.get(path)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise RuntimeError(
            f"the state is from a model with other settings: {'; '.join(differences[:3])}{more}. "
            "Build the model as that one was, or use fckan_kernels.save and load, which keep the settings"
        )

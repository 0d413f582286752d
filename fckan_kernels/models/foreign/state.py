"""Another library's `state_dict()`, read so that no entry can go unnoticed."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

WRAPPERS = ("module", "_orig_mod")  # DDP and torch.compile


def _listed(keys: list[str]) -> str:
    return ", ".join(keys[:8]) + (f" and {len(keys) - 8} more" if len(keys) > 8 else "")


class State:
    """The tensors by name, without the wrappers' prefixes, and a record of those that were read."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.tensors: dict[str, Tensor] = {}
        for key, value in state.items():
            name = ".".join(part for part in str(key).split(".") if part not in WRAPPERS)
            if not isinstance(value, Tensor | np.ndarray):
                raise ValueError(f"expected {key} to be a tensor, got {type(value).__name__}")
            if name in self.tensors:
                raise ValueError(f"the key {name} is there twice, under different prefixes")
            self.tensors[name] = value if isinstance(value, Tensor) else torch.tensor(value)
        self._read: set[str] = set()

    def layers(self, container: str = "layers") -> list["Layer"]:
        """The layers under `container.0.`, `container.1.` and so on, or else the state as one bare layer."""
        found = {match[1] for key in self.tensors if (match := re.match(rf"{container}\.(\d+)\.", key))}
        return [Layer(self, f"{container}.{depth}.") for depth in range(len(found))] or [Layer(self, "")]

    def take(self, key: str, *shape: int | None) -> Tensor:
        """The tensor, which must have this shape; `None` stands for any size."""
        if key not in self.tensors:
            unread = self._unread()
            raise ValueError(
                f"missing key {key}" + (f" (keys not yet read: {_listed(unread)})" if unread else "")
            )
        tensor = self.tensors[key]
        if tensor.dim() != len(shape) or any(
            size not in (None, found) or not found for size, found in zip(shape, tensor.shape, strict=True)
        ):
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise ValueError(f"expected {key} of shape [{expected}], got {list(tensor.shape)}")
        if not (
            tensor.is_floating_point() or key.endswith(("num_batches_tracked", "arange", "grid", "mask"))
        ):
            raise ValueError(f"expected {key} to hold floating-point values, got {tensor.dtype}")
        self._read.add(key)
        return tensor

    def _unread(self) -> list[str]:
        return [key for key in self.tensors if key not in self._read]

    def check_all_read(self) -> None:
        if unread := self._unread():
            raise ValueError(f"unknown keys {_listed(unread)}")

    def factory(self) -> dict[str, Any]:
        """The device of the weights, and the narrowest dtype that holds them all."""
        weights = [t for key, t in self.tensors.items() if t.is_floating_point() and not key.endswith("grid")]
        dtype = functools.reduce(torch.promote_types, {weight.dtype for weight in weights})
        return {"device": weights[0].device, "dtype": dtype}


class Layer:
    """The part of a state under one prefix."""

    def __init__(self, state: State, prefix: str) -> None:
        self.state, self.prefix = state, prefix

    def has(self, start: str) -> bool:
        return any(key.startswith(self.prefix + start) for key in self.state.tensors)

    def take(self, key: str, *shape: int | None) -> Tensor:
        return self.state.take(self.prefix + key, *shape)

    def norm(self, inputs: int) -> dict[str, Tensor]:
        """The layer's LayerNorm tensors, under the names that they have inside a block."""
        return {f"norm.{name}": self.take(f"layernorm.{name}", inputs) for name in ("weight", "bias")}

    def flat_weight(self, key: str, inputs: int | None, coefficients: int, outputs: int | None) -> Tensor:
        """A weight kept as `[out, in · coefficients]`, as our `[in, coefficients, out]`."""
        weight = self.take(key, outputs, inputs and inputs * coefficients)
        if weight.shape[1] % coefficients:
            raise ValueError(
                f"expected {self.prefix}{key} to have {coefficients} columns for each input, "
                f"got {weight.shape[1]}"
            )
        return weight.T.unflatten(0, (-1, coefficients))

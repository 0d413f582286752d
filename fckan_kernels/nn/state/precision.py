"""Buffers that half precision must not round: bfloat16 knots give 79 % error on a grid of 50."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ..._torch import is_fake
from .parameters import buffer

BITS = "bits"


def full_precision(dtype: torch.dtype | None) -> torch.dtype:
    """The dtype that knots and similar buffers have in a model of `dtype`."""
    return torch.promote_types(dtype or torch.get_default_dtype(), torch.float32)


def at_least_float32(factory: dict[str, Any]) -> dict[str, Any]:
    return factory | {"dtype": full_precision(factory.get("dtype"))}


def _places(device: torch.device) -> Tensor:
    return torch.arange(32, dtype=torch.int32, device=device)


def _to_bits(tensors: Iterable[Tensor]) -> Tensor:
    """The float32 bits of the tensors, put side by side, as `[rows, columns, 32]` booleans."""
    parts = [tensor.detach().float() for tensor in tensors]
    # transformers 4 loads a module one tensor at a time, so only some of them may have values yet.
    if fakes := list(filter(is_fake, parts)):
        columns = sum(part.shape[1:].numel() for part in parts)
        return fakes[0].new_empty(len(fakes[0]), columns, 32, dtype=torch.bool)
    values = torch.column_stack(parts)
    return (values.view(torch.int32)[..., None] >> _places(values.device) & 1).bool()


def _from_bits(bits: Tensor) -> Tensor:
    return ((bits != 0).int() << _places(bits.device)).sum(-1, dtype=torch.int32).view(torch.float32)


def _unrounded(values: Tensor, exact: Tensor) -> Tensor:
    """`exact` if `values` are what half precision makes of it, else `values`; in at least float32."""
    rounded = (values == exact.bfloat16()).all() | (values == exact.half()).all()
    return torch.where(rounded, exact, values.to(full_precision(values.dtype)))


class FullPrecision(nn.Module):
    """A module whose `EXACT` buffers, which have equally many rows, stay in at least float32.

    A cast of a state dict, or FSDP's of the buffers, does not ask the module. So `bits` holds the float32
    values once more, as booleans, which no cast or average changes. They are used only to undo a rounding.
    """

    EXACT: ClassVar[tuple[str, ...]]

    def _exact(self) -> dict[str, Tensor]:
        return {name: tensor for name in self.EXACT if (tensor := self._buffers.get(name)) is not None}

    def _unrounded(self) -> dict[str, Tensor]:
        tensors = self._exact()
        parts = _from_bits(buffer(self, BITS)).split([each[0].numel() for each in tensors.values()], dim=1)
        return {
            name: _unrounded(tensor, part.to(tensor.device).reshape(tensor.shape))
            for (name, tensor), part in zip(tensors.items(), parts, strict=True)
        }

    @torch.inference_mode(False)
    def record(self) -> None:
        """Call this after registering the buffers, and after writing to them."""
        self.register_buffer(BITS, _to_bits(self._exact().values()))

    @torch.inference_mode(False)
    def restore(self) -> None:
        """After a load: undo any rounding of the buffers, and record them."""
        if not any(map(is_fake, [self.get_buffer(BITS), *self._exact().values()])):
            for name, values in self._unrounded().items():
                held = self.get_buffer(name)
                if held.dtype != values.dtype or not held.equal(values):
                    setattr(self, name, values)
        self.record()

    def read(self, name: str) -> Tensor:
        """One of the buffers, for a forward pass."""
        tensor = buffer(self, name)
        return tensor if tensor.dtype.itemsize >= 4 else self._unrounded()[name]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self._exact()
        super()._apply(fn, recurse)
        for name, after in self._exact().items():
            if after.dtype.itemsize < 4:
                source = after if before[name].is_meta else before[name]
                setattr(self, name, source.to(after.device, torch.float32))
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:  # tracers ask for the tensors themselves
            tensors = self._exact()
            if any(tensor.dtype.itemsize < 4 for tensor in tensors.values()):
                tensors = self._unrounded()
                destination.update({prefix + name: tensor for name, tensor in tensors.items()})
            destination[prefix + BITS] = _to_bits(tensors.values())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        given, key = [state.get(prefix + name) for name in self._exact()], prefix + BITS
        state[key] = state[key] != 0 if key in state else self._bits_for(given)
        super()._load_from_state_dict(state, prefix, *arguments)
        self.restore()

    def _bits_for(self, given: list[Any]) -> Tensor:
        """The bits for a state that has none: a model file, or a state of 0.1.0.

        If the `given` buffers are in half precision, this module's own may be what they were rounded from.
        """
        own = list(self._exact().values())
        if [getattr(each, "shape", None) for each in given] != [each.shape for each in own]:
            return self.get_buffer(BITS)
        return _to_bits(own if given[0].dtype.itemsize < 4 and not own[0].is_meta else given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if BITS not in self._buffers:  # 0.1.0 had none
            self.record()

"""The one place where tensors become addresses: the C++ trusts whatever passes here."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ._kernels import INSTRUCTION_SETS

_CPU = torch.device("cpu")
_active = [next(iter(INSTRUCTION_SETS.values()))]


def instruction_sets() -> list[str]:
    """Those that this processor runs. The first is the default."""
    return list(INSTRUCTION_SETS)


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Force an instruction set in all threads, for tests and benchmarks."""
    if name not in INSTRUCTION_SETS:
        raise ValueError(f"expected an instruction set among {', '.join(INSTRUCTION_SETS)}, got {name!r}")
    previous, _active[0] = _active[0], INSTRUCTION_SETS[name]
    try:
        yield
    finally:
        _active[0] = previous


class Launch:
    """The arguments of one kernel call whose result has `dtype`. It keeps their copies alive."""

    __slots__ = ("_kept", "dtype", "kernels")

    def __init__(self, dtype: torch.dtype) -> None:
        double = dtype is torch.float64
        self.dtype = dtype if double else torch.float32
        self.kernels = _active[0][double]
        self._kept: list[Tensor] = []

    def read(self, name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> int:
        """The address of `tensor`, contiguous and in the kernel's precision; 0 for `None`."""
        if tensor is None:
            return 0
        if tensor.shape != shape or not tensor.is_cpu:
            raise ValueError(
                f"expected {name} to have shape {list(shape)} on the CPU, "
                f"got {list(tensor.shape)} on {tensor.device}"
            )
        if tensor.dtype is not self.dtype or not tensor.is_contiguous() or tensor.is_neg():
            tensor = tensor.to(self.dtype, memory_format=torch.contiguous_format, copy=True)
            self._kept.append(tensor)
        address = tensor.data_ptr()
        if not address and tensor.numel():
            raise ValueError(f"expected {name} to hold data, but its storage is empty")
        return address

    def result(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(*shape, dtype=self.dtype, device=_CPU)

    def gradient(self, of: Tensor | None, needed: bool, rows: int) -> Tensor | None:
        """Memory for a gradient. No kernel runs on an empty batch, so then it is zero."""
        if of is None or not needed:
            return None
        return self.result(of.shape) if rows else self.result(of.shape).zero_()


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def narrowed(gradients: list[Tensor | None], of: tuple[Tensor | None, ...]) -> list[Tensor | None]:
    """Each gradient in the dtype of what it is the gradient of."""
    return [
        gradient
        if gradient is None or source is None or gradient.dtype is source.dtype
        else gradient.to(source.dtype)
        for gradient, source in zip(gradients, of, strict=True)
    ]

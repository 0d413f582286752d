"""Launching a kernel cheaply, and what the launchers share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

INTERPRETED = bool(triton.knobs.runtime.interpret)
DEVICE_TYPES = ("cuda", "cpu") if INTERPRETED else ("cuda",)

TYPES = {
    torch.float64: tl.float64,
    torch.float32: tl.float32,
    torch.bfloat16: tl.bfloat16,
    torch.float16: tl.float16,
}

# A kernel whose run-time sizes never cause another compilation.
kernel = triton.jit(do_not_specialize=["rows", "span", "splits"])


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a result of `dtype` is computed in."""
    return dtype if dtype is torch.float64 else torch.float32


def contiguous(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _specialization(pointers: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that Triton's choice of a compiled kernel reads from tensors, and from tuples of them."""
    found: list[Any] = []
    for each in pointers:
        if type(each) is tuple:
            found.append(_specialization(each))
        else:
            found.append(None if each is None else (each.dtype, each.data_ptr() & 15))
    return tuple(found)


class Launch:
    """A kernel with everything bound except its leading tensor arguments, of which the first is not `None`.

    Triton works out which compiled kernel to run from every argument at every launch, which takes longer
    than a small layer's arithmetic. Here only the tensors can change, so only they are looked at.
    """

    def __init__(
        self, kernel: Any, programs: int, *arguments: Any, splits: int = 1, warps: int = 4, stages: int = 1
    ) -> None:
        self.kernel, self.arguments, self.splits = kernel, arguments, splits
        self.grid = (programs, splits, 1)
        self.options = {"num_warps": warps, "num_stages": stages}
        self.compiled: dict[Any, Any] = {}

    def __call__(self, *pointers: Any) -> None:
        device = pointers[0].get_device()
        key = (device, _specialization(pointers))
        with torch.cuda.device(device):
            if compiled := self.compiled.get(key):
                # As Inductor launches: with no profiler's hooks, which would cost more than the rest.
                where = (
                    driver.active.get_current_stream(device),
                    compiled.function,
                    compiled.packed_metadata,
                )
                compiled.run(*self.grid, *where, None, None, None, *pointers, *self.arguments)
            else:  # always, in the interpreter, which compiles nothing
                self.compiled[key] = self.kernel[self.grid](*pointers, *self.arguments, **self.options)

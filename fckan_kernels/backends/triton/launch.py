"""Launching a kernel cheaply, and what the launchers share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .hardware import safe_stages
from .internals import relauncher

TYPES = {
    torch.float64: tl.float64,
    torch.float32: tl.float32,
    torch.bfloat16: tl.bfloat16,
    torch.float16: tl.float16,
}

# The decorator of our kernels. A new value of one of these run-time sizes does not compile the kernel again.
kernel = triton.jit(do_not_specialize=["rows", "span", "splits"])


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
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
    """A kernel with everything bound except its tensors, of which the first is not `None`.

    A kernel takes `task` (see `memory.program`), its tensors, its `sizes`, of which the first is the number
    of rows, and then its `constants`.

    Triton works out which compiled kernel to run from every argument at every launch, which takes longer
    than a small layer's arithmetic. Here only the tensors can change, so only they are looked at.
    """

    groups = None  # see `groups.Grouped`

    def __init__(
        self,
        kernel: Any,
        programs: int,
        sizes: tuple[Any, ...],
        constants: tuple[Any, ...],
        splits: int = 1,
        warps: int = 4,
        stages: int = 1,
    ) -> None:
        self.kernel, self.sizes, self.constants = kernel, sizes, constants
        self.programs, self.splits, self.warps, self.stages = programs, splits, warps, stages
        self._arguments = (*sizes, *constants)
        self._relaunchers: dict[Any, Any] = {}

    def __call__(self, *pointers: Any) -> None:
        first = pointers[0]
        device = (first[0] if type(first) is tuple else first).get_device()
        key = (device, _specialization(pointers))
        with torch.cuda.device(device):
            if relaunch := self._relaunchers.get(key):
                relaunch(None, *pointers, *self._arguments)
            else:
                grid = (self.programs, self.splits, 1)
                options = {"num_warps": self.warps, "num_stages": safe_stages(self.stages)}
                compiled = self.kernel[grid](None, *pointers, *self._arguments, **options)
                self._relaunchers[key] = relauncher(compiled, grid, device)

"""Calls a backend's operator on poisoned memory, and compares the result with the reference's."""

import os
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from fckan_kernels.backends import reference
from fckan_kernels.ops.dispatch import serves
from tests.closeness import assert_as_accurate

F64, F32, BF16, F16 = torch.float64, torch.float32, torch.bfloat16, torch.float16
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
BAND = 256  # elements either side of a buffer; a multiple of every alignment that a kernel may want

LAYOUTS = {
    "transposed": lambda t: banded(t.permute(*range(t.dim())[::-1]))[0].permute(*range(t.dim())[::-1]),
    "sliced": lambda t: banded(torch.stack([t, t * torch.nan], -1))[0][..., 0],
    "misaligned": lambda t: banded(t, BAND + 1)[0],
    "expanded": lambda t: banded(t[:1])[0].expand_as(t),
    "contiguous": lambda t: banded(t)[0],
}


def large(*values):
    """A case that would take the interpreter too long."""
    return pytest.param(*values, marks=[pytest.mark.slow] if INTERPRETED else [])


def label(value):
    """A parameter's part of a test's name."""
    if isinstance(value, tuple):
        return "x".join(map(label, value))
    return str(value).removeprefix("torch.")


def banded(tensor, band=BAND):
    """A contiguous copy of `tensor` with NaN either side of it, and those two bands."""
    memory = tensor.new_full((tensor.numel() + 2 * band,), torch.nan)
    return memory[band:-band].view(tensor.shape).copy_(tensor), (memory[:band], memory[-band:])


class PoisonedBuffers(TorchFunctionMode):
    """Fresh buffers hold NaN, so an unwritten element shows, and have bands, so a stray write does."""

    def __init__(self):
        super().__init__()
        self.bands = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.empty, torch.empty_like, torch.Tensor.new_empty) and result.is_floating_point():
            assert result.is_contiguous()
            result, bands = banded(result.fill_(torch.nan))
            self.bands += bands
        return result


@dataclass
class Target:
    backend: Any
    device: str

    def require(self, operator, function, derivative=0, grouped=False):
        if not serves(self.backend, operator, function, derivative, grouped):
            pytest.skip("this backend leaves the call to the reference")

    def call(self, operator, *arguments, layout="contiguous"):
        """The results of `operator` (such as `"combine.forward"`) as a list, on the CPU."""
        placed = tree_map_only(torch.Tensor, lambda t: LAYOUTS[layout](t.to(self.device)), arguments)
        with PoisonedBuffers() as buffers:
            results = call(self.backend, operator, placed)
        assert all(band.isnan().all() for band in buffers.bands), f"{operator} wrote outside a buffer"
        assert all(result is None or result.is_contiguous() for result in results)
        # Inductor asserts that an operator's results are aligned to 16 bytes within their storage.
        assert not any(each.storage_offset() * each.itemsize % 16 for each in results if each is not None)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

    def check(self, operator, *arguments, layout="contiguous", precision=None):
        """`operator` is as accurate as the reference, in `precision` if that is below a result's own."""
        actual = self.call(operator, *arguments, layout=layout)
        if layout == "expanded":
            arguments = tree_map_only(torch.Tensor, LAYOUTS[layout], arguments)
        plain = call(reference, operator, tree_map_only(torch.Tensor, torch.Tensor.contiguous, arguments))
        wide = tree_map_only(torch.Tensor, lambda t: t.double().contiguous(), arguments)
        exact = call(reference, operator, tree_map_only(torch.dtype, lambda _: F64, wide))
        for k, (ours, theirs, truth) in enumerate(zip(actual, plain, exact, strict=True)):
            if precision is not None and truth is not None:
                assert ours.dtype == theirs.dtype
                if torch.finfo(precision).eps > torch.finfo(ours.dtype).eps:
                    ours, theirs = ours.to(precision), theirs.to(precision)
            assert_as_accurate(ours, theirs, truth, f"{operator}[{k}]")
        return actual


def call(backend, operator, arguments):
    module, name = operator.split(".")
    results = getattr(getattr(backend, module), name)(*arguments)
    return [results] if name == "forward" else list(results)


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        assert a is b is None or torch.equal(a, b)

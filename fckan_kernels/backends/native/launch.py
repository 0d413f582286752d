"""Which kernels serve a call, and the memory for its results. `python/arguments.h` checks its tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ...functions import Basis
from ._kernels import BASES, INSTRUCTION_SETS

_CPU = torch.device("cpu")
_active = [next(iter(INSTRUCTION_SETS.values()))]


def instruction_sets() -> list[str]:
    """The instruction sets that this processor supports. The first is the default."""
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


def select(dtype: torch.dtype) -> tuple[Any, torch.dtype]:
    """The kernels for a result of `dtype`, and the precision that they work in."""
    return (_active[0][1], dtype) if dtype is torch.float64 else (_active[0][0], torch.float32)


def basis_settings(function: Basis) -> tuple[int, int, int, bool, int, int]:
    """The kernels' arguments: `(code in BASES, coefficients, order, uneven, base's code, grid columns)`."""
    order, uneven = getattr(function, "spline_order", 0), getattr(function, "uneven", False)
    base, columns = BASES[function.base_name], getattr(function, "grid_columns", 0)
    return BASES[function.name], function.coefficients, order, uneven, base, columns


def sizes(x: Tensor) -> tuple[int, ...]:
    """`(groups, rows, features)` of `x`. The groups are -1 if it has no such axis."""
    shape = x.shape
    return (-1, *shape) if len(shape) == 2 else shape


def output(rows: int, outputs: int, precision: torch.dtype, groups: int = -1) -> Tensor:
    if groups < 0:
        return torch.empty(rows, outputs, dtype=precision, device=_CPU)
    return torch.empty(groups, rows, outputs, dtype=precision, device=_CPU)


def gradients(sources: Sequence[Tensor | None], rows: int, precision: torch.dtype) -> list[Tensor | None]:
    """Memory for the gradient of each source that is not `None`.

    It is zeroed if there are no rows, since no kernel runs on an empty batch.
    """
    found = [
        None
        if each is None
        else torch.empty_like(each)  # half the cost of passing the shape, dtype and device
        if each.dtype is precision and each.is_contiguous()
        else torch.empty(each.shape, dtype=precision, device=_CPU)
        for each in sources
    ]
    return found if rows else [None if each is None else each.zero_() for each in found]


def narrowed(found: list[Tensor | None], sources: Sequence[Any]) -> list[Tensor | None]:
    """Each gradient in the dtype of its source."""
    return [
        each if each is None or each.dtype is source.dtype else each.to(source.dtype)
        for each, source in zip(found, sources, strict=True)
    ]

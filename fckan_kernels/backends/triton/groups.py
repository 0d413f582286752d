# mypy: allow-untyped-defs
"""Any kernel on tensors that have a leading axis of groups: each program gets one group's pointers."""

import math
from typing import Any

import triton.language as tl
from torch import Tensor

from .calls import Numbers, Pointer, call, described, number, several
from .launch import Launch, contiguous, kernel


@kernel
def _run_groups(task, tensors, rows, numbers, JOB: tl.constexpr):
    """`rows` is not read: the job's own sizes are among the `numbers`."""
    programs = number(numbers, JOB.programs)
    group = (tl.program_id(0) // programs).to(tl.int64)
    call((tl.program_id(0) % programs, tl.program_id(1)), tensors, numbers, rows, group, 0, JOB)


def _strides(pointers: tuple[Any, ...], tensors: list[Tensor]) -> tuple[Any, ...]:
    """Each tensor's stride between groups, nested as `pointers` are. Appends the tensors to `tensors`."""
    found: list[Any] = []
    for each in pointers:
        if type(each) is tuple:
            found.append(_strides(each, tensors))
        elif each is None:
            found.append(None)
        else:
            found.append(each.stride(0))
            tensors.append(each)
    return tuple(found)


class Grouped:
    """A `Launch` for one group, repeated for all. Call it like that launch, on tensors with a group axis."""

    def __init__(self, launch: Launch, groups: int) -> None:
        self.launch, self.groups, self.splits = launch, groups, launch.splits
        self._by_strides: dict[tuple[Any, ...], Launch] = {}

    def _bind(self, strides: tuple[Any, ...]) -> Launch:
        one, numbers, places = self.launch, Numbers(), iter(range(2**31))

        def pointer(stride: Any) -> Any:
            if stride is None or type(stride) is tuple:
                return stride and several(map(pointer, stride))
            unit = math.gcd(stride, 16)  # a constant factor tells the compiler the alignment
            return Pointer(next(places), per_block=unit, block_stride=numbers.add(stride // unit))

        arguments = (*map(pointer, strides), *map(numbers.argument, one.sizes))
        job = described(
            kernel=one.kernel,
            arguments=arguments,
            constants=one.constants,
            programs=numbers.add(one.programs),
        )
        programs, sizes = self.groups * one.programs, (0, tuple(numbers.scaled))
        return Launch(_run_groups, programs, sizes, (job,), one.splits, one.warps, one.stages)

    def __call__(self, *pointers: Any) -> None:
        tensors: list[Tensor] = []
        strides = _strides(pointers, tensors)
        if strides not in self._by_strides:
            self._by_strides[strides] = self._bind(strides)
        self._by_strides[strides](tuple(tensors))


def for_groups(launch: Launch, groups: int | None) -> Launch | Grouped:
    return launch if groups is None else Grouped(launch, groups)


def count_groups(x: Tensor) -> int | None:
    """The number of groups in an operator's input, or `None` if it is `[rows, features]`."""
    return x.shape[0] if x.dim() == 3 else None


def _contiguous_in_groups(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() or tensor[0].is_contiguous():
        return tensor
    return tensor.contiguous() if tensor.stride(0) else tensor[:1].contiguous().expand_as(tensor)


def laid_out(groups: int | None, *tensors: Tensor | None) -> list[Any]:
    """Each tensor made contiguous or, with groups, contiguous within each group.

    A tensor that all groups share, with a stride of 0, is not copied for each.
    """
    if groups is None:
        return contiguous(*tensors)
    return [None if tensor is None else _contiguous_in_groups(tensor) for tensor in tensors]

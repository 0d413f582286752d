"""Puts jobs into as few launches as their order allows, and their intermediate results into one buffer.

Every element is written once, by one job, before any job reads it. A job goes into the launch after the
last one that writes what it reads, or into that same launch if both jobs are in its chain and the data stays
within a block of rows. So no program waits on another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .calls import Described, Number, Numbers, Pointer, described, several
from .launch import Launch
from .plan_kernel import run_jobs
from .plan_tiles import WARPS, chain_height
from .tiles import blocks

ALIGNMENT = 16  # elements


@dataclass(eq=False)
class Buffer:
    """A stack of `parts` matrices of `[rows, size]` or, if not `by_row`, of `parts` tensors of `size`."""

    size: int
    by_row: bool
    parts: int = 1
    tensor: int | None = None
    """The index of the pass's tensor that holds the buffer, or `None` if the scratch tensor does."""
    after: int = 0
    """How many columns of other values come before it in that tensor."""
    by_block: bool = False
    """Whether each block of a chain writes one of the parts."""
    writer: "Job | None" = None


@dataclass(eq=False)
class Job:
    launch: Launch
    """The launch for all the rows or, in a chain, for one block of them."""
    buffers: Sequence[Any]
    chained: bool
    level: int


def _flat(nested: Sequence[Any]) -> Iterator[Buffer]:
    for each in nested:
        if each is not None:
            yield from _flat(each) if type(each) is tuple else (each,)


class Schedule:
    """The jobs of one pass over `rows` rows, added in an order in which they could run."""

    def __init__(self, rows: int) -> None:
        self.rows, self.height = rows, chain_height(rows)
        self.blocks = blocks(rows, self.height)
        self.jobs: list[Job] = []

    def add(self, launch: Launch, reads: Sequence[Any], writes: Sequence[Any], chained: bool = True) -> None:
        """Add a job whose kernel takes `(*reads, *writes)`. Each is a buffer, a tuple of them, or `None`."""
        assert launch.warps == WARPS and not (chained and launch.splits > 1)
        level = max(
            (
                buffer.writer.level + (not (chained and buffer.writer.chained and buffer.by_row))
                for buffer in _flat(reads)
                if buffer.writer is not None
            ),
            default=0,
        )
        job = Job(launch, (*reads, *writes), chained, level)
        self.jobs.append(job)
        for buffer in _flat(writes):
            buffer.by_block = chained and not buffer.by_row
            buffer.parts = self.blocks if buffer.by_block else launch.splits
            # Several jobs write one buffer only when they are copies, which are all in chains. `writer` is
            # the one at the latest level.
            if buffer.writer is None or buffer.writer.level <= level:
                buffer.writer = job


class _SharedLaunch:
    """The jobs of one level, as one launch. `tensor_indices` lists the pass's tensors that they use."""

    def __init__(self, schedule: Schedule, jobs: list[Job], scratch: int, offsets: dict[Buffer, int]) -> None:
        self._rows, self._scratch, self._offsets = schedule.rows, scratch, offsets
        self.tensor_indices: list[int] = []
        self._numbers = Numbers()
        self._offset_numbers: dict[Buffer, int] = {}
        chain = tuple(self._job(job) for job in jobs if job.chained)
        others, programs = [], schedule.blocks if chain else 0
        for job in jobs:
            if not job.chained:
                start, programs = programs, programs + job.launch.programs * job.launch.splits
                others.append(self._job(job, start=self._numbers.add(start), end=self._numbers.add(programs)))
        sizes = (schedule.rows, schedule.height, tuple(self._numbers.scaled))
        stages = 1 if chain else max(job.launch.stages for job in jobs)
        constant = described(jobs=(*chain, *others), chained=len(chain), count=len(jobs))
        self.launch = Launch(run_jobs, programs, sizes, (constant,), 1, WARPS, stages)

    def _pointer(self, buffer: Any, chained: bool) -> Any:
        if buffer is None or type(buffer) is tuple:
            return buffer and several(self._pointer(each, chained) for each in buffer)
        if buffer.tensor is None:
            index, offset, unit = self._scratch, self._offsets[buffer] // ALIGNMENT, ALIGNMENT
        else:
            index, offset, unit = buffer.tensor, self._rows, buffer.after
        if index not in self.tensor_indices:
            self.tensor_indices.append(index)
        if unit and buffer not in self._offset_numbers:
            self._offset_numbers[buffer] = self._numbers.add(offset)
        per_row, per_block = (buffer.size * (chained and moves) for moves in (buffer.by_row, buffer.by_block))
        position = self.tensor_indices.index(index)
        return Pointer(position, self._offset_numbers.get(buffer), unit, per_row, per_block)

    def _job(self, job: Job, **more: int) -> Described:
        launch = job.launch
        pointers = [self._pointer(buffer, job.chained) for buffer in job.buffers]
        rows = Number(None) if job.chained else self._numbers.argument(launch.sizes[0])
        return described(
            kernel=launch.kernel,
            arguments=(*pointers, rows, *map(self._numbers.argument, launch.sizes[1:])),
            constants=launch.constants,
            programs=self._numbers.add(launch.programs),
            **more,
        )


class Launches:
    """A finished schedule. Its pass has `count` tensors, and then a scratch buffer of `scratch_size`."""

    def __init__(self, schedule: Schedule, count: int) -> None:
        self.schedule, self.scratch_size = schedule, 0
        offsets: dict[Buffer, int] = {}
        for buffer in _flat([job.buffers for job in schedule.jobs]):
            if buffer.tensor is None and buffer not in offsets:
                offsets[buffer] = self.scratch_size
                size = buffer.parts * buffer.size * (schedule.rows if buffer.by_row else 1)
                self.scratch_size += ALIGNMENT * blocks(size, ALIGNMENT)
        self.shared = [
            _SharedLaunch(schedule, [job for job in schedule.jobs if job.level == level], count, offsets)
            for level in sorted({job.level for job in schedule.jobs})
        ]

    def __call__(self, tensors: Sequence[Tensor | None]) -> None:
        for shared in self.shared:
            shared.launch(tuple([tensors[index] for index in shared.tensor_indices]))

# mypy: allow-untyped-defs
"""One launch that runs several kernels, each called as a function.

The first programs each take a block of rows through a *chain* of jobs. They get pointers to their own rows
and the number of those rows, so no program touches another's. A barrier after each job lets the next job read
its results. The other programs are divided among jobs that depend on nothing else in the launch.
"""

import triton
import triton.language as tl

from .calls import call, number
from .launch import kernel


@triton.jit
def _run_chain(tensors, numbers, rows, height, JOBS: tl.constexpr):
    block = tl.program_id(0).to(tl.int64)
    first_row = block * height
    own_rows = tl.minimum(rows - first_row, height).to(tl.int32)
    for k in tl.static_range(JOBS.chained):
        if k > 0:
            tl.debug_barrier()
        for tile in range(number(numbers, JOBS.jobs[k].programs)):
            task = (tl.cast(tile, tl.int32), tl.cast(0, tl.int32))
            call(task, tensors, numbers, own_rows, block, first_row, JOBS.jobs[k])


@triton.jit
def _run_job(tensors, numbers, rows, JOB: tl.constexpr):
    if (tl.program_id(0) >= number(numbers, JOB.start)) & (tl.program_id(0) < number(numbers, JOB.end)):
        own, programs = tl.program_id(0) - number(numbers, JOB.start), number(numbers, JOB.programs)
        call((own % programs, own // programs), tensors, numbers, rows, 0, 0, JOB)


@kernel
def run_jobs(task, tensors, rows, span, numbers, JOBS: tl.constexpr):
    """The first `JOBS.chained` of the `JOBS.count` jobs are the chain, whose blocks have `span` rows."""
    if JOBS.chained:  # noqa: SIM102 (a compile-time test; the next is made at run time)
        if tl.program_id(0) < tl.cdiv(rows, span):
            _run_chain(tensors, numbers, rows, span, JOBS)
    for k in tl.static_range(JOBS.chained, JOBS.count):
        _run_job(tensors, numbers, rows, JOBS.jobs[k])

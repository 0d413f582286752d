"""Seconds and peak memory of the calls that analyse a model.

    python -m bench.analysis [--memory-only] [--quick]

Each call gets a fresh model, after one call that loads the libraries. Prints a Markdown table.
"""

import argparse
import functools
import io
import timeit

import torch

import fckan_kernels as fk

from .measure import peak_bytes

CALLS = {
    "`fit_grid`": lambda model, x, grid: fk.fit_grid(model, x),
    "`refine` to twice the grid": lambda model, x, grid: fk.refine(model, x, 2 * grid),
    "`regularization` and its backward pass": lambda model, x, grid: fk.regularization(model, x).backward(),
    "`importance`": lambda model, x, grid: fk.importance(model, x),
    "`prune`": lambda model, x, grid: fk.prune(model, x),
    "`plot` and its PNG": lambda model, x, grid: fk.plot(model, x).savefig(io.BytesIO()),
}
# The class, its widths, the grid size and the number of rows.
JOBS = [
    (fk.KAN, [2, 5, 1], 5, 1000),
    (fk.FCKAN, [784, 64, 10], 5, 10_000),
    (fk.KAN, [784, 64, 10], 100, 10_000),
]


def step(call, kind, widths, grid, rows):
    torch.manual_seed(0)
    return functools.partial(call, kind(widths, grid_size=grid), torch.randn(rows, widths[0]) / 2, grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-only", action="store_true")
    parser.add_argument("--quick", action="store_true", help="only the small model")
    arguments = parser.parse_args()
    timed, jobs = not arguments.memory_only, JOBS[:1] if arguments.quick else JOBS
    titles = [f"`{kind.__name__}({widths})`, grid {grid}, {rows:,} rows" for kind, widths, grid, rows in jobs]
    print("| Call | " + " | ".join(titles) + " |\n" + "| --- " * (1 + len(jobs)) + "|")
    for name, call in CALLS.items():
        step(call, *JOBS[0])()
        cells = []
        for job in jobs:
            seconds = f"{timeit.timeit(step(call, *job), number=1):.2g} s, " if timed else ""
            cells.append(f"{seconds}{(peak_bytes(step(call, *job)) or 0) / 1e6:.0f} MB")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()

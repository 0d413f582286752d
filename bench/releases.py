"""This checkout against another, on every layer workload: `python -m bench.releases FOLDER`.

FOLDER is a built checkout. Each runs its own `bench/workloads.py` in its own process, and they take turns.
"""

import statistics
import subprocess
import sys
from pathlib import Path

from .workloads import BREADTH, FUNCTIONS, HEADLINE

ROUNDS = 5
WORKER = """
import functools, sys, time
from bench.measure import race
from bench.workloads import BREADTH, FUNCTIONS, HEADLINE

@functools.lru_cache(1)
def step(k):
    workload = (*HEADLINE, *FUNCTIONS, *BREADTH)[k]
    return workload.step(workload.ours())

for line in sys.stdin:
    seconds = race({"ours": step(int(line))}, rounds=2)["ours"]
    time.sleep(0.02)  # until its threads have stopped spinning
    print(seconds, flush=True)
"""


def main(other: str) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    folders = Path(__file__).parents[1], other
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], cwd=folder, **pipes) for folder in folders]

    def seconds(worker: subprocess.Popen, k: int) -> float:
        print(k, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    ratios = []
    for k, workload in enumerate((*HEADLINE, *FUNCTIONS, *BREADTH)):
        turns = [[seconds(worker, k) for worker in workers] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        ratios.append(theirs / ours)
        print(f"| {workload.name} | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {ratios[-1]:.2f}x |", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:])

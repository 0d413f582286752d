"""Launches and the host's time in both passes, with no GPU: `python -m bench.launches`.

The layers take the GPU's route on CPU tensors, and a stand-in driver compiles their kernels and launches
nothing. So the times lack CUDA's own few microseconds a launch, and PyTorch's operators, which the shared
launches do not use, compute on the CPU. The first run spends a minute or two compiling.
"""

import argparse

import torch

from tests.triton import compiler

from .gpu import NETWORKS, step_by_step
from .measure import race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the first network")
    parser.add_argument("--architecture", type=int, default=90)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Work | Launches | Step by step | Host's time | Step by step |\n" + "| --- " * 5 + "|")
    for workload in NETWORKS[: 1 if options.quick else None]:
        with compiler.pretending(options.architecture) as driver:
            models = {"ours": workload.ours(), "steps": step_by_step(workload.ours())}
            steps = {name: workload.step(model) for name, model in models.items()}
            counts = [len(compiler.launches(driver, step)) for step in steps.values()]
            ours, apart = race(steps).values()
        cells = [workload.name, *counts, f"{1e6 * ours:.0f} µs", f"{apart / ours:.1f}x"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

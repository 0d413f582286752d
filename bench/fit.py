"""The time of `fit`'s steps and the error that they reach, beside those of another copy of the package.

    python -m bench.fit [--against FOLDER] [--quick]

`FOLDER` holds a built checkout, such as an earlier release. The two run in turn.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

import fckan_kernels as fk

STEPS, ROWS = 40, 1000


def bump(x):
    return torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)


PROBLEMS = {
    "KAN([2, 5, 1]), exp(sin πx + y²)": (lambda: fk.KAN([2, 5, 1]), bump, 0.0),
    "the same, sparsity=1e-3": (lambda: fk.KAN([2, 5, 1]), bump, 1e-3),
    "KAN([2, 3, 1]), x·y": (lambda: fk.KAN([2, 3, 1]), lambda x: x.prod(1, keepdim=True), 0.0),
    "FCKAN([2, 3, 1]), exp(sin πx + y²)": (lambda: fk.FCKAN([2, 3, 1]), bump, 0.0),
}


def measure(seed):
    """For each problem, the milliseconds of a step and the error on new rows."""
    results = []
    for build, law, sparsity in PROBLEMS.values():
        torch.manual_seed(seed)
        (x, new), model = 2 * torch.rand(2, ROWS, 2) - 1, build()
        fk.fit(build(), x, law(x), steps=2)
        start = time.perf_counter()
        steps = fk.fit(model, x, law(x), steps=STEPS, sparsity=sparsity).steps
        milliseconds = 1e3 * (time.perf_counter() - start) / steps
        results.append((milliseconds, float((model(new).detach() - law(new)).square().mean().sqrt())))
    return results


def run(folder, seed):
    command = [sys.executable, "-P", __file__, "--seed", str(seed)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(folder)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--quick", action="store_true", help="one seed instead of five")
    parser.add_argument("--seed", type=int, help="measure this seed alone, and print JSON")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        return print(json.dumps(measure(arguments.seed)))
    folders = [Path(__file__).parents[1], *filter(None, [arguments.against])]
    runs = [[run(folder, seed) for folder in folders] for seed in range(1 if arguments.quick else 5)]
    print("| Problem | " + " | ".join(["This checkout", "The other"][: len(folders)]) + " |")
    print("| --- " * (1 + len(folders)) + "|")
    for k, name in enumerate(PROBLEMS):
        cells = [
            [statistics.median(each[side][k][part] for each in runs) for part in (0, 1)]
            for side in range(len(folders))
        ]
        print(
            f"| {name} | "
            + " | ".join(f"{ms:.2g} ms a step, error {error:.0e}" for ms, error in cells)
            + " |"
        )


if __name__ == "__main__":
    main()

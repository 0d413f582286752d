"""Seconds to a test RMSE of 3e-4 on exp(sin πx + y²), beside pykan (`pip install pykan pandas pyyaml tqdm`).

python -m bench.discovery
"""

import argparse
import contextlib
import io
import math
import os
import statistics
import tempfile
import time

import numpy as np
import sympy
import torch

import fckan_kernels as fk

TARGET = 3e-4
ROWS, HIDDEN = 1000, 5


class Finished(Exception):
    """Ends pykan's training from inside a step."""


@contextlib.contextmanager
def for_pykan():
    """float64, as its examples use, with its progress bars hidden and its checkpoints out of the way."""
    torch.set_default_dtype(torch.float64)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        os.mkdir("model")  # pruning writes a history there, whatever auto_save says
        try:
            yield
        finally:
            torch.set_default_dtype(torch.float32)


def evaluate(expression, x):
    symbols = sympy.symbols(f"x1:{x.shape[1] + 1}")
    with np.errstate(all="ignore"):
        values = sympy.lambdify(symbols, expression, "numpy")(*x.numpy().T)
    return torch.tensor(np.broadcast_to(np.real(values), len(x)), dtype=torch.float64)[:, None]


def sample(expression, box, seed):
    low, high = torch.tensor(box, dtype=torch.float64).T
    shares = torch.rand(ROWS, len(box), generator=torch.Generator().manual_seed(seed), dtype=low.dtype)
    x = low + (high - low) * shares
    return x, evaluate(expression, x)


def rmse(predicted, y):
    return float((predicted.detach() - y).square().mean().sqrt().nan_to_num(math.inf))


def train_ours(x, y, seed):
    torch.manual_seed(seed)
    model = fk.KAN([2, 5, 1])
    fk.fit(model, x, y, sparsity=1e-3)
    model = fk.prune(model, x)
    fk.fit_grid(model, x)
    fk.refine(model, x, grid_size=20)
    fk.fit(model, x, y, steps=20)
    return model


def train_pykan(data, seed, grids, watch=None):
    """The steps of pykan's introductory notebook. `watch` sees the model after each step past pruning."""
    import kan

    model = kan.KAN([data["train_input"].shape[1], HIDDEN, 1], grid=3, k=3, seed=seed, auto_save=False)
    model.fit(data, opt="LBFGS", steps=50, lamb=0.001)

    def watched():
        watch(model)
        return torch.zeros(())

    model = model.prune()
    for grid in (None, *grids):
        model = model.refine(grid) if grid else model
        model.auto_save = False
        model.fit(data, opt="LBFGS", steps=50, metrics=watch and [watched])
    return model


def dataset(x, y, test_x, test_y):
    return {"train_input": x, "train_label": y, "test_input": test_x, "test_label": test_y}


def time_pykan(data, seed, limit):
    """Seconds until its first step within the target, or until it gives up, and its least error."""
    errors, watching = [], []

    def watch(model):
        paused = time.perf_counter()
        with torch.no_grad():
            errors.append(rmse(model(data["test_input"]), data["test_label"]))
        watching.append(time.perf_counter() - paused)
        if errors[-1] <= TARGET or paused - start > limit:
            raise Finished

    with for_pykan(), contextlib.suppress(Finished):
        start = time.perf_counter()
        try:
            train_pykan(data, seed, (10, 20), watch)
        finally:
            seconds = time.perf_counter() - start - sum(watching)
    return seconds, min(errors)


def race(seeds, limit):
    import kan

    truth = sympy.sympify("exp(sin(pi*x1) + x2**2)")
    x, y = sample(truth, [(-1, 1)] * 2, 99)
    # What either library loads on its first call is no part of the race.
    train_ours(x[:50].float(), y[:50].float(), 0)
    with for_pykan():
        kan.KAN([2, 1], auto_save=False).fit(dataset(x, y, x, y), steps=1)
    print(f"{torch.get_num_threads()} threads\n")
    print(
        "| Seed | Ours, s | Test RMSE | pykan, s | Test RMSE | Ratio | Our formula |\n" + "| --- " * 7 + "|"
    )
    ratios = []
    for seed in range(seeds):
        (x, y), (test_x, test_y) = (sample(truth, [(-1, 1)] * 2, 2 * seed + k) for k in (0, 1))
        start = time.perf_counter()
        model = train_ours(x.float(), y.float(), seed)
        ours, error = time.perf_counter() - start, rmse(model(test_x.float()), test_y)
        theirs, their_error = time_pykan(dataset(x, y, test_x, test_y), seed, limit)
        ratios.append(theirs / ours if error <= TARGET else 0)
        over = "" if their_error <= TARGET else "over "
        cells = f"{ours:.2f} | {error:.1e} | {over}{theirs:.1f} | {their_error:.1e} | {over}{ratios[-1]:.0f}"
        print(f"| {seed} | {cells} | `{fk.formula(model, x)[0]}` |", flush=True)
    print(f"\nMedian ratio {statistics.median(ratios):.0f}, least {min(ratios):.0f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=20, help="seconds that pykan gets for each seed")
    arguments = parser.parse_args()
    race(arguments.seeds, arguments.limit)

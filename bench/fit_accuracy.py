"""`fit`'s error on new rows beside a Gaussian process's, and how well it knows its noise and its error.

    python -m bench.fit_accuracy [--rows 50 200] [--only NAME ...] [--output FILE]

It prints the table of docs/fitting.md, and `--output` keeps every case as JSON. A Gaussian process is
slow on 2,000 rows, so name a few functions there.
"""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fckan_kernels as fk

from .surrogates import HELD_OUT, TUNED_ON

NOISE, SEED = 0.02, 5


def gaussian_process(inputs):
    kernel = ConstantKernel() * RBF(np.full(inputs, 2.0), (1e-2, 1e3)) + WhiteKernel(1e-2, (1e-10, 1))
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def misses(model, x, y):
    return model(torch.tensor(x).float()).detach().numpy()[:, 0] - y


def error(misses, y):
    return float(np.sqrt(np.mean(misses**2)) / y.std())


def new_model(inputs, width=5, **options):
    torch.manual_seed(SEED)
    return fk.KAN([inputs, width, 1], **options)


def measure(function, rows, noise):
    (x, y), (new, truth) = function.rows(rows, noise, SEED), function.rows(2000, seed=999)
    model, plain, start = new_model(x.shape[1]), new_model(x.shape[1]), time.process_time()
    result, fitted = fk.fit(model, x, y), time.process_time()
    rival, finished = gaussian_process(x.shape[1]).fit(x, y), time.process_time()
    fk.fit(plain, x, y, smoothing=0)
    return {
        "error": error(misses(model, new, truth), truth),
        "plain": error(misses(plain, new, truth), truth),
        "rival": error(rival.predict(new) - truth, truth),
        "covered": float(np.mean(abs(misses(model, new, truth)) < 1.96 * result.std(new).numpy()[:, 0])),
        "found noise": float(result.noise / y.std()),
        "processor seconds": fitted - start,
        "rival's processor seconds": finished - fitted,
    }


def with_gradients(function, rows, seed):
    """The errors of `fit` on the values alone, and of `solve` on them and their gradients."""
    (x, y), (new, truth) = function.rows(rows, seed=seed), function.rows(2000, seed=999)
    moves = np.diag(1e-6 * x.std(0))
    slopes = torch.tensor(
        np.stack([function.law(*(x + m).T) - function.law(*(x - m).T) for m in moves], 1) / 2e-6
    )

    def same_slopes(u, points):
        return torch.autograd.grad(u.sum(), points, create_graph=True)[0] * torch.tensor(x.std(0)) - slopes

    alone, both = new_model(x.shape[1]), new_model(x.shape[1], 4, grid_size=1, spline_order=5)
    fk.fit(alone, x, y)
    fk.solve(both, [(x, lambda u, points: u[:, 0] - torch.tensor(y)), (x, same_slopes)], steps=100)
    return [error(misses(model, new, truth), truth) for model in (alone, both)]


def summary(cases):
    ratios = [
        np.exp(np.mean([np.log(each[key] / each["rival"]) for each in cases])) for key in ("error", "plain")
    ]
    noises = [each["found noise"] / NOISE for each in cases if each["noise"]]
    covered, worst = np.mean([each["covered"] for each in cases]), max(each["error"] for each in cases)
    return (
        f"{ratios[0]:.2f} | {ratios[1]:.1f} | {worst:.2f} | {100 * covered:.0f} % | {np.median(noises):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--only", nargs="+", help="the names of some functions in bench.surrogates")
    parser.add_argument("--output", type=Path)
    arguments, everything = parser.parse_args(), []
    warnings.simplefilter("ignore")
    print(
        "| Functions | Rows | Error | With `smoothing=0` | Worst | Covered | Noise |\n" + "| --- " * 7 + "|"
    )
    for (title, functions), rows in itertools.product(
        {"Tuned on": TUNED_ON, "Held out": HELD_OUT}.items(), arguments.rows
    ):
        cases = [
            {"function": name, "rows": rows, "noise": noise} | measure(functions[name], rows, noise)
            for name, noise in itertools.product(functions, (0, NOISE))
            if name in (arguments.only or functions)
        ]
        if cases:
            print(f"| {title} | {rows} | {summary(cases)} |", flush=True)
        everything += cases
    alone, both = np.median([with_gradients(TUNED_ON["piston"], 50, seed) for seed in range(5)], axis=0)
    print(f"\nPiston, 50 rows, median of five: {alone:.3f} from the values, {both:.3f} with gradients")
    if arguments.output:
        lines = (
            json.dumps({k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in each.items()})
            for each in everything
        )
        arguments.output.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()

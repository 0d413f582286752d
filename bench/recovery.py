"""How many laws `discover` recovers, how well `trusted` tells which, and how long it takes on one core.

python -m bench.recovery                                  # the laws of bench/laws.jsonl
python -m bench.recovery LAWS.jsonl --rows 200 --noise 0.02

A line of the file has a law's `name`, its `formula` in x1, x2, ..., a range for each input, and perhaps the
`set` that it is from. A range is `[low, high]`, or `[low, high, how]` where `how` has the words "log" (even
in the logarithm), "whole" (whole numbers) or "signed" (with a random sign).

A law is fitted with its columns shuffled and times an odd constant. It is recovered if the formula has at
most twice its operations plus 4, and on ranges widened to 0.7 times their low and 1.4 times their high end,
nine points in ten are within 1e-4 or twice the noise, relative to |y| + median(|y|) / 10.
"""

import argparse
import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import sympy

import fckan_kernels as fk

CONSTANT, CHECKED_ROWS = 1.37, 1000
LAWS = Path(__file__).with_name("laws.jsonl")


def read_laws(path=LAWS):
    return list(map(json.loads, path.read_text().splitlines()))


def _column(generator, rows, widened, low, high, how=""):
    if widened:
        low, high = min(0.7 * low, 1.4 * low), max(1.4 * high, 0.7 * high)
    if "log" in how:
        values = np.sign(low) * np.exp(generator.uniform(*np.sort(np.log(np.abs([low, high]))), rows))
    else:
        values = generator.uniform(low, high, rows)
    values = values.round() if "whole" in how else values
    return values * generator.choice([-1, 1], rows) if "signed" in how else values


@np.errstate(all="ignore")
def attempt(law, noise=0.0, useless=0, seed=0, rows=500):
    """What `discover` returns, whether that is the law, and the processor seconds that it took."""
    generator = np.random.default_rng(seed)
    truth, ranges = sympy.sympify(law["formula"]), law["ranges"] + [[1, 5]] * useless
    symbols = sympy.symbols(f"x1:{len(ranges) + 1}")
    order, values = generator.permutation(len(ranges)), sympy.lambdify(symbols, CONSTANT * truth)

    def draw(rows, widened):
        x = np.column_stack([_column(generator, 4 * rows, widened, *each) for each in ranges])
        y = values(*x.T)
        return x[np.isfinite(y)][:rows, order], y[np.isfinite(y)][:rows]

    x, y = draw(rows, False)
    y = y * (1 + noise * generator.standard_normal(len(y)))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=fk.FormulaWarning):
        found = fk.discover(x, y, names=[symbols[k].name for k in order])
    seconds = time.process_time() - start
    x, y = draw(CHECKED_ROWS, True)
    errors = abs(found.evaluate(x)[:, 0] - y) / (abs(y) + np.median(abs(y)) / 10)
    close = (errors <= max(1e-4, 2 * noise)).mean() >= 0.9
    return found, bool(close and found[0].count_ops() <= 2 * truth.count_ops() + 4), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("laws", nargs="?", type=Path, default=LAWS)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--noise", type=float, default=0.0, help="as a share of each value")
    parser.add_argument("--useless", type=int, default=0, help="columns that the law does not use")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th law")
    parser.add_argument("--only", nargs="+", help="names of laws")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sets, outcomes = [], []
    for k, law in list(enumerate(read_laws(arguments.laws)))[:: arguments.every]:
        if not arguments.only or law["name"] in arguments.only:
            seed = [arguments.seed, k]
            found, right, seconds = attempt(law, arguments.noise, arguments.useless, seed, arguments.rows)
            sets.append(law.get("set", "all"))
            outcomes.append((right, found.trusted[0], seconds))
            marks = f"{'right' if right else 'WRONG'} {'trusted' if found.trusted[0] else 'doubted'}"
            doubt = "" if found.trusted[0] else f"  ({found.verdicts[0].partition(': ')[2]})"
            error = found.held_out_error[0]
            print(f"{law['name']:16} {marks} {seconds:5.1f} s {error:.1e}  {found[0]}{doubt}", flush=True)
    right, trusted, times = map(np.array, zip(*outcomes, strict=True))
    by_set = (
        f"{name} {right[np.equal(sets, name)].sum()} of {sets.count(name)}" for name in sorted(set(sets))
    )
    print(f"\nRecovered {right.sum()} of {len(right)}: {', '.join(by_set)}.")
    print(f"Mean {times.mean():.1f} s, median {statistics.median(times):.1f} s, most {max(times):.1f} s.")
    print(f"Right of the trusted: {(right & trusted).sum()} of {trusted.sum()}.")
    print(f"Trusted of the right: {(right & trusted).sum()} of {right.sum()}.")


if __name__ == "__main__":
    main()

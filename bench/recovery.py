"""How many laws `discover` recovers, how well `trusted` tells which, and how long it takes on one core.

python -m bench.recovery EQUATIONS.jsonl                  # a line each: name, formula in x1, x2, ..., ranges
python -m bench.recovery EQUATIONS.jsonl --noise 0.01 --useless 2
python -m bench.recovery --every 5                        # quick, on the laws of bench/laws.jsonl

A law is fitted on 1,000 rows, with its columns shuffled and times an odd constant. It is recovered if the
formula has at most twice its operations plus 4, and on ranges widened to 0.7 times their low and 1.4 times
their high end, nine points in ten are within 1e-3 or twice the noise, relative to |y| + median(|y|) / 10.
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

ROWS, CONSTANT = 1000, 1.37


@np.errstate(all="ignore")
def attempt(law, noise=0.0, useless=0, seed=0):
    """What `discover` returns, whether that is the law, and the processor seconds that it took."""
    generator = np.random.default_rng(seed)
    truth = sympy.sympify(law["formula"])
    symbols = sympy.symbols(f"x1:{len(law['ranges']) + useless + 1}")
    low, high = np.array(law["ranges"] + [[1, 5]] * useless, dtype=float).T
    order, values = generator.permutation(len(low)), sympy.lambdify(symbols, CONSTANT * truth)

    def draw(low, high):
        x = generator.uniform(low, high, (ROWS, len(low)))
        y = values(*x.T)
        return x[np.isfinite(y)][:, order], y[np.isfinite(y)]

    x, y = draw(low, high)
    y = y + noise * y.std() * generator.standard_normal(len(y))
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=fk.FormulaWarning):
        found = fk.discover(x, y, names=[symbols[k].name for k in order])
    seconds = time.process_time() - start
    x, y = draw(np.minimum(0.7 * low, 1.4 * low), np.maximum(1.4 * high, 0.7 * high))
    errors = abs(found.evaluate(x)[:, 0] - y) / (abs(y) + np.median(abs(y)) / 10)
    close = (errors <= max(1e-3, 2 * noise)).mean() >= 0.9
    return found, bool(close and found[0].count_ops() <= 2 * truth.count_ops() + 4), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("equations", nargs="?", type=Path, default=Path(__file__).with_name("laws.jsonl"))
    parser.add_argument("--noise", type=float, default=0.0, help="as a share of the target's deviation")
    parser.add_argument("--useless", type=int, default=0, help="columns that the law does not use")
    parser.add_argument("--every", type=int, default=1, help="take only every n-th law")
    parser.add_argument("--only", nargs="+", help="names of laws")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    laws = list(map(json.loads, arguments.equations.read_text().splitlines()))
    outcomes = []
    for k, law in list(enumerate(laws))[:: arguments.every]:
        if not arguments.only or law["name"] in arguments.only:
            found, right, seconds = attempt(law, arguments.noise, arguments.useless, [arguments.seed, k])
            outcomes.append((right, found.trusted[0], seconds))
            marks = f"{'right' if right else 'WRONG'} {'trusted' if found.trusted[0] else 'doubted'}"
            print(
                f"{law['name']:16} {marks} {seconds:5.1f} s {found.held_out_error[0]:.1e}  {found[0]}",
                flush=True,
            )
    right, trusted, times = map(np.array, zip(*outcomes, strict=True))
    print(f"\nRecovered {right.sum()} of {len(right)}.")
    print(f"Median {statistics.median(times):.1f} s, most {max(times):.1f} s.")
    print(f"Right of the trusted: {(right & trusted).sum()} of {trusted.sum()}.")
    print(f"Trusted of the right: {(right & trusted).sum()} of {right.sum()}.")


if __name__ == "__main__":
    main()

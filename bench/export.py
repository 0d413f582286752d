"""One row through exported C at plain -O2, against the compiled rival: `python -m bench.export`."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch

import fckan_kernels as fk

from .measure import race
from .rivals import plain_kan

WIDTHS, ROWS, TARGET = [21, 64, 64, 24], 1000, 10
# The rows differ, so that neither the branch predictor nor the cache learns one of them.
LOOP = f"""#include "net.h"
void rows(const float *x, float *y) {{
  for (int k = 0; k < {ROWS}; k++) net(x + k * NET_INPUTS, y + k * NET_OUTPUTS);
}}
"""


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model, rival = fk.KAN(WIDTHS), torch.compile(plain_kan(WIDTHS))
    x, y = torch.rand(ROWS, WIDTHS[0]) * 2 - 1, torch.empty(ROWS, WIDTHS[-1])
    with tempfile.TemporaryDirectory() as folder:
        fk.export_c(model, Path(folder, "net.c"))
        Path(folder, "rows.c").write_text(LOOP)
        command = ["cc", "-O2", "-shared", "-fPIC", "net.c", "rows.c", "-lm", "-o", "net.so"]
        subprocess.run(command, cwd=folder, check=True)
        rows = ctypes.CDLL(Path(folder, "net.so")).rows
    row, pointers = x[:1], [ctypes.c_void_p(each.data_ptr()) for each in (x, y)]
    seconds = race({"C": lambda: rows(*pointers), "rival": lambda: rival(row)})
    ours, expected = seconds["C"] / ROWS, model(x)
    print(f"error {(y - expected).abs().max() / expected.abs().max():.1e} of the largest output")
    print(f"C {1e6 * ours:.2f} µs, compiled rival {1e6 * seconds['rival']:.1f} µs")
    print(f"{seconds['rival'] / ours:.1f}x; the target is {TARGET}x")


if __name__ == "__main__":
    main()

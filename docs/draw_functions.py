"""Draw docs/images/functions.png: `python docs/draw_functions.py`."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from fckan_kernels.functions import GridBasis, Wavelet, resolve

ROWS = [
    ["bs", "relu", "rbf", "rswaf"],
    ["chebyshev", "legendre", "fourier", "base"],
    ["dog", "mexican_hat", "morlet", "shannon", "meyer"],
]


def draw(axes, name):
    function, reach = resolve(name), {"shannon": 12, "meyer": 2}.get(name, 3.5)
    x = torch.linspace(-reach, reach, 1001, dtype=torch.float64)
    if isinstance(function, Wavelet):
        values = function.evaluate(x, torch.ones_like(x), torch.zeros_like(x))
    else:
        grid = function.initial_grid(1) if isinstance(function, GridBasis) else None
        values = function.evaluate(x[:, None], grid)[:, 0]
        if grid is not None:
            axes.axvspan(*function.grid_range, color="0.93")
    axes.axhline(0, color="0.7", linewidth=0.6)
    axes.plot(x, values, linewidth=1.3)
    axes.set_title(name, family="monospace")
    axes.set_xlim(-reach, reach)
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    figure = Figure(figsize=(11, 6.6), layout="constrained")
    for row, names in zip(figure.subfigures(len(ROWS)), ROWS, strict=True):
        for axes, name in zip(row.subplots(1, len(names)), names, strict=True):
            draw(axes, name)
    figure.savefig(Path(__file__).parent / "images" / "functions.png", dpi=100)

"""Draw the ratios of a benchmark run: `python -m bench.draw RESULTS.json CHART.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from .report import ratio


def main(results: str, chart: str) -> None:
    rows = sorted(json.loads(Path(results).read_text())["layers"], key=ratio)
    ratios = [ratio(row) for row in rows]
    figure = Figure(figsize=(8, 1 + 0.21 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["name"] for row in rows], [value - 1 for value in ratios], left=1, color="#1f78b4")
    axes.bar_label(bars, [f"{value:.1f}x" for value in ratios], padding=2, fontsize=8)
    axes.set(xscale="log", xlim=(0.85 * min(1, *ratios), 1.4 * max(ratios)), ylim=(-1, len(rows)))
    axes.set_xticks([1, 2, 5, 10, 20], ["1x", "2x", "5x", "10x", "20x"])
    axes.set_xlabel("Speed over plain PyTorch under torch.compile", fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(chart, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

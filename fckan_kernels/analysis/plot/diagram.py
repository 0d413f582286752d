"""The wires, nodes and panels of a network's picture. Positions are in inches, from the top left."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path

from .shown_edges import ShownEdge

Point = tuple[float, float]

PANEL_WIDTH, PANEL_HEIGHT = 0.98, 0.56
NAME_SIZE = 10
SHORT_NAME = 8
# The least range that a panel's y axis shows, as a share of the curve's size: about 200 float32 roundings.
FLAT = 2e-5
INK, GREY = "#222222", "#666666"


def text_width(texts: list[str]) -> float:
    """The width of the widest line of `texts`, in inches, in the font of the nodes' names."""
    measure, font = RendererAgg(1, 1, 100).get_text_width_height_descent, FontProperties(size=NAME_SIZE)
    return max(measure(line, font, ismath=False)[0] for text in texts for line in text.split("\n")) / 100


class Diagram:
    """A figure of `width` by `height` inches, with one background for the wiring and one `Axes` per curve."""

    def __init__(self, width: float, height: float, figure: Figure | None = None) -> None:
        self.width, self.height = width, height
        self.figure = figure or FigureCanvasAgg(Figure(facecolor="white")).figure
        self.figure.set_layout_engine("none")
        self.figure.set_size_inches(width, height)
        self.background = self.figure.add_axes(
            (0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), label="network"
        )
        self.background.set_axis_off()
        self._wires: list[tuple[Path, str, float]] = []

    def text(self, at: Point, text: str, **style: Any) -> None:
        style = {"color": INK, "size": NAME_SIZE, "ha": "center", "va": "center", **style}
        self.background.text(*at, text, parse_math=False, usetex=False, **style)

    def wire(self, start: Point, end: Point, color: str, share: float) -> None:
        """An S-shaped line, as bold as `share` (0 to 1) says."""
        middle = (start[0] + end[0]) / 2
        corners = [start, (middle, start[1]), (middle, end[1]), end]
        self._wires.append((Path(corners, [Path.MOVETO, *[Path.CURVE4] * 3]), color, share))

    def node(self, at: Point, color: str, mark: str = "") -> None:
        """A dot, or a ring around `mark`."""
        size, face = (5 + 4.3 * max(len(mark), 2), "white") if mark else (7, color)
        self.background.plot(*at, "o", ms=size, mfc=face, mec=color, mew=1.2, zorder=3)
        if mark:
            self.text(at, mark, size=7, zorder=4)

    def panel(self, at: Point, edge: ShownEdge, name: str, source: str, color: str, share: float) -> None:
        """An edge's curve, or dots if it has none, under the name of its `source` and its effect."""
        xs, ys = edge.xs, edge.ys
        left, bottom = at[0] - PANEL_WIDTH / 2, self.height - at[1] - PANEL_HEIGHT / 2
        box = (left / self.width, bottom / self.height, PANEL_WIDTH / self.width, PANEL_HEIGHT / self.height)
        axes = self.figure.add_axes(box, label=name, xticks=[], yticks=[], facecolor="white")
        axes.xaxis.set_visible(False)
        axes.yaxis.set_visible(False)
        for spine in axes.spines.values():
            spine.set(color=color, alpha=0.2 + 0.6 * share, linewidth=0.8)
        style: dict[str, Any] = (
            {"lw": 1.6} if (np.diff(xs) > 0).all() else {"ls": "", "marker": "o", "ms": 1.5, "mew": 0}
        )
        axes.plot(xs, ys, color=color, alpha=0.3 + 0.7 * share, scalex=False, scaley=False, **style)
        # A curve that is flat but for rounding must look flat, and the top is left free for the number.
        span = max(np.ptp(ys), FLAT * np.abs(ys).max()) or 1.0
        centre, margin = (ys.max() + ys.min()) / 2, 0.06 * (np.ptp(xs) or max(1, abs(xs[0])))
        axes.set(
            xlim=(xs.min() - margin, xs.max() + margin), ylim=(centre - 0.63 * span, centre + 1.0 * span)
        )
        label: dict[str, Any] = {
            "size": 6.5,
            "va": "top",
            "parse_math": False,
            "usetex": False,
            "clip_on": True,
        }
        short = source if len(source) <= SHORT_NAME else source[: SHORT_NAME - 1] + "\N{HORIZONTAL ELLIPSIS}"
        axes.text(0.04, 0.94, short.replace("\n", " "), transform=axes.transAxes, color=color, **label)
        if edge.fixed is not None:
            tag = {"boxstyle": "round,pad=0.2", "facecolor": color, "linewidth": 0}
            style = label | {"va": "center", "ha": "center", "clip_on": False, "bbox": tag}
            axes.text(0.5, 0, edge.fixed, transform=axes.transAxes, color="white", weight="bold", **style)
        number = (
            f"{edge.effect:.2g}" if edge.effect == 0 or 1e-2 <= edge.effect < 99 else f"{edge.effect:.0e}"
        )
        axes.text(0.96, 0.94, number, transform=axes.transAxes, color=INK, ha="right", **label)

    def finish(self) -> Figure:
        if not self._wires:
            return self.figure
        paths, colors, shares = zip(*sorted(self._wires, key=lambda wire: wire[2]), strict=True)
        bold = np.array(shares)
        wires = PathCollection(paths, facecolors="none", edgecolors=colors, linewidths=0.5 + 1.7 * bold)
        wires.set(alpha=0.12 + 0.68 * bold, capstyle="butt")
        self.background.add_collection(wires, autolim=False)
        return self.figure

"""One panel for each column: its effect on the prediction, over the density of its values."""

import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..models.pipeline import Pipeline, linked
from ..tables.columns import Array, Column, listed
from ..tables.names import column_names
from .effects import CURVE_POINTS, Effect, Noise, effect, importances, nearest_points, standard_errors

# The most panels in a figure by default, and in one of its rows.
PANELS, ACROSS = 20, 4
# The most classes that a panel draws.
MAX_LINES = 10
# The share of a panel's height that the density takes, below the curves.
DENSITY = 0.16
# The shares of a column's values are counted on at most this many rows.
DENSITY_ROWS = 50_000
# The band reaches this many standard errors to each side.
BAND, BAND_LABEL = 1.96, "95 % confidence"
BAND_ALPHA = 0.2
# Where the effect of an empty cell is marked beside a curve, as a share of the panel's width.
BLANK_PLACE = 1.08
GREY = "0.82"


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(text, width)) or text


def _chosen(model: Pipeline, cells: Array, columns: Iterable[str] | None) -> list[int]:
    names = [column.name for column in model.columns]
    if columns is None:
        shares = importances(model, cells) * ~np.isnan(cells).all(0)
        return [k for k in np.argsort(-shares, kind="stable")[:PANELS] if shares[k]]
    wanted = [columns] if isinstance(columns, str) else list(columns)
    if not wanted or set(wanted) - set(names):
        raise ValueError(f"expected columns among {listed(names, 20)}, got {wanted}")
    return [names.index(name) for name in wanted]


def _lines(model: Pipeline, output: int, names: Iterable[Any] | None) -> tuple[list[int], list[str], str]:
    """Which outputs to draw, their names, and the vertical axis's label."""
    count = model.network.out_features
    if not model.classifies:
        if output not in range(count):
            raise ValueError(f"expected output to be from 0 to {count - 1}, got {output!r}")
        name = column_names(model.outputs if names is None else names, count, "output_names")[output]
        return [output], [name], f"Change in {name}"
    own = model.outputs[-count:]  # of two classes, the second
    labels = column_names(own if names is None else names, count, "output_names")[:MAX_LINES]
    return list(range(len(labels))), labels, "Change in probability" + f" of {labels[0]}" * (count == 1)


def _draw_curves(
    axes: Axes, column: Column, found: Effect, changes: Array, margins: Array, values: Array
) -> None:
    epoch = dates.date2num(np.datetime64("1970-01-01")) if column.kind == "date" else 0
    x = found.points[:CURVE_POINTS] + epoch
    for k, (change, margin) in enumerate(
        zip(changes[:, :CURVE_POINTS], margins[:, :CURVE_POINTS], strict=True)
    ):
        axes.plot(x, change, color=f"C{k}", linewidth=1.8)
        axes.fill_between(x, change - margin, change + margin, color=f"C{k}", alpha=BAND_ALPHA, linewidth=0)
    edges = (np.geomspace if found.logarithmic else np.linspace)(x[0], x[-1], 25)
    counts = np.histogram((values[~np.isnan(values)] + epoch).clip(x[0], x[-1]), edges)[0]
    heights = DENSITY * counts / counts.max()
    axes.fill_between(
        edges, np.append(heights, 0), step="post", color=GREY, transform=axes.get_xaxis_transform()
    )
    if found.logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    elif column.kind == "date":
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axes.set_xlim(x[0], x[-1])
    if len(found.points) > CURVE_POINTS:
        beside = axes.get_yaxis_transform()  # across in shares of the panel, and upward in the data's units
        for k, (change, margin) in enumerate(zip(changes[:, -1], margins[:, -1], strict=True)):
            style: dict[str, Any] = {"color": f"C{k}", "transform": beside, "clip_on": False}
            axes.plot([BLANK_PLACE], [change], "o", markersize=5, **style)
            axes.plot(
                [BLANK_PLACE] * 2,
                [change - margin, change + margin],
                alpha=BAND_ALPHA,
                linewidth=7,
                solid_capstyle="butt",
                **style,
            )
        axes.text(
            BLANK_PLACE,
            0,
            "(empty)",
            transform=axes.transAxes,
            rotation=90,
            ha="center",
            va="bottom",
            fontsize=8.5,
        )


def _draw_categories(
    axes: Axes, column: Column, found: Effect, changes: Array, margins: Array, shares: Array
) -> None:
    places = np.arange(len(found.points))
    for k, (change, margin) in enumerate(zip(changes, margins, strict=True)):
        x = places + 0.5 * ((k + 0.5) / len(changes) - 0.5)
        axes.plot(x, change, "o", color=f"C{k}", markersize=5)
        axes.vlines(x, change - margin, change + margin, color=f"C{k}", alpha=BAND_ALPHA, linewidth=7)
    axes.bar(places, DENSITY * shares / shares.max(), 0.7, color=GREY, transform=axes.get_xaxis_transform())

    def label(point: float) -> str:
        if np.isnan(point):
            return "(empty)"
        if column.kind == "date":
            return str(np.datetime64(int(point), "D"))
        return column.categories[int(point)] if column.categories else f"{point:g}"

    labels = [label(point) for point in found.points]
    crowded = len(labels) * max(map(len, labels)) > 28
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(places, [_wrapped(each, 24) for each in labels], parse_math=False, **slant)
    axes.set_xlim(-0.6, len(places) - 0.4)
    if (shown := np.isfinite(found.points).sum()) < len(column.categories):
        axes.set_title(f"{shown} of {len(column.categories):,} categories shown", fontsize=8.5)


def _draw_legend(figure: Figure, labels: list[str], banded: bool, across: int) -> None:
    """`labels` name the lines, if there are several."""
    handles: list[Any] = [Line2D([], [], color=f"C{k}") for k in range(len(labels))] * (len(labels) > 1)
    texts = labels[: len(handles)] + [BAND_LABEL] * banded + ["Share of the rows"]
    handles += [Patch(color="C0", alpha=BAND_ALPHA, linewidth=0)] * banded + [Patch(color=GREY)]
    legend = figure.legend(
        handles, texts, loc="outside upper center", ncols=across + 1, frameon=False, fontsize=8.5
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


@matplotlib.rc_context({"text.usetex": False})
def plot_effects(
    model: Pipeline,
    cells: Array,
    noise: Noise | None,
    *,
    columns: Iterable[str] | None = None,
    output: int = 0,
    feature_names: Iterable[Any] | None = None,
    output_names: Iterable[Any] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """The work of `FCKANEstimator.plot`. Without `noise` there are no bands."""
    own = [column.name for column in model.columns]
    names = column_names(own if feature_names is None else feature_names, len(own), "feature_names")
    chosen = _chosen(model, cells, columns)
    if empty := [own[k] for k in chosen if np.isnan(cells[:, k]).all()]:
        raise ValueError(
            f"expected columns that the estimator uses and that have values, got {listed(empty)}"
        )
    lines, labels, vertical = _lines(model, output, output_names)
    down = -(-len(chosen) // ACROSS)
    across = -(-len(chosen) // down)
    figure = figure or Figure(figsize=(0.9 + 2.5 * across, 0.6 + 2.2 * down), dpi=150)
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes in panels.flat[len(chosen) :]:
        axes.remove()
    ends = [0.0]
    for axes, k in zip(panels.flat, chosen, strict=False):
        found = effect(model, cells, k)
        outputs = linked(model.link, found.outputs).mean(1)
        density = nearest_points(cells[:: -(-len(cells) // DENSITY_ROWS), k], found).sum(0)
        density /= density.sum()
        # Both are `[lines, points]`.
        changes = (outputs - density @ outputs).T[lines]
        margins = BAND * standard_errors(model, cells, k, found, noise).T[lines] if noise else 0 * changes
        # A very wide band, as of a rare category, may run off the panel and not flatten every curve.
        reach = np.minimum(margins, np.median(margins) * 2)
        ends += [(changes - reach).min(), (changes + reach).max()]
        axes.axhline(0, color="0.6", linewidth=0.6)
        if found.discrete:
            _draw_categories(axes, model.columns[k], found, changes, margins, density)
        else:
            _draw_curves(axes, model.columns[k], found, changes, margins, cells[:, k])
        axes.set_xlabel(_wrapped(names[k], 30), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5)
    height = max(ends) - min(ends) or 1
    panels[0, 0].set_ylim(min(ends) - 1.4 * DENSITY * height, max(ends) + 0.04 * height)
    for axes in panels[:, 0]:
        axes.set_ylabel(_wrapped(vertical, 26), parse_math=False)
    _draw_legend(figure, labels, noise is not None, across)
    return figure

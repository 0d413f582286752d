"""The picture of a `KANActivation`."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from ...nn.activation import KANActivation, RationalActivation
from ...nn.state.devices import on_cpu
from ...training.arguments import as_rows
from ..probe import evaluating
from .diagram import GREY
from .shown_edges import points_over

MAX_GROUPS = 16


def draw_activation(activation: KANActivation, x: Tensor, count: int | None, figure: Figure | None) -> Figure:
    """A line for each of the first `count` groups over the range of `x`, with the base or GELU dashed."""
    width = np.shape(x)[-1] if np.ndim(x) else 0  # in place of KAT's activation, ours takes many widths
    values = as_rows(x, "x", width if activation._takes(width) else activation.num_features).reshape(-1, 1)
    weight = next(activation.parameters())
    t = points_over(values)[:, 0].to(weight.dtype).to(weight.device)
    with evaluating(activation), torch.autocast(t.device.type, enabled=False):
        curves = on_cpu(activation.curves(t))[:, : count or MAX_GROUPS]
        base = on_cpu(activation._base(t[:, None].repeat(1, activation.num_features))[:, 0])
    figure = figure or FigureCanvasAgg(Figure((6.4, 4), facecolor="white", layout="constrained")).figure
    axes, xs = figure.add_subplot(xlabel="input", ylabel="output"), on_cpu(t).numpy()
    axes.set_prop_cycle(color=[colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))])
    for group, curve in enumerate(curves.T.numpy()):
        axes.plot(xs, curve, label=f"group {group}")
    label = "GELU" if isinstance(activation, RationalActivation) else "base"
    axes.plot(xs, base.numpy(), "--", color=GREY, label=label)
    part = (
        f"{curves.shape[1]} of {activation.groups:,} groups" if curves.shape[1] < activation.groups else None
    )
    axes.legend(title=part, frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure

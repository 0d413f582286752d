"""`plot`: which edges of a network to show, and their curves."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._torch import uncompiled
from ...limits import whole_number
from ...nn.activation import KANActivation
from ...nn.network import Network
from ...tables.names import column_names
from ...training.arguments import as_network
from ..effects import Effects
from .shown_edges import shown_edges

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A layer with up to WHOLE edges is drawn whole. A wider one shows only its STRONGEST edges, since more would
# be too tangled to read.
WHOLE, STRONGEST = 40, 16
# matplotlib takes some milliseconds for each curve, so all layers together show about TOTAL at most. Each
# layer may still show FEWEST.
TOTAL, FEWEST = 160, 4


@torch.no_grad()
def plot(
    model: Network | KANActivation,
    x: Tensor,
    feature_names: Iterable[Any] | None = None,
    output_names: Iterable[Any] | None = None,
    *,
    max_edges: int | None = None,
    figure: "Figure | None" = None,
) -> "Figure":
    """Draw `model` from left to right, with each edge's curve over the range of `x` and its effect.

    Removed edges are left out, and fixed ones carry the name of their function. A `KANActivation` is
    drawn as one line for each group.

    Args:
        feature_names, output_names: Shown as they are, never as TeX. The defaults are `x1, …` and `y1, …`.
        max_edges: How many of each layer's strongest edges to show. By default all of up to 40, or else 16.
        figure: An empty figure to draw on, such as `pyplot.figure()` for `pyplot.show()`.

    Example:
        >>> from fckan_kernels import KAN
        >>> figure = plot(KAN([2, 5, 1]), torch.rand(100, 2), ["mass", "speed"])
    """
    from .activation_plot import draw_activation
    from .picture import draw

    max_edges = None if max_edges is None else whole_number("max_edges", max_edges, 1)
    if isinstance(activation := uncompiled(model), KANActivation):
        return draw_activation(activation, x, max_edges, figure)
    model = as_network(model, "plot")
    inputs = column_names(feature_names, model.in_features, "feature_names")
    outputs = column_names(output_names, model.out_features, "output_names", "y")
    effects = Effects(model, x)
    data = effects.inputs
    sizes = {block: int(block.live_edges().sum()) for block in data}
    if max_edges is not None:
        counts = dict.fromkeys(data, max_edges)
    else:
        counts = {block: size if size <= WHOLE else STRONGEST for block, size in sizes.items()}
        if sum(counts.values()) > TOTAL:
            counts = {block: min(count, max(TOTAL // len(data), FEWEST)) for block, count in counts.items()}
    edges = {
        block: shown_edges(block, rows, effects.of_edges(block), counts[block])
        for block, rows in data.items()
    }
    return draw(model, edges, inputs, outputs, figure)

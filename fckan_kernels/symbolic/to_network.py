"""`from_formula`: a formula as a network of fixed edges."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import fit_grid
from ..nn import KAN
from ..nn.spec import FixedSpec
from ..tables.names import column_names
from ..training.arguments import as_rows
from ..training.loop import seeded
from .result import frame_names

# A free model has this many more nodes in each hidden layer than its formula needs.
SPARE_NODES = 2
# A float32 model holds a node whose largest value is within this factor of 1.
FLOAT32_RANGE = 1e30


def _dtype(x: Any, sizes: dict[Any, float]) -> torch.dtype | None:
    """float64 if `x` is such a tensor, or if it is no tensor and the `sizes` of the nodes need it."""
    if isinstance(x, Tensor) and x.dtype == torch.float64:
        return torch.float64
    for part, size in sizes.items():
        if size and not 1 / FLOAT32_RANGE < size < FLOAT32_RANGE:
            if not isinstance(x, Tensor):
                return torch.float64
            raise ValueError(f"{part} reaches {size:.1e} on x, which float32 cannot train; pass x.double()")
    return None


@torch.inference_mode(False)
def from_formula(
    formula: Any,
    x: Any,
    *,
    names: Sequence[str] | None = None,
    constants: Mapping[str, float] | None = None,
    free: bool = True,
) -> KAN:
    """A trainable `KAN` that equals `formula`. Each function in it is a fixed edge, whose four numbers train.

    Args:
        formula: Text such as `"a * exp(-b)"`, a sympy expression, or a list of either for several outputs.
            Text is parsed as mathematics, and never run. A name such as `a-b` goes in backticks.
        x: `[rows, in]`, which places the grids. The model gets its device, and its dtype if that is float64.
        names: Of the inputs. By default a DataFrame's own, or `x1, x2, ...`.
        constants: The value that each other name in the formula starts from.
        free: Whether the model can learn what the formula lacks, through spare nodes and through the other
            edges, which start at 0. If not, it has only the formula's edges.

    Example:
        >>> t = torch.rand(100, 1)
        >>> model = from_formula("c * exp(-k * t)", t, names=["t"], constants={"c": 1, "k": 0.5})
        >>> torch.allclose(model(t), torch.exp(-t / 2))
        True
    """
    from .wiring import Wiring

    width = np.shape(x)[-1] if np.ndim(x) > 1 else 1
    listed = column_names(frame_names(x) if names is None else names, width, distinct=True)
    rows = as_rows(x, "x", width).cpu()
    wiring = Wiring(dict(zip(listed, rows.numpy().T, strict=True)), constants or {})
    layers = wiring.layers(formula if isinstance(formula, list | tuple) else [formula], 2 if free else 1)
    dtype = _dtype(x, wiring.sizes(layers))

    # A layer's spare nodes come first, since its products have to come last.
    spares = [0, *[SPARE_NODES * free] * (len(layers) - 2), 0]
    products = [sum(isinstance(node, tuple) for node in nodes) for nodes in layers]
    counts = [len(nodes) + spare for nodes, spare in zip(layers, spares, strict=True)]
    widths = [
        (count - pairs, pairs) if pairs else count for count, pairs in zip(counts, products, strict=True)
    ]
    with seeded(0):
        model = KAN(widths, dtype=dtype)
    for depth, block in enumerate(model.blocks()):
        with torch.no_grad():
            # Only the edges into spare nodes keep their random start, so that those nodes get gradients.
            for parameter in block.parameters():
                parameter[..., spares[depth + 1] :] = 0
        for source, target, edge, offset in wiring.connections(layers[depth], layers[depth + 1]):
            spec = FixedSpec(edge.function.name, spares[depth] + source, spares[depth + 1] + target)
            block.fix_edge(
                spec, (edge.a, edge.b, edge.c, offset), torch.from_numpy(wiring.values(edge.source))
            )
        if not free and block.mask is not None:
            block.mask.zero_()
    if free:
        fit_grid(model, rows.to(next(model.parameters()).dtype), tolerance=None)
    return model.to(x.device) if isinstance(x, Tensor) else model

"""`formula`: its checks, its units, and the order of the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...analysis.probe import finite_trace
from ...nn.state.devices import in_float64, on_cpu
from ...nn.state.reparametrized import deep_copy
from ...tables.names import column_names
from ...training.arguments import as_network, as_rows, require_finite
from ..result import Formulas, check_tolerance, frame_names, spreads

MAX_EDGES = 1000
# Constants are polished on about this many target values, or 12 for each edge. Errors are reported on all.
ROWS = 4000


def _in_units(values: Tensor, units: Any, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`offset + scale · values` as `[width, rows]`, the offsets and the scales."""
    pair = (0.0, 1.0) if units is None else units
    width = values.shape[1]
    parts = [
        on_cpu(
            part.detach() if isinstance(part, Tensor) else torch.tensor(np.array(part, dtype=float))
        ).flatten()
        for part in pair
    ]
    if len(parts) != 2 or any(len(part) not in (1, width) for part in parts):
        raise ValueError(
            f"expected {name} to be (offset, scale), {width} of each, got {[len(part) for part in parts]}"
        )
    offset, scale = (part.expand(width) for part in parts)
    if not (offset.isfinite() & scale.isfinite() & (scale != 0)).all():
        raise ValueError(f"expected {name} to be finite with no scale of 0, got {units!r}")
    return (offset + scale * values.cpu()).T.contiguous().numpy(), offset.numpy(), scale.numpy()


def _sample(tables: list[Tensor], count: int) -> np.ndarray:
    """The rows where some node is at its least or greatest, and up to `count` random others.

    A fifth of the others are always left out, to measure the error on.
    """
    ends = np.unique(torch.cat([end for t in tables for end in (t.argmin(0), t.argmax(0))]).cpu().numpy())
    shuffled = np.random.default_rng(0).permutation(len(tables[0]))
    others = shuffled[~np.isin(shuffled, ends)]
    return np.concatenate([ends, others[: min(count, len(others) - len(others) // 5)]])


@torch.inference_mode(False)  # autograd tells how much each edge matters
def formula(
    model: nn.Module,
    x: Any,
    y: Any = None,
    *,
    names: Sequence[str] | None = None,
    input_units: Any = None,
    output_units: Any = None,
    tolerance: float = 0.01,
) -> Formulas:
    """A sympy expression in `x1, x2, ...` for each output of `model`, which is left as it is.

    Each edge becomes the simplest elementary function that fits it, and then all the constants are polished
    together. The result is a list that also holds its own `rmse` and the `unfitted` edges. If those spoil
    the formula, a `FormulaWarning` names them.

    Args:
        x: `[rows, in]`, as the model takes it. The formula holds where these rows are.
        y: `[rows, out]`, to polish on and measure against. By default, the model's own outputs.
        names: A name for each input, used as it is.
        input_units, output_units: `(offset, scale)`, where your value is `offset + scale` times the model's.
            The formula and its error are then in your units.
        tolerance: A function fits an edge if putting it there moves the output by less than this share of
            its standard deviation.

    Example:
        >>> from fckan_kernels import KAN, fit
        >>> x = torch.rand(500, 2) * 2 - 1
        >>> model, y = KAN([2, 1]), x[:, 0] ** 2 + torch.sin(x[:, 1])
        >>> _ = fit(model, x, y)
        >>> formula(model, x, y)
        [x1**2 + sin(x2)]
    """
    from .read_network import read_network

    network = as_network(model, "formula")
    check_tolerance(tolerance)
    edges = sum(block.in_features * block.spec.nodes for block in network.blocks())
    if edges > MAX_EDGES:
        raise ValueError(
            f"expected at most {MAX_EDGES:,} edges for a formula, got {edges:,}; prune the model first"
        )
    listed = column_names(names, network.in_features, distinct=True)
    network = in_float64(deep_copy(network)).eval().requires_grad_(False)
    given_names = frame_names(x)
    x = as_rows(x, "x", network.in_features).to(next(network.parameters()).device)
    outputs, inputs = finite_trace(network, x)
    require_finite(outputs, "the model's output")
    wanted = outputs if y is None else as_rows(y, "y", network.out_features, len(x))

    columns = _in_units(x, input_units, "input_units")[0]
    modelled, offsets, scales = _in_units(outputs, output_units, "output_units")
    values = _in_units(wanted, output_units, "output_units")[0]
    rows = _sample(list(inputs.values()), max(ROWS // 4, max(ROWS, 12 * edges) // network.out_features))
    for _ in range(3):
        data = (each[:, rows] for each in (columns, modelled, values))
        result = read_network(
            network, x[rows], listed, *data, offsets=offsets, scales=scales, tolerance=tolerance
        )
        misses = result.evaluate(columns.T).T - values
        # The edge of a root's or a logarithm's domain may have moved past a row that was left out.
        undefined = np.setdiff1d(np.flatnonzero(~np.isfinite(misses).all(0)), rows)
        if not len(undefined):
            break
        rows = np.concatenate([undefined[:ROWS], rows])

    rmse = np.sqrt((misses**2).mean(1))
    result.rmse, result.relative_error = rmse.tolist(), (rmse / spreads(values)).tolist()
    if (held := np.delete(misses, rows, axis=1)).size:
        result.held_out_error = (np.sqrt((held**2).mean(1)) / spreads(values)).tolist()
    result.frame_names = given_names
    result.warn_of_misfits(tolerance)
    return result

"""One more candidate for `discover`: the formula of a sparse network of given widths."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...analysis import fit_grid, prune, refine
from ...nn import KAN, Network
from ...nn.layout import Width
from ...training.least_squares import fit
from ...training.least_squares.squared_error import MAX_PARAMETERS
from ...training.loop import predict, seeded
from ..result import Formulas, FormulaWarning
from .extract import formula

SPARSITY = 1e-3
# Keeps an edge that the first fit ended from coming back, and costs the others almost nothing.
LASTING_SPARSITY = 1e-6
GRID_SIZE, ROWS_PER_INTERVAL = 20, 25
ROWS = 2000


def _standardized(table: Tensor, by_range: bool) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    low, high = table.aminmax(dim=0)
    offset, scale = (
        ((low + high) / 2, (high - low) / 2) if by_range else (table.mean(0), table.std(0, correction=0))
    )
    scale = torch.where(high > low, scale, 1)
    return (table - offset) / scale, (offset, scale)


def _error(model: Network, x: Tensor, y: Tensor) -> float:
    return float((predict(model, x) - y).square().mean(0).sum().sqrt())


def _too_large(model: Network) -> bool:
    return sum(parameter.numel() for parameter in model.parameters()) > MAX_PARAMETERS


def _train(model: Network, x: Tensor, y: Tensor) -> Network:
    fit(model, x, y, sparsity=SPARSITY, steps=150)
    model = prune(model, x, polish=False)
    fit_grid(model, x, tolerance=None)
    fit(model, x, y, sparsity=LASTING_SPARSITY, steps=20)
    finer, held = copy.deepcopy(model), len(x) // 5
    refine(finer, x, grid_size=min(GRID_SIZE, len(x) // ROWS_PER_INTERVAL + 5), tolerance=None)
    if held < ROWS_PER_INTERVAL or _too_large(finer):
        return model
    # The finer grid is kept only if rows that it was not fitted on gain by it: otherwise it follows noise.
    fit(finer, x[held:], y[held:], sparsity=LASTING_SPARSITY / 100, steps=30)
    return min(model, finer, key=lambda each: _error(each, x[:held], y[:held]))


@torch.inference_mode(False)
def network_formulas(
    x: np.ndarray, y: np.ndarray, widths: Sequence[Width], names: Sequence[str], tolerance: float, seed: int
) -> Formulas:
    """Of a `KAN` trained on `x` and `y`, which are `[rows, in]` and `[rows, out]` in random order."""
    inputs, input_units = _standardized(torch.from_numpy(x[:ROWS]), by_range=True)
    outputs, output_units = _standardized(torch.from_numpy(y[:ROWS]), by_range=False)
    with seeded(seed):
        model = _train(KAN(widths, dtype=torch.float64), inputs, outputs)
    units = {"input_units": input_units, "output_units": output_units}
    with warnings.catch_warnings(action="ignore", category=FormulaWarning):
        return formula(model, inputs, outputs, names=names, tolerance=tolerance, **units)

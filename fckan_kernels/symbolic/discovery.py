"""From a table of data to a formula, in one call."""

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis import fit_grid, prune, refine
from ..nn import KAN, Network
from ..nn.layout import Width
from ..training.arguments import as_rows, column_names
from ..training.least_squares import fit
from ..training.least_squares.squared_error import MAX_PARAMETERS
from ..training.loop import predict, seeded
from .extract import formula
from .result import Formulas, FormulaWarning

SPARSITY = 1e-3
# Keeps an edge that the first fit ended from coming back, and costs the others almost nothing.
LASTING_SPARSITY = 1e-6
GRID_SIZE, ROWS_PER_INTERVAL = 20, 25
# A network sees this many rows; the formula's constants and its error see more.
ROWS = 2000
# The search ends at a formula this close, as a share of the spread, and with so few operations a variable.
EXACT, SHORT = 1e-5, 5
# A network that leaves this share of a short formula's error has only found the same noise.
NO_GAIN = 0.85
# One more operation in a formula has to take this share of its error away.
PRICE = 0.05


def _shapes(inputs: int, outputs: int) -> Iterator[list[Width]]:
    """Sums, then functions and products of sums, then sums of those."""
    yield [inputs, outputs]
    if inputs > 1:
        yield [inputs, outputs, outputs]
        yield [inputs, (0, outputs)]
    yield [inputs, 5 * outputs, outputs]
    if inputs > 1:
        yield [inputs, (2 * outputs, 2 * outputs), outputs]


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


def _length(found: Formulas) -> int:
    return sum(expression.count_ops() for expression in found)


def _cost(found: Formulas) -> float:
    error = math.hypot(EXACT, *found.relative_error)
    return math.log(error) + PRICE * _length(found) if error < math.inf else math.inf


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
def discover(
    x: Any,
    y: Any,
    widths: Sequence[Width] | None = None,
    *,
    names: Sequence[str] | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
) -> Formulas:
    """A formula for each column of `y` in the columns of `x`, all in any units.

    It scales the data, fits a sparse `KAN`, prunes and refines it, and calls `formula`. Without `widths`
    it tries a few small networks and keeps the formula with the best balance of error and length.

    Args:
        x, y: `[rows, in]` and `[rows, out]`, as tensors, arrays or DataFrames. A vector is one column.
        widths: Of the one network to try, such as `[2, 5, 1]`.
        names: Of the inputs. By default a DataFrame's own, or `x1, x2, ...`.
        tolerance: As for `formula`.
        seed: Of the networks' first weights. The global generator is left alone.

    Example:
        >>> x = 1 + 4 * torch.rand(500, 2)
        >>> discover(x, x[:, 0] * x[:, 1] ** 2 / 2, names=["m", "v"])
        [m*v**2/2]
    """
    if names is None and all(isinstance(name, str) for name in getattr(x, "columns", [0])):
        names = x.columns
    inputs, outputs = (np.shape(table)[-1] if np.ndim(table) > 1 else 1 for table in (x, y))
    x = as_rows(x, "x", inputs).cpu()
    x, input_units = _standardized(x, by_range=True)
    y, output_units = _standardized(as_rows(y, "y", outputs, len(x)).cpu(), by_range=False)
    options = {
        "names": column_names(names, inputs, distinct=True),
        "input_units": input_units,
        "output_units": output_units,
    }
    rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[:ROWS]

    best: Formulas | None = None
    for shape in _shapes(inputs, outputs) if widths is None else [widths]:
        short = best is not None and _length(best) <= SHORT * (inputs + 1) * outputs
        error = math.hypot(*best.relative_error) if best and short else math.nan
        if error < EXACT:
            break
        with seeded(seed):
            model: Network = KAN(shape, dtype=torch.float64)
        if best and _too_large(model):
            continue
        model = _train(model, x[rows], y[rows])
        if error > tolerance and _error(model, x[rows], y[rows]) > NO_GAIN * error:
            continue
        with warnings.catch_warnings(action="ignore", category=FormulaWarning):
            found = formula(model, x, y, tolerance=tolerance, **options)  # type: ignore[arg-type]
        best = min(best or found, found, key=_cost)
    assert best is not None
    best.warn_of_misfits(tolerance)
    return best

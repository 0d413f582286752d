"""`fit_grid` and `refine`: other grids for a model, with its function kept."""

import math
import numbers
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...functions import BSpline, GridBasis
from ...functions.grid_basis import GridSize
from ..outputs import Outputs
from ..probe import finite_calls
from . import centres, knots
from .far_inputs import follow_data
from .placement import Placement
from .regrid import Regrid, Version, check_regriddable, regrids

# Polishing trains the new weights to give the old outputs. It lowers this norm of the errors, which is near
# their maximum and still smooth.
POLISH_POWER = 6
# If the smallest grids miss the tolerance by at most the factor NEAR_MISS, and have at most QUICK_POLISH
# weights, they are polished before any grows. Growing is quicker, but leaves worse knots for `refine`.
NEAR_MISS, QUICK_POLISH = 2.0, 4096


def _placer(regrid: Regrid) -> Any:
    return knots if isinstance(regrid.old.function, BSpline) else centres


def _inexact(versions: list[Version]) -> list[nn.Parameter]:
    return [each for version in versions if not version.exact for each in version.weight.parameters]


def _search(model: nn.Module, terms: list[Regrid], outputs: Outputs, limit: float, polish: bool) -> float:
    """Install the earliest grids of `terms` that keep `outputs` within `limit`; return the change."""
    tried: list[tuple[float, list[Version]]] = []
    while any([term.advance() for term in terms]):  # noqa: C419 (every term must advance)
        change = outputs.change(model)
        if not tried and limit < change <= NEAR_MISS * limit:
            inexact = _inexact([term.installed for term in terms])
            if sum(map(Tensor.numel, inexact)) <= QUICK_POLISH:
                outputs.polish(model, inexact, POLISH_POWER)
                change = outputs.change(model)
        if change <= limit:
            break
        tried.append((change, [term.installed for term in terms]))
    else:
        change = math.inf
    # Before giving up, or settling for a grid that was not asked for, polish the best of the others.
    last = [term.installed for term in terms]
    wanted = [each for each in tried if not any(version.note for version in each[1])]
    if polish and wanted and (change > limit or any(version.note for version in last)):
        best = min(wanted, key=lambda each: each[0])[1]
        for term, version in zip(terms, best, strict=True):
            term.install(version)
        outputs.polish(model, _inexact(best), POLISH_POWER)
        polished = outputs.change(model)
        if polished <= limit or change > limit:
            return polished
        for term, version in zip(terms, last, strict=True):
            term.install(version)
        change = outputs.change(model)
    if change > limit:
        return min(each[0] for each in tried)
    # All terms grew together. Put each back on its smallest grid that keeps the limit, largest term first.
    for term in (
        sorted(terms, key=lambda term: -sum(map(Tensor.numel, term.installed.weight.parameters)))
        if len(terms) > 1
        else ()
    ):
        for version in term.versions[:-1]:
            term.install(version)
            if (smaller := outputs.change(model)) <= limit:
                change = smaller
                break
        else:
            term.install(term.versions[-1])
    return change


def _change_by_rounding(model: nn.Module, terms: list[Regrid], outputs: Outputs) -> float:
    """In half precision, install the grids that draw the old curves exactly, and return the change, or inf.

    Only the rounding of the weights then moves the outputs, and no other grid can avoid that.
    """
    if not (terms and all(term.dtype.itemsize < 4 and term.versions[-1].exact for term in terms)):
        return math.inf
    for term in terms:
        term.install(term.versions[-1])
    return outputs.change(model)


# The new parameters have to be trainable even if the caller is in inference mode.
@torch.inference_mode(False)
@torch.no_grad()
def _regrid(
    call: str,
    model: nn.Module,
    x: Tensor,
    tolerance: float | None,
    plan: Callable[[Regrid], Iterator[Placement] | None],
) -> float:
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise ValueError(f"expected tolerance to be a number of at least 0, or None, got {tolerance!r}")
    limit = min(math.inf if tolerance is None else tolerance, sys.float_info.max)
    check_regriddable(model, call)
    output, calls = finite_calls(model, x)
    outputs, terms = Outputs(model, x, output), []
    earlier = follow_data(model, x, calls) if call == "fit_grid" and tolerance is None else {}
    try:
        if earlier:
            calls = finite_calls(model, x)[1]
        for term in regrids(model, calls):
            if (placements := plan(term)) is not None:
                term.placements = placements
                terms.append(term)
        del calls
        if terms:
            change = _search(model, terms, outputs, limit, polish=call == "refine")
        else:
            change = outputs.change(model) if earlier else 0.0
        if change > limit and (rounding := _change_by_rounding(model, terms, outputs)) < math.inf:
            change = rounding
            if change > limit:
                warnings.warn(
                    f"{call} kept the curves exactly, but rounding the new weights to {terms[0].dtype} "
                    f"moved the outputs on x by {change:.3g} of their half-range, over tolerance={tolerance}",
                    stacklevel=5,
                )
        elif change > limit:
            raise ValueError(
                f"{call} would change the outputs on x by {change:.3g} of their half-range, more than "
                f"tolerance={tolerance}, so the model is as it was; allow more, or use tolerance=None and "
                "train again"
            )
        for term in (term for term in terms if term.installed.note):
            warnings.warn(
                f"to keep the outputs within tolerance={tolerance}, the {term.old.function.name} grid of "
                f"{term.name} {term.installed.note}; tolerance=None lifts that limit",
                stacklevel=5,
            )
    except BaseException:
        for term in terms:
            term.install(term.original)
        for block, affine in earlier.items():
            block.input_affine = affine
        raise
    for term in terms:
        term.retire_original()
    return change


def fit_grid(model: nn.Module, x: Tensor, tolerance: float | None = 0.02) -> float:
    """Move every grid in `model` to where its input lies on `x`, in place, keeping the model's function.

    A grid gains intervals only where moving it would otherwise break `tolerance`. The weights become new
    parameters: an optimizer made before the call raises in its next step.

    Args:
        model: One of this library's layers or networks, or any module that holds some.
        x: A batch of the model's input.
        tolerance: How far any output on `x` may move, as a share of half its range. `None` accepts any
            change, and then inputs that lie away from the curves also get a fixed scale and shift inside the
            model, whatever its functions: a new model learns from raw columns as it would from scaled ones.

    Returns:
        How far the outputs did move, as that share.

    Raises:
        ValueError: If the tolerance cannot be kept. The model is then as it was.

    Example:
        >>> from fckan_kernels import KAN
        >>> model, x = KAN([2, 5, 1]), 10 + 4 * torch.rand(1000, 2)
        >>> fit_grid(model, x) <= 0.02
        True
    """
    return _regrid("fit_grid", model, x, tolerance, lambda term: _placer(term).to_data(term.old, term.spread))


def refine(model: nn.Module, x: Tensor, grid_size: GridSize = 20, tolerance: float | None = 0.02) -> float:
    """Give every grid in `model` `grid_size` intervals, in place, keeping the model's function.

    B-splines that gain intervals keep all their knots, and so their curves everywhere. Other grids are fitted
    on `x`. A list gives one size for each input of the first layer; later layers take the largest. The other
    arguments, the result and the errors are `fit_grid`'s.

    Example:
        >>> from fckan_kernels import KAN
        >>> model, x = KAN([2, 5, 1]), torch.rand(1000, 2)
        >>> refine(model, x, grid_size=20) < 1e-5
        True
    """
    if grid_size is None:
        raise TypeError("expected grid_size to be a whole number, or a list of them, got None")
    asked = GridBasis(grid_size)

    def plan(term: Regrid) -> Iterator[Placement] | None:
        wanted, inputs = asked.for_hidden_inputs() if term.hidden else asked, term.term.in_features
        wanted.check_width(inputs)
        sizes = wanted.sizes(inputs)
        return None if sizes.equal(term.old.sizes) else _placer(term).to_size(term.old, term.spread, sizes)

    return _regrid("refine", model, x, tolerance, plan)

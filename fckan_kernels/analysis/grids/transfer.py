"""The weights that draw a term's curves again on another grid.

All the inputs' least-squares problems are one banded system, so the cost grows linearly with the grid.
"""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...functions import BSpline, GridBasis, LocalBasis
from ...nn.curves import Curves
from .placement import Placement, spread_sample, widened_bounds

# Each input's curves are fitted on SAMPLES of its values, or on SAMPLES_EACH for each coefficient if more.
SAMPLES, SAMPLES_EACH = 256, 6
# The weight in the fit of a probe, against 1 for a sample. Probes only settle what the data leaves open.
PRIOR = 1e-2
# The same for a spline's probe beyond the data. A closely fitted spline can be a hundred times as large there
# as on the data, and at PRIOR those probes moved a model's outputs by 0.5 of their half-range, not 0.02.
PRIOR_BEYOND = 1e-6
# The fit's ridge. Overlapping bumps are nearly dependent, and without one get huge weights that cancel.
SPLINE_RIDGE, BUMP_RIDGE = 1e-15, 1e-8
# Limits how far a weight may move to make up for its neighbours' rounding to half precision.
ROUNDING_RIDGE = 1e-2
# A basis whose values on the data are all below this does not reach the data.
VANISHED = 1e-30
# How many points, over all inputs, are fitted at a time.
CHUNK_POINTS = 2**16


def _probes(new: Placement) -> Tensor:
    """Points in every interval of the new grid, enough to fix every coefficient."""
    function = new.function
    if isinstance(function, LocalBasis):
        breaks = function.knots(new.points)
    else:
        low, high = widened_bounds(new, 2).T[..., None]
        breaks = torch.lerp(low, high, torch.linspace(0, 1, function.coefficients + 4).to(low))
    count = function.spline_order + 2 if isinstance(function, BSpline) else 4
    within = (1 - torch.cos(torch.pi * (torch.arange(count).to(breaks) + 0.5) / count)) / 2
    return torch.lerp(breaks[:, :-1, None], breaks[:, 1:, None], within).flatten(1)


def _design(curves: Curves, at: Tensor, sizes: Tensor, roots: Tensor) -> Any:
    """The basis at `at`, times `roots`: a sparse block for each input."""
    from scipy.sparse import csr_array

    inputs, coefficients = len(at), curves.weight.shape[1]
    columns, values = curves.basis(at)
    if columns is None:
        columns = torch.arange(coefficients).expand_as(values)
    values = values * (columns < sizes[:, None, None]) * roots[..., None]
    columns = columns + coefficients * torch.arange(inputs)[:, None, None]
    starts = np.arange(0, values.numel() + 1, values.shape[2])
    entries = (values.flatten().numpy(), columns.flatten().numpy(), starts)
    return csr_array(entries, shape=(at.numel(), inputs * coefficients))


def _solve(new: Any, old: Any, weight: Tensor, ridge: float) -> tuple[Tensor, Any]:
    """The weights with which the basis `new` best draws `old @ weight`, and the bands of `new.T @ new`."""
    from scipy.linalg import solveh_banded
    from scipy.sparse import tril

    transposed = new.T.tocsr()
    gram = tril(transposed @ new, format="coo")
    bands = np.zeros((int((gram.row - gram.col).max(initial=0)) + 1, gram.shape[0]))
    bands[gram.row - gram.col, gram.col] = gram.data
    # A curve that is zero everywhere, such as padding, gets a weight of zero.
    bands[0] = np.where(bands[0] > 1e-200, bands[0] * (1 + ridge), 1)
    wanted = (transposed @ old) @ weight.double().flatten(0, 1).numpy()
    solved = solveh_banded(bands, wanted, lower=True, overwrite_b=True, check_finite=False)
    return torch.from_numpy(solved), bands


def _rounded(weight: Tensor, bands: Any, dtype: torch.dtype) -> Tensor:
    """`weight` (`[in, coefficients, out]`) rounded to `dtype`, so that neighbours' errors cancel.

    With `L` the Cholesky factor of the `bands`, a change `e` of the weights moves the curves by `|Lᵀe|`.
    From the last coefficient to the first, each takes the value that leaves its own row of `Lᵀe` smallest.
    """
    from scipy.linalg import cholesky_banded

    bands[0] *= 1 + ROUNDING_RIDGE
    factor = torch.from_numpy(cholesky_banded(bands, lower=True)).unflatten(1, weight.shape[:2])
    ratios, rounded = factor[1:] / factor[0], weight.clone()
    for k in reversed(range(weight.shape[1])):
        later = slice(k + 1, k + len(factor))
        errors = rounded[:, later] - weight[:, later]
        carried = torch.einsum("bi,ibo->io", ratios[: errors.shape[1], :, k], errors)
        rounded[:, k] = (weight[:, k] - carried).to(dtype)
    return rounded


def _shifted(old: Curves, new: Placement, shift: Tensor, live: Tensor) -> Tensor:
    index = torch.arange(new.function.coefficients) - shift
    weight = old.weight.take_along_dim(index.clamp(0, old.weight.shape[1] - 1)[..., None], dim=1)
    return weight * ((index >= 0) & (index < live[:, None]))[..., None]


def transfer(old: Curves, new: Placement, ordered: Tensor, dtype: torch.dtype) -> Tensor:
    """The weight for the grid `new`, to be stored in `dtype`. `ordered` is each input's sorted data.

    It is `[in, coefficients, out]` and, like the arguments, on the CPU.
    """
    assert isinstance(old.function, GridBasis)
    inputs, _, outputs = old.weight.shape
    new_live, old_live = (each.sizes(inputs) + each.spline_order for each in (new.function, old.function))
    if new.shift is not None:
        return _shifted(old, new, new.shift, old_live)
    at = _probes(new)
    roots, samples = torch.ones_like(at), 0
    if new.exact_on is not None:
        at = at.clamp(*new.exact_on.T[..., None])
    else:
        wanted = max(SAMPLES, SAMPLES_EACH * new.function.coefficients)
        data = spread_sample(ordered, wanted, tails=True)
        low, high = ordered[:, :1], ordered[:, -1:]
        # A constant input's one value is kept in any case, and weaker probes would only add rounding.
        beyond = ((at < low) | (at > high)) & (low < high) & isinstance(new.function, BSpline)
        roots = (roots * PRIOR**0.5).masked_fill(beyond, PRIOR_BEYOND**0.5)
        at, samples = torch.cat([at, data], dim=1), data.shape[1]
        roots = torch.cat([roots, torch.full_like(data, (wanted / samples) ** 0.5)], dim=1)
    median = ordered[:, ordered.shape[1] // 2]
    on_data = (new.bounds - median[:, None]).prod(1) <= (1e-3 * new.bounds.diff()[:, 0]) ** 2
    weight = old.weight.new_empty(inputs, new.function.coefficients, outputs)
    fresh = Curves(new.function, old.normalized, weight, new.points)
    ridge = SPLINE_RIDGE if isinstance(new.function, BSpline) else BUMP_RIDGE
    step = max(1, CHUNK_POINTS // at.shape[1])
    for start, after, before in zip(itertools.count(0, step), fresh.split(step), old.split(step)):
        some = slice(start, start + step)
        drawn, source = _design(before, at[some], old_live[some], roots[some]), before.weight
        if samples:
            # If the grid moves onto data that the old curves do not reach, the new curves are zero.
            reached = np.abs(drawn.data.reshape(*at[some].shape, -1)[:, -samples:]).max((1, 2)) > VANISHED
            source = source * (torch.from_numpy(reached) | ~on_data[some])[:, None, None]
        solved, bands = _solve(_design(after, at[some], new_live[some], roots[some]), drawn, source, ridge)
        solved = solved.reshape(after.weight.shape)
        after.weight.copy_(_rounded(solved, bands, dtype) if dtype.itemsize < 4 else solved)
    return weight

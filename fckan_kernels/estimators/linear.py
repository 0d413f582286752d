"""The linear part beside the network. It is solved first, and carries trends past the training range."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..models.pipeline import LinearPath, Scale
from ..tables.columns import Array
from .ridge import Regression, Ridge, ridge
from .scaling import moments
from .support import credibility

# A slope counts as significant if it is this many standard errors from 0.
SIGNIFICANT = 3.0
# The solve is cubic in the features, so past this many only those most correlated with a target take part.
MAX_FEATURES = 600
# From this many features on, a fit to the significant ones alone is tried too.
MANY_FEATURES = 20


def _select(problem: Regression, pairs: Tensor, bends: Tensor) -> tuple[Tensor, Ridge]:
    """The columns to use, and their fit. Each row of `pairs` is a feature's raw and scaled column."""
    kept = problem.widths > 0
    if len(kept) > MAX_FEATURES:
        covariances = (problem.x.T @ problem.y).abs().amax(1) * problem.widths
        kept[covariances.argsort(descending=True)[MAX_FEATURES:]] = False
    if len(pairs):
        t = problem.x.new_zeros(len(kept))
        # A raw and a scaled column nearly repeat each other, and only their difference tells which fits.
        t[kept] = ridge(problem.on(kept), may_cancel=True).t
        raw, scaled = t[pairs].T
        # A long tail's raw values can be far larger in new rows, so they need evidence.
        follow = (raw > SIGNIFICANT) | (~bends & (raw > scaled))
        kept[pairs] &= torch.stack([follow, ~follow | (scaled > SIGNIFICANT)], dim=1)
    fit = ridge(problem.on(kept))
    if kept.sum() >= MANY_FEATURES:
        few = kept.clone()
        few[kept] = fit.t > math.sqrt(2 * math.log(len(kept)))
        if few.any() and (other := ridge(problem.on(few))).error < fit.error:
            return few, other
    return kept, fit


def fit_linear(
    r: Array, z: Array, scales: Sequence[Scale], counts: Array, y: Array, weights: Array, raw_tails: bool
) -> tuple[LinearPath, Array]:
    """A ridge regression, and what it predicts for each row when fitted without that row.

    A feature whose scale is not a straight line takes part raw, scaled or both, as the data decide.
    Without `raw_tails` it only takes part scaled. `counts` has each feature's `support`.
    """
    count, shares = len(scales), weights / weights.sum()
    curved = [k for k, s in enumerate(scales) if s.bends or s.limits != (s.low, s.high)]
    x = np.concatenate([r, z[:, curved]], axis=1)
    centre, spread = np.array([moments(column) for column in x.T]).T
    spread[np.append([scale.low == scale.high for scale in scales], spread[count:] == 0)] = np.inf
    x -= centre
    x /= spread
    x_mean, y_mean, root = shares @ x, shares @ y, np.sqrt(shares)[:, None]
    x -= x_mean
    x *= root
    pairs = torch.tensor([(k, count + place) for place, k in enumerate(curved)], dtype=torch.int64)
    bends = torch.tensor([scales[k].bends for k in curved], dtype=torch.bool)
    # A standardised indicator of few rows takes a large value. The root undoes that, so that a rare
    # category's effect has the same prior as a common one's. Credibility then narrows it.
    widths = np.sqrt(np.minimum(4 * counts / len(y), 1)) * credibility(counts, len(y))
    widths = np.append(widths, widths[curved])
    if not raw_tails:
        widths[curved], pairs = 0, pairs[:0]
    parts = x, (y - y_mean) * root, shares, widths, x.T @ x
    kept, fit = _select(Regression(*map(torch.from_numpy, parts)), pairs, bends)

    slopes, scaled = np.zeros((len(centre), y.shape[1])), np.zeros((count, y.shape[1]))
    slopes[kept.numpy()] = fit.slopes.numpy()
    bias = y_mean - x_mean @ slopes
    slopes /= spread[:, None]
    scaled[curved] = slopes[count:]
    path = LinearPath(bias - centre[count:] @ slopes[count:], scaled, slopes[:count], centre[:count])
    return path, y - fit.misses.numpy() / root

"""The linear model beside the network. It is solved first, and carries trends past the training range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.pipeline import LinearPath, Scale
from ..tables.columns import Array
from .scaling import moments

# Ridge penalties to choose from, for each row. The first only keeps the system solvable.
PENALTIES = (1e-10, 1e-7, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100)
# A weight this many standard errors from 0 is real.
SIGNIFICANT = 3.0
# The solve is cubic in the features, so past this many only those most correlated with a target take part.
MAX_FEATURES = 600
# From this many features on, a fit to the significant ones alone is tried too.
MANY_FEATURES = 20


class Ridge(NamedTuple):
    weights: Tensor
    misses: Tensor
    """Each row's residual in a fit without it."""
    t: Tensor
    """Each feature's largest weight, in standard errors."""

    @property
    def error(self) -> float:
        return float(self.misses.square().mean())


def _ridge(x: Tensor, y: Tensor, shares: Tensor) -> Ridge:
    """With the penalty of least leave-one-out error. Rows come centred, and times the root of `shares`."""
    sizes, directions = torch.linalg.eigh(x.T @ x)
    rotated = x @ directions
    inverses = 1 / (sizes.clamp(min=0)[:, None] + x.new_tensor(PENALTIES))
    freedom = (1 - shares[:, None] - rotated.square() @ inverses).clamp(min=1e-12)
    projected = rotated.T @ y
    trials = zip(inverses.T, freedom.T, strict=True)
    misses, inverse = min(
        (((y - rotated @ (each[:, None] * projected)) / free[:, None], each) for each, free in trials),
        key=lambda trial: float(trial[0].square().sum()),
    )
    weights = directions @ (inverse[:, None] * projected)
    # Errors from the left-out residuals: a weight that rests on one far row is not significant.
    variances = ((rotated * inverse) @ directions.T).square().T @ misses.square()
    return Ridge(weights, misses, (weights.square() / (variances + 1e-300)).amax(1).sqrt())


def _select(x: Tensor, y: Tensor, shares: Tensor, pairs: Tensor, bends: Tensor) -> tuple[Tensor, Ridge]:
    """The columns of `x` to use, and their fit. Each row of `pairs` is a feature's raw and scaled column."""
    kept = torch.ones(x.shape[1], dtype=torch.bool)
    if len(kept) > MAX_FEATURES:
        kept[(x.T @ y).abs().amax(1).argsort(descending=True)[MAX_FEATURES:]] = False
    ridge = _ridge(x[:, kept], y, shares)
    t = x.new_zeros(len(kept))
    if len(pairs):
        t[kept] = ridge.t
        raw, scaled = t[pairs].T
        # A long tail's raw values can be far larger in new rows, so they need evidence.
        follow = (raw > SIGNIFICANT) | (~bends & (raw > scaled))
        kept[pairs] &= torch.stack([follow, ~follow | (scaled > SIGNIFICANT)], dim=1)
        ridge = _ridge(x[:, kept], y, shares)
    if kept.sum() >= MANY_FEATURES:
        few = kept.clone()
        few[kept] = ridge.t > math.sqrt(2 * math.log(len(kept)))
        if few.any() and (other := _ridge(x[:, few], y, shares)).error < ridge.error:
            return few, other
    return kept, ridge


def fit_linear(
    r: Array, z: Array, scales: Sequence[Scale], y: Array, weights: Array
) -> tuple[LinearPath, Array]:
    """A ridge regression, and what it predicts for each row when fitted without that row.

    A feature whose scale is not a straight line takes part raw, scaled or both, as the data decide.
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
    targets = torch.from_numpy((y - y_mean) * root)
    kept, ridge = _select(torch.from_numpy(x), targets, torch.from_numpy(shares), pairs, bends)

    slopes, scaled = np.zeros((len(centre), y.shape[1])), np.zeros((count, y.shape[1]))
    slopes[kept.numpy()] = ridge.weights.numpy()
    bias = y_mean - x_mean @ slopes
    slopes /= spread[:, None]
    scaled[curved] = slopes[count:]
    path = LinearPath(bias - centre[count:] @ slopes[count:], scaled, slopes[:count], centre[:count])
    return path, y - ridge.misses.numpy() / root

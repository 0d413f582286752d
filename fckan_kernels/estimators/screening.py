"""Which features show an effect on their own. That guides the penalty, and narrows a wide table's network."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from ..tables.columns import Array

BINS = 6
# In standard errors.
CLEAR = 3.0
# Up to this many features all go to the network, since one may matter only together with another.
FEW_FEATURES = 40
# Of more, it gets those with a clear effect: at least this many, and at most one for this many rows.
FEWEST, ROWS_PER_FEATURE = 12, 16
# A feature that shows nothing is penalised this much more than one with a clear effect.
DOUBT = 5.0


def evidence(z: Array, *targets: Array) -> Array:
    """For each feature, by how many standard errors the means of any of `targets` differ along it."""
    y = np.concatenate(targets, axis=1)
    centred = torch.from_numpy((y - y.mean(0)) / np.maximum(y.std(0), 1e-12))
    low, high = z.min(0), z.max(0)
    bins = torch.from_numpy((BINS * (z - low) / (high - low + 1e-9)).astype(np.int8))
    explained, used = np.zeros((z.shape[1], y.shape[1])), np.zeros((z.shape[1], 1))
    for each in range(BINS):
        inside = (bins == each).double()
        counts = inside.sum(0)[:, None]
        explained += ((inside.T @ centred).square() / counts.clamp(min=1)).numpy()
        used += (counts > 0).numpy()
    # Wilson and Hilferty: the cube root of a chi-square is close to normal.
    freedom = np.maximum(used - 1, 1) * targets[0].shape[1]
    squares = explained.reshape(len(explained), len(targets), -1).sum(2)
    return ((np.cbrt(squares / freedom) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))).max(1)


def for_network(strengths: Array, rows: int) -> NDArray[np.bool_]:
    """Which features the network reads, given their `evidence`."""
    count = np.clip((strengths > CLEAR).sum(), FEWEST, max(FEW_FEATURES, rows // ROWS_PER_FEATURE))
    return ((-strengths).argsort().argsort() < count) | (len(strengths) <= FEW_FEATURES)


def doubts(strengths: Array) -> Array:
    """A factor on each feature's penalty, 1 for the one with most `evidence`."""
    factors = 1 + DOUBT * expit(1.5 * (CLEAR - 0.5 - strengths))
    return factors / factors.min()

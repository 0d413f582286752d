"""Which features affect the targets. That sets their penalties, and which ones a network reads."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from ..tables.columns import Array

# A feature's range is cut into this many equal bins, whose mean targets are compared.
BINS = 6
# A feature has a clear effect if its bins differ by this many standard errors.
CLEAR = 3.0
# Up to this many features all go to the network, since one may matter only together with another.
FEW_FEATURES = 40
# From a wider table the network gets the features with a clear effect: at least `FEWEST`, and at most one for
# every `ROWS_PER_FEATURE` rows.
FEWEST, ROWS_PER_FEATURE = 12, 16
# A feature that shows no effect is penalised `1 + DOUBT` times as much as one with a clear effect.
DOUBT = 5.0


def explained_squares(z: Array, y: Array) -> tuple[Array, Array]:
    """`[features, targets]`: the sum of squares that each feature's bins explain of each standardised target.

    The second result counts each feature's bins that have rows.
    """
    centred = torch.from_numpy((y - y.mean(0)) / np.maximum(y.std(0), 1e-12)).float()
    low, high = z.min(0), z.max(0)
    bins = torch.from_numpy((BINS * (z - low) / (high - low + 1e-9)).astype(np.int8))
    explained, used = np.zeros((z.shape[1], y.shape[1])), np.zeros((z.shape[1], 1))
    for each in range(BINS):
        inside = (bins == each).float()
        counts = inside.sum(0)[:, None]
        explained += ((inside.T @ centred).square() / counts.clamp(min=1)).numpy()
        used += (counts > 0).numpy()
    return explained, used


def evidence(z: Array, *targets: Array) -> Array:
    """For each feature, by how many standard errors the means of any of `targets` differ along it."""
    explained, used = explained_squares(z, np.concatenate(targets, axis=1))
    # Wilson and Hilferty: the cube root of a chi-square is close to normal.
    freedom = np.maximum(used - 1, 1) * targets[0].shape[1]
    squares = explained.reshape(len(explained), len(targets), -1).sum(2)
    return ((np.cbrt(squares / freedom) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom))).max(1)


def for_network(
    strengths: Array, credibility: Array, amounts: NDArray[np.bool_], rows: int
) -> NDArray[np.bool_]:
    """Which features the network reads, given their `evidence`.

    It never reads one that has no `credibility`, unless there is no other. `amounts` marks the features of
    numbers and dates. If those are few it reads them all, however many categories stand beside them.
    """
    credible = (credibility > 0) | (not credibility.any())
    if credible.sum() <= FEW_FEATURES:
        return credible
    strengths = np.where(credible, strengths, -np.inf)
    count = np.clip((strengths > CLEAR).sum(), FEWEST, max(FEW_FEATURES, rows // ROWS_PER_FEATURE))
    amounts = amounts & credible
    return ((-strengths).argsort().argsort() < count) | (amounts & (amounts.sum() <= FEW_FEATURES))


def doubts(strengths: Array, credibility: Array) -> Array:
    """A factor on each feature's penalty, from 1 up. It is larger for less `evidence` and `credibility`."""
    factors = (1 + DOUBT * expit(1.5 * (CLEAR - 0.5 - strengths))) / np.maximum(credibility, 0.1)
    return factors / factors.min()

"""Finds the few targets that lie so far from all others that a squared error would fit nothing else."""

import numpy as np
from numpy.typing import NDArray

from ..tables.columns import Array
from .screening import CLEAR, evidence

# One value is suspect if it lies `FAR` times the others' range away from them. Several different values are
# likelier to be a long tail, so the factor grows with their number: to 100 for three, and 1,300 for sixteen.
FAR, GROWTH = 20.0, 1.5
# If more than this share of the rows is far away, they are a group and none is suspect.
MAX_SHARE = 0.2
# The tree of `_predictable` gets at most this many suspect rows, and this many others.
TREE_ROWS = 20_000


def _suspects(y: Array) -> NDArray[np.bool_]:
    distinct = np.unique(y)
    centre = distinct[len(distinct) // 2]
    distances = np.sort(abs(distinct - centre))
    kept = np.arange(max(2, int(len(distinct) * (1 - MAX_SHARE))), len(distinct))
    far = distances[kept] > 2 * distances[kept - 1] * FAR * (len(distinct) - kept) ** GROWTH
    suspects = abs(y - centre) >= (distances[kept[far][0]] if far.any() else np.inf)
    return suspects & (suspects.mean() <= MAX_SHARE)


def _ranks(cells: Array) -> NDArray[np.intp]:
    return np.stack([np.unique(column, return_inverse=True)[1] for column in cells.T], axis=1)


def _predictable(suspects: NDArray[np.bool_], cells: Array) -> bool:
    """Whether a small tree can tell the suspect rows from the others."""
    from sklearn.model_selection import cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    random = np.random.default_rng(0)
    others = random.permutation(np.flatnonzero(~suspects))[:TREE_ROWS]
    rows = random.permutation(np.append(np.flatnonzero(suspects)[:TREE_ROWS], others))
    named = cross_val_predict(
        DecisionTreeClassifier(max_depth=4, random_state=0), _ranks(cells[rows]), suspects[rows], cv=3
    )
    return 2 * (named & suspects[rows]).sum() > 0.4 * (named.sum() + suspects[rows].sum())


def _far_in_a_cause(suspects: NDArray[np.bool_], cells: Array, y: Array) -> NDArray[np.bool_]:
    """The rows that are also far out in a column that affects the other rows' targets."""
    low, high = np.fmin.reduce(cells[~suspects]), np.fmax.reduce(cells[~suspects])
    far = (cells < 2 * low - high) | (cells > 2 * high - low)
    if not (columns := far.any(0)).any():
        return far.any(1)
    ranks = _ranks(np.c_[y, cells[:, columns]][~suspects]).astype(float)
    return far[:, columns][:, evidence(ranks[:, 1:], ranks[:, :1]) > CLEAR].any(1)


def cap_far_targets(y: Array, cells: Array, weights: Array) -> Array:
    """`y`, with each value that lies beyond a wide gap moved to the nearer end of the others' range.

    A value stays as it is if `cells` explain it, or if its weight is small enough to make up for it, as for
    a rate over a short exposure. A long tail has no such gap, and stays too.
    """
    suspects = _suspects(y)
    if suspects.any():
        suspects &= _suspects((y - np.median(y)) * weights)
    if not suspects.any() or (suspects.sum() >= 3 and _predictable(suspects, cells)):
        return y
    return np.where(_far_in_a_cause(suspects, cells, y), y, y.clip(y[~suspects].min(), y[~suspects].max()))

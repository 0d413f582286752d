"""Model-free views of a table: a kernel regression's gradients, and a test for patterns in residuals."""

import numpy as np
from scipy.linalg import eigh

from ..expressions.tree import Array

ROWS = 500
RIDGES = np.geomspace(1e-8, 10, 10)


def _standard(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 1e-300)


def ranks(x: Array) -> Array:
    return _standard(np.array([np.sort(column).searchsorted(column) for column in x], dtype=float))


def _distances(x: Array) -> Array:
    squares = (x * x).sum(0)
    distances = (squares[:, None] + squares - 2 * x.T @ x).clip(0)
    return distances / (distances.mean() + 1e-300)


def _smooth(kernel: Array, y: Array) -> tuple[float, Array]:
    """The least leave-one-out error over the ridges, and the rows' coefficients that give it."""
    values, vectors = eigh(kernel, driver="evd", check_finite=False)
    inverses = 1 / (values.clip(0)[:, None] + RIDGES)
    coefficients = vectors @ (inverses * (y @ vectors)[:, None])
    errors = ((coefficients / (vectors**2 @ inverses)) ** 2).mean(0)
    return float(errors.min()), coefficients[:, errors.argmin()]


def gradients(x: Array, y: Array, rounds: int = 4) -> tuple[float, Array]:
    """The share of `y`'s variance that a smooth function of `x` leaves, and that function's gradients.

    Each round stretches the space along the last one's gradients, so that what does not matter drops out.
    """
    x, y = x[:, :ROWS], _standard(y[:ROWS])
    z, metric, found = _standard(x), np.eye(len(x)), []
    for _ in range(rounds):
        stretched = metric @ z
        rate = 0.7 / (2 * stretched.var(1).sum() + 1e-300)
        kernel = np.exp(-0.7 * _distances(stretched))
        error, coefficients = _smooth(kernel, y)
        pulls = kernel * coefficients
        slopes = 2 * rate * metric @ (stretched @ pulls.T - stretched * pulls.sum(1))
        found.append((error, slopes / (x.std(1, keepdims=True) + 1e-300)))
        values, vectors = np.linalg.eigh(slopes @ slopes.T)
        metric = vectors * (values.clip(0) / (values[-1] + 1e-300)) ** 0.25 @ vectors.T
    return min(found, key=lambda each: each[0])


def pattern(x: Array, values: Array, residuals: Array) -> float:
    """How alike the residuals of nearby rows are, in standard deviations of what pure noise would show.

    Rows count as near in all of `x`, in each variable alone, and in the formula's `values`.
    """
    x, residuals = ranks(np.vstack([x, values])[:, : 2 * ROWS]), residuals[: 2 * ROWS]
    residuals = _standard(np.tanh(residuals / (4 * np.median(abs(residuals)) + 1e-300)))
    distances = _distances(x[:-1]) + np.diag(np.full(len(residuals), np.inf))
    near = np.argpartition(distances, min(6, len(residuals) - 1), axis=1)[:, : min(6, len(residuals) - 1)]
    # Most neighbours are mutual, so a pair counts nearly twice.
    found = [residuals @ residuals[near].sum(1) / np.sqrt(1.8 * near.size + 1e-300)]
    for column in x:
        ordered = residuals[np.argsort(column, kind="stable")]
        for reach in (3, max(len(ordered) // 15, 1)):
            before = np.convolve(ordered, np.arange(reach + 1) > 0)[: len(ordered)]
            found.append(ordered @ before / np.sqrt(reach * len(ordered)) / (1 if reach == 3 else 1.4))
    return float(max(found))

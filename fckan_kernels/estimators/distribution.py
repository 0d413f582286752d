"""What a fitted estimator remembers of its table: enough to draw rows like it, and no row of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ..tables.columns import Array
from .scaling import quantiles

# The quantiles that are kept of each column.
SHARES = (np.arange(100) + 0.5) / 100
# Correlations are kept as this many principal components.
COMPONENTS = 12
# How many training rows are measured, and how many rows `draw` returns.
MEASURED_ROWS, DRAWN_ROWS = 2000, 1000


@dataclass(frozen=True, eq=False)
class Distribution:
    """A Gaussian copula: each column's percentiles and share of empty cells, and their rank correlations."""

    percentiles: Array
    """`[columns, 100]`, 0 for a column with no value."""
    missing: Array
    whole: Array
    """1 for a column of whole numbers or categories."""
    loadings: Array

    @classmethod
    def of(cls, cells: Array, shuffled: NDArray[np.intp]) -> Self:
        """`cells` are from `read_columns`. `shuffled` indexes some of their rows, in random order."""
        cells = cells[shuffled[:MEASURED_ROWS]]
        whole = np.count_nonzero(np.nan_to_num(cells) % 1, axis=0) == 0
        percentiles, scores = np.zeros((cells.shape[1], len(SHARES))), np.zeros(cells.shape)
        for k, column in enumerate(cells.T):
            present = ~np.isnan(column)
            if len(ordered := np.sort(column[present])):
                between = quantiles(ordered, SHARES)
                percentiles[k] = ordered[(SHARES * len(ordered)).astype(int)] if whole[k] else between
                ranks = sum(ordered.searchsorted(column[present], side) for side in ("left", "right"))
                scores[present, k] = ndtri(ranks / (2 * len(ordered)))
        scores -= scores.mean(0)
        scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-12)
        # A few rounds of subspace iteration, since a whole decomposition is cubic in the columns.
        basis = np.random.default_rng(0).normal(size=(cells.shape[1], COMPONENTS))
        for _ in range(4):
            basis = np.linalg.qr(scores.T @ (scores @ basis)).Q
        loadings = scores.T @ np.linalg.qr(scores @ basis).Q
        return cls(percentiles, np.isnan(cells).mean(0), whole.astype(float), loadings)

    def draw(self, rows: int = DRAWN_ROWS) -> Array:
        """The same rows each time, `[rows, columns]`."""
        random = np.random.default_rng(0)
        own = np.sqrt((1 - np.square(self.loadings).sum(1)).clip(min=0))
        scores = random.normal(size=(rows, self.loadings.shape[1])) @ self.loadings.T
        scores += own * random.normal(size=scores.shape)
        shares = (scores.argsort(0).argsort(0) + 0.5) / rows
        cells = np.stack(
            [np.interp(s, SHARES, p) for s, p in zip(shares.T, self.percentiles, strict=True)], 1
        )
        nearest = np.take_along_axis(self.percentiles.T, (shares * len(SHARES)).astype(int), axis=0)
        cells = np.where(self.whole > 0, nearest, cells)
        gaps = (random.random(cells.shape).argsort(0) + 0.5) / rows < self.missing
        return np.where(gaps, np.nan, cells)

"""What a fit starts from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from ..tables.columns import Array, Column
from .holdout import Codes, Holdout, Mask


class TrainingTable(NamedTuple):
    columns: Sequence[Column]
    cells: Array
    y: Array
    """`[rows, outputs]`. The stages of a fit expect values of order 1."""
    weights: Array
    holdout: Holdout
    signs: Array
    """For each column, 1 if the outputs may only rise along it, -1 if they may only fall, or else 0."""

    def where(self, rows: Mask | Codes) -> Self:
        return self._replace(
            cells=self.cells[rows],
            y=self.y[rows],
            weights=self.weights[rows],
            holdout=self.holdout.where(rows),
        )

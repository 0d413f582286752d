"""Which cells lie far outside the training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..tables.columns import Array, Column, listed, warn

# A value is far if it lies outside the training range by this share of that range's width. For 100 rows of a
# normal distribution, that is about 5 standard deviations from the mean.
FAR = 0.5
LARGEST = np.finfo(float).max


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each column, the least and the greatest value that is not far."""

    low: Array
    high: Array

    @classmethod
    def of(cls, columns: Sequence[Column], cells: Array) -> Self:
        least, most = np.fmin.reduce(cells), np.fmax.reduce(cells)
        with np.errstate(over="ignore"):
            margin = FAR * most - FAR * least
            low, high = least - margin, most + margin
        # A negative amount is far however long the upper tail is.
        low = np.where([column.kind == "number" for column in columns] & (least >= 0), low.clip(min=0), low)
        checked = [column.kind in ("number", "date") for column in columns] & (margin > 0)
        return cls(
            np.where(checked, low, -np.inf).clip(min=-LARGEST),
            np.where(checked, high, np.inf).clip(max=LARGEST),
        )

    def note(self, columns: Sequence[Column], cells: Array, frame: pd.DataFrame) -> None:
        """Warn of each column that has far cells. `cells` were read from `frame`."""
        far = (cells < self.low) | (cells > self.high)
        for k in np.flatnonzero(far.any(0)).tolist():
            odd = frame.iloc[far[:, k], k]
            labels = listed(odd.index.tolist())
            rows = f"rows {labels} lie" if len(odd) > 1 else f"row {labels} lies"
            warn(
                f"column {columns[k].name!r}: {rows} far outside the training data, with values such as "
                f"{odd.iloc[0]}, so predictions there may be far off"
            )

"""A fitted model of a table: a network, the steps from cells to its inputs, and the linear part beside it.

The estimators fit one and predict with it. Effects, plots, formulas and export all read it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..nn import Network
from ..tables.columns import Array, Column

# Predictions are made on this many rows at a time, which bounds the memory that they need.
ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Feature:
    """A number made from one column.

    With `missing`, it is 1 for an empty cell and 0 otherwise. With a `table`, it is the entry for the cell's
    category, or the last entry for an unseen one. With a `period`, it is the sine of the cell's place in that
    period. Otherwise it is the cell's value. Except with `missing`, an empty cell gives `fill`.
    """

    column: int
    label: str = ""
    """Tells this feature from the others of its column."""
    fill: float = 0.0
    missing: bool = False
    table: tuple[float, ...] = ()
    period: float | None = None
    phase: float = 0.0

    def __call__(self, cells: Array) -> Array:
        empty = np.isnan(cells)
        if self.missing:
            return empty.astype(float)
        if self.table:
            cells = np.take(self.table, np.nan_to_num(cells).astype(int))
        elif self.period:
            cells = np.sin(2 * math.pi * (cells / self.period + self.phase))
        return np.where(empty, self.fill, cells)


def feature_values(features: Sequence[Feature], cells: Array) -> Array:
    """`[rows, columns]` to `[rows, features]`."""
    return np.stack([feature(cells[:, feature.column]) for feature in features]).T


@dataclass(frozen=True)
class Scale:
    """One input's map, `(u - offset) / unit`.

    `u` is usually the value itself. For a long tail it is `log(value + log_shift)`. For values that come in
    clusters it is the piecewise linear function that has `levels` at `knots`.

    The map holds from `low` to `high`, which are scaled values. Past them the map flattens out, and it is
    constant beyond `limits`.
    """

    offset: float
    unit: float
    low: float
    high: float
    limits: tuple[float, float]
    log_shift: float | None = None
    knots: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()
    reach: tuple[float, float] | None = None
    """The network reads the scaled value clipped to this range, since no training row shaped its curves
    further out. `None` clips nothing."""

    @property
    def bends(self) -> bool:
        return self.log_shift is not None or bool(self.knots)

    def exact(self, column: Array) -> Array:
        """The map without its flattening, which is what a formula states."""
        with np.errstate(divide="ignore", over="ignore"):
            if self.knots:
                column = np.interp(column, self.knots, self.levels)
            elif self.log_shift is not None:
                column = np.log(np.maximum(column + self.log_shift, 0))
            return (column - self.offset) / self.unit

    def __call__(self, column: Array) -> Array:
        values = self.exact(column).clip(*self.limits)
        inside = values.clip(self.low, self.high)
        return inside + (values - inside) / (1 + np.abs(values - inside))


def reaches(scales: Sequence[Scale]) -> Array:
    """`[2, features]`: the least and the greatest scaled value that a network reads of each."""
    # A scaled value is always within 1 of the range from `low` to `high`.
    return np.array([scale.reach or (scale.low - 1, scale.high + 1) for scale in scales]).T


def scaled_values(scales: Sequence[Scale], r: Array) -> Array:
    """Each feature's values `r` through its scale. Both are `[rows, features]`."""
    return np.stack([scale(column) for scale, column in zip(scales, r.T, strict=True)]).T


@dataclass(frozen=True, eq=False)
class LinearPath:
    """`bias + z @ scaled + (r - centre) @ raw`, for features `r` and the network's bounded inputs `z`."""

    bias: Array
    scaled: Array
    raw: Array
    centre: Array

    @classmethod
    def zero(cls, features: int, outputs: int) -> Self:
        scaled, raw = np.zeros((2, features, outputs))
        return cls(np.zeros(outputs), scaled, raw, np.zeros(features))

    def __call__(self, r: Array, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.nan_to_num(self.bias + z @ self.scaled + (r - self.centre) @ self.raw)

    def times(self, factor: Array | float, plus: Array | float = 0.0) -> Self:
        return type(self)(self.bias * factor + plus, self.scaled * factor, self.raw * factor, self.centre)

    def reordered(self, order: NDArray[np.intp]) -> Self:
        return type(self)(self.bias, self.scaled[order], self.raw[order], self.centre[order])


def linked(link: str, outputs: Array) -> Array:
    """Means or probabilities, one for each of `outputs`. For `binary`, that of the second class."""
    if link == "identity":
        return outputs
    values = torch.from_numpy(outputs)
    return (values.softmax(-1) if link == "softmax" else values.sigmoid()).numpy()


@dataclass(frozen=True, eq=False)
class Pipeline:
    """From a table's cells to features `r`, to scaled features `z`, to outputs: targets, or logits.

    Attributes:
        columns: How each of the table's columns is read.
        features, scales: In pairs. The linear part reads them all, and the network the first ones.
        offset, unit: An output is `offset + unit * (network + linear)`.
        outputs: The names of the predictions: targets, or classes.
        link: From outputs to predictions: `identity`, `sigmoid` or `softmax`; or `binary`, from one
            log-odds to two probabilities.
    """

    network: Network
    columns: Sequence[Column]
    features: Sequence[Feature]
    scales: Sequence[Scale]
    linear: LinearPath
    offset: Array
    unit: Array
    outputs: Sequence[str]
    link: str

    def encode(self, cells: Array) -> tuple[Array, Array]:
        """`r` and `z`, for `cells` from `read_columns`."""
        r = feature_values(self.features, cells)
        return r, scaled_values(self.scales, r)

    @cached_property
    def reaches(self) -> Array:
        return reaches(self.scales[: self.network.in_features])

    def network_inputs(self, z: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(z[:, : self.network.in_features].clip(*self.reaches)))

    @torch.no_grad()
    def network_outputs(self, z: Array) -> Array:
        return torch.cat([self.network(x) for x in self.network_inputs(z).split(ROWS_AT_ONCE)]).numpy()

    def decode(self, r: Array, z: Array) -> Array:
        """The outputs for rows that are already encoded."""
        with np.errstate(over="ignore"):
            return self.offset + self.unit * (self.network_outputs(z) + self.linear(r, z))

    def __call__(self, cells: Array) -> Array:
        """`[rows, outputs]`, before the link."""
        starts = range(0, len(cells), ROWS_AT_ONCE)
        return np.concatenate([self.decode(*self.encode(cells[k : k + ROWS_AT_ONCE])) for k in starts])

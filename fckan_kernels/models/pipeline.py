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
# The `exp` link reads outputs up to this size, so that its predictions stay finite and above 0.
MAX_EXPONENT = 700.0


@dataclass(frozen=True)
class Feature:
    """A number made from a column, or `fill` for an empty cell.

    It is whether the cell is `missing`, its category's or day's entry in `table`, the sine of its place in a
    `period`, a `mixture` with other columns, or else its value.
    """

    column: int
    label: str = ""
    """Tells this feature from the others of its column."""
    fill: float = 0.0
    missing: bool = False
    table: tuple[float, ...] = ()
    """The last entry is for a category or a day that has no other."""
    period: float | None = None
    phase: float = 0.0
    first_day: float | None = None
    """For a `table` of days, where it starts. With a `period`, it starts again after each."""
    mixture: tuple[tuple[int, float, float], ...] = ()
    """The terms of a sum: a column, its weight, and the value that is first subtracted from it."""

    @property
    def columns(self) -> list[int]:
        """All the columns that this feature reads."""
        return [column for column, _, _ in self.mixture] or [self.column]

    def day_places(self, days: Array) -> Array:
        """Each day's index in `table`, which may lie outside it."""
        assert self.first_day is not None
        since = np.floor(days) - self.first_day
        return np.floor(since % self.period if self.period else since)

    def __call__(self, cells: Array) -> Array:
        """From `[rows, columns]` to `[rows]`."""
        values = cells[:, self.column]
        if self.mixture:
            _, weights, centres = np.transpose(self.mixture)
            with np.errstate(over="ignore", invalid="ignore"):
                values = (cells[:, self.columns] - centres) @ weights
        empty = np.isnan(values)
        if self.missing:
            return empty.astype(float)
        if self.table:
            places = values if self.first_day is None else self.day_places(values)
            values = np.take(
                self.table, np.where((places >= 0) & (places < len(self.table)), places, -1).astype(int)
            )
        elif self.period:
            values = np.sin(2 * math.pi * (values / self.period + self.phase))
        return np.where(empty, self.fill, values)


def feature_values(features: Sequence[Feature], cells: Array) -> Array:
    """`[rows, columns]` to `[rows, features]`."""
    return np.stack([feature(cells) for feature in features]).T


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

    def padded(self, count: int) -> Self:
        """With `count` more features, which have no slope."""
        scaled, raw = (np.pad(each, ((0, count), (0, 0))) for each in (self.scaled, self.raw))
        return type(self)(self.bias, scaled, raw, np.pad(self.centre, (0, count)))

    def without(self, features: NDArray[np.bool_]) -> Self:
        kept = ~features[:, None]
        return type(self)(self.bias, self.scaled * kept, self.raw * kept, self.centre)

    def reordered(self, order: NDArray[np.intp]) -> Self:
        return type(self)(self.bias, self.scaled[order], self.raw[order], self.centre[order])


def unbounded(outputs: int) -> tuple[Array, Array]:
    """A `Pipeline`'s `floor` and `ceiling` that leave every output as it is."""
    return np.full(outputs, -np.inf), np.full(outputs, np.inf)


def linked(link: str, outputs: Array) -> Array:
    """Means or probabilities, one for each of `outputs`. For `binary`, that of the second class."""
    if link == "identity":
        return outputs
    if link == "exp":
        return np.exp(outputs.clip(-MAX_EXPONENT, MAX_EXPONENT))
    values = torch.from_numpy(outputs)
    return (values.softmax(-1) if link == "softmax" else values.sigmoid()).numpy()


@dataclass(frozen=True, eq=False)
class Pipeline:
    """From a table's cells to features `r`, to scaled features `z`, to outputs: targets, logs or logits.

    Attributes:
        columns: How each of the table's columns is read.
        features, scales: In pairs. The linear part reads them all, and the network the first ones.
        offset, unit, floor, ceiling: An output is `offset + unit * (network + linear)`, kept between the
            last two.
        outputs: The names of the predictions: targets, or classes.
        link: From outputs to predictions: `identity`, `exp`, `sigmoid` or `softmax`; or `binary`, from
            one log-odds to two probabilities.
    """

    network: Network
    columns: Sequence[Column]
    features: Sequence[Feature]
    scales: Sequence[Scale]
    linear: LinearPath
    offset: Array
    unit: Array
    floor: Array
    ceiling: Array
    outputs: Sequence[str]
    link: str

    @property
    def classifies(self) -> bool:
        return self.link not in ("identity", "exp")

    def encode(self, cells: Array) -> tuple[Array, Array]:
        """`r` and `z`, for `cells` from `read_columns`."""
        r = feature_values(self.features, cells)
        return r, scaled_values(self.scales, r)

    @cached_property
    def readers(self) -> list[NDArray[np.intp]]:
        """For each column, the places of the features that read it."""
        places: list[list[int]] = [[] for _ in self.columns]
        for k, feature in enumerate(self.features):
            for column in feature.columns:
                places[column].append(k)
        return [np.array(each, np.intp) for each in places]

    def encode_column(self, cells: Array, column: int) -> tuple[Array, Array]:
        """`r` and `z` of the column's `readers` alone. It must have one."""
        r = feature_values([self.features[k] for k in self.readers[column]], cells)
        return r, scaled_values([self.scales[k] for k in self.readers[column]], r)

    @cached_property
    def reaches(self) -> Array:
        return reaches(self.scales[: self.network.in_features])

    def network_inputs(self, z: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(z[:, : self.network.in_features].clip(*self.reaches)))

    @torch.no_grad()
    def network_outputs(self, z: Array) -> Array:
        return torch.cat([self.network(x) for x in self.network_inputs(z).split(ROWS_AT_ONCE)]).numpy()

    def in_units(self, sums: Array) -> Array:
        """The outputs, given the `sums` of the network and the linear part."""
        with np.errstate(over="ignore"):
            return (self.offset + self.unit * sums).clip(self.floor, self.ceiling)

    def decode(self, r: Array, z: Array) -> Array:
        """The outputs for rows that are already encoded."""
        return self.in_units(self.network_outputs(z) + self.linear(r, z))

    def __call__(self, cells: Array) -> Array:
        """`[rows, outputs]`, before the link."""
        starts = range(0, len(cells), ROWS_AT_ONCE)
        return np.concatenate([self.decode(*self.encode(cells[k : k + ROWS_AT_ONCE])) for k in starts])

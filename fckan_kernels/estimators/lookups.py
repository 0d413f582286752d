"""The last stage of a fit: an effect of its own for each value of a column, where the residuals show one.

A repeated number often names a thing: a distance names a route, and a disk's size a product. No curve can
follow such effects, and neither does the network learn every pair of a category and a value. They are fitted
to what the network leaves, so a value that training never saw gets the network's prediction alone.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ..models.pipeline import Feature
from ..tables.columns import Array
from .features import FOLDS, MAX_MEAN_TARGETS
from .holdout import Codes
from .losses import Loss
from .table import TrainingTable

# A column is tried if it has this many rows for each value.
ROWS_A_VALUE = 1.4
# A column's range is cut into equal slots: at most this many for each repeated value, and this many in all.
# Most slots stay empty, so that a new value seldom gets the effect of an old one.
SLOTS_A_VALUE, MAX_SLOTS = 40, 16_000
# Pairs are tried among this many columns. One of a pair is a category with at most `MAX_LEVELS` values.
PAIRED_COLUMNS, MAX_LEVELS = 16, 64
# All tables together have at most this many features and entries, which bounds the size of a model.
MAX_FEATURES, MAX_ENTRIES = 128, 50_000
# Each effect starts as if this many rows had shown none. The other folds choose among these.
PRIOR_ROWS = (0.25, 1.0, 4.0, 16.0, 64.0)
# On rows of the other folds, a table must remove `MIN_GAIN` of the error of a model that knows nothing, and
# its gain must be `SURE` standard errors above 0.
MIN_GAIN, SURE = 0.0005, 1.5
# A pair is one feature for each category. This many slots for each step of the category's code put the rows
# of all other categories outside that feature's table.
GATE = 1e12


class Key(NamedTuple):
    """A column's values as the slots of a table."""

    term: tuple[int, float, float]
    """The term of a `Feature.mixture` that gives a value's slot."""
    slots: Codes
    """Those that rows are in, rising."""
    places: Codes
    """Each row's place in `slots`, or the place after the last for a row that is in none."""


class Lookup(NamedTuple):
    """A table with an entry for each slot of `key`, or such a table for each category of `gate`."""

    key: Key
    gate: Key | None = None

    @property
    def levels(self) -> int:
        return 1 if self.gate is None else len(self.gate.slots)

    @property
    def shape(self) -> tuple[int, int]:
        """Of the entries. The last row and column are for the rows that are in no slot."""
        return self.levels + 1, len(self.key.slots) + 1

    @property
    def codes(self) -> Codes:
        return self.key.places + (0 if self.gate is None else self.gate.places * self.shape[1])

    def features(self, effects: Array) -> Iterator[tuple[Feature, int]]:
        """Each with the output that it adds to. `effects` is `[entries, outputs]`."""
        key, gate = self
        effects = effects.reshape(*self.shape, -1)[:-1, :-1]
        for level, output in np.argwhere(effects.any(1)).tolist():
            table = np.zeros(key.slots[-1] + 2)
            table[key.slots] = effects[level, :, output]
            terms = [key.term] + ([] if gate is None else [(gate.term[0], GATE, float(gate.slots[level]))])
            entries = tuple(table.tolist())
            yield Feature(key.term[0], "value", table=entries, first_day=0.0, mixture=tuple(terms)), output


def is_lookup(feature: Feature) -> bool:
    return bool(feature.mixture and feature.table)


def _key(column: int, values: Array, is_category: bool) -> Key | None:
    """`None` for a column whose values hardly repeat."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    repeated = distinct[counts > 1]
    if len(repeated) < 2 or len(distinct) * ROWS_A_VALUE > counts.sum():
        return None
    step, start = 1.0, -0.5
    if not is_category:
        most = min(SLOTS_A_VALUE * len(repeated), MAX_SLOTS)
        step = max(np.diff(repeated).min(), repeated[-1] / most - repeated[0] / most, 1e-300)
        # The slots' edges keep far from all values, so that a value in float32 finds the same slot.
        parts = np.sort((distinct.clip(repeated[0], repeated[-1]) - repeated[0]) / step % 1)
        gaps = np.diff(parts, append=1).round(6)
        start = repeated[0] + step * (parts[gaps.argmax()] + gaps.max() / 2 - 1)
    with np.errstate(over="ignore"):
        slots, last = (np.floor((each - start) * (1 / step)) for each in (values, repeated[-1]))
    slots = np.where((slots >= 0) & (slots <= last), slots, last + 1).astype(np.intp)
    used = np.bincount(slots, minlength=int(last) + 2)[:-1] > 0
    places = np.append(used.cumsum() - 1, used.sum())[slots]
    return Key((column, float(1 / step), float(start)), np.flatnonzero(used), places)


def _candidates(table: TrainingTable, strengths: Array) -> Iterator[Lookup]:
    """Single columns, and pairs of those that have the greatest `strengths`."""
    keys: list[Key] = []
    for k in np.argsort(-strengths, kind="stable").tolist():
        kind = table.columns[k].kind
        if kind in ("number", "category") and not table.signs[k]:
            keys += filter(None, [_key(k, table.cells[:, k], kind == "category")])
    yield from (Lookup(key) for key in keys if len(key.slots) > 2)
    for gate in keys[:PAIRED_COLUMNS]:
        if table.columns[gate.term[0]].kind == "category" and len(gate.slots) <= MAX_LEVELS:
            for key in keys[:PAIRED_COLUMNS]:
                # Of two categories, the one with fewer values is the gate.
                repeats = table.columns[key.term[0]].kind == "category" and (
                    (len(key.slots), key.term) <= (len(gate.slots), gate.term)
                )
                if not repeats and len(gate.slots) * len(key.slots) * ROWS_A_VALUE <= len(table.y):
                    yield Lookup(key, gate)


class Totals(NamedTuple):
    """The sums of `Loss.derivatives` over the rows of each entry: `[FOLDS, entries, outputs]`."""

    slopes: Array
    curvatures: Array

    @classmethod
    def of(cls, lookup: Lookup, folds: Codes, derivatives: tuple[Array, Array]) -> "Totals":
        codes, size = lookup.codes, math.prod(lookup.shape)
        places = folds * size + codes
        slopes, curvatures = (
            np.stack([np.bincount(places, each, FOLDS * size) for each in values.T], -1).reshape(
                FOLDS, size, -1
            )
            for values in derivatives
        )
        # One row cannot tell an effect from its own noise, and a row that is in no slot gets no effect.
        counts = np.bincount(codes, minlength=size).reshape(lookup.shape)
        counts[-1] = counts[:, -1] = 0
        return cls(np.where(counts.reshape(-1, 1) > 1, slopes, 0.0), np.asarray(curvatures, float))

    def without_each_fold(self) -> "Totals":
        return Totals(*(each.sum(0) - each for each in self))

    def of_all_folds(self) -> "Totals":
        return Totals(*(each.sum(0) for each in self))

    def effects(self, prior: float, link: str) -> Array:
        """A step of Newton's method. Before a link a long step overshoots, so it grows like a logarithm."""
        steps = self.slopes / (self.curvatures + prior)
        return steps if link == "identity" else np.log1p(steps) if link == "exp" else np.arcsinh(steps)

    def gain(self) -> float:
        """About how far the loss falls if each fold gets the others' effects, under the best prior."""
        others, gains = self.without_each_fold(), []
        for prior in PRIOR_ROWS[1::2]:
            steps = others.effects(prior, "identity")
            gains.append(float((steps * (self.slopes - self.curvatures * steps / 2)).sum()))
        return max(gains)


def find_lookups(
    table: TrainingTable, outputs: Array, loss: Loss, nothing: float, strengths: Array, folds: Codes
) -> tuple[list[tuple[Feature, int]], Array]:
    """Features with the output that each adds to, and the `outputs` with the other folds' effects added.

    Args:
        table: Its targets are in the units of the `outputs`.
        nothing: The mean of `loss.errors` for a model that knows nothing.
        strengths: The evidence that each column affects the targets.
    """
    found: list[tuple[Feature, int]] = []
    if outputs.shape[1] > MAX_MEAN_TARGETS:
        return found, outputs
    weights, least = table.weights / table.weights.mean(), MIN_GAIN * nothing * len(outputs)
    targets = torch.from_numpy(loss.network_targets(table.y, np.zeros_like(outputs)))

    def errors(outputs: Array) -> Array:
        return loss.errors(torch.from_numpy(outputs), targets).numpy() * weights

    derivatives, before = loss.derivatives(outputs, table.y, weights), errors(outputs)
    tried = [(Totals.of(each, folds, derivatives).gain(), each) for each in _candidates(table, strengths)]
    for gain, lookup in sorted(tried, key=lambda pair: -pair[0]):
        if gain < least / 4:  # the errors fall by about twice the gain
            break
        totals = Totals.of(lookup, folds, derivatives)
        others = totals.without_each_fold()
        trials = [outputs + others.effects(prior, loss.link)[folds, lookup.codes] for prior in PRIOR_ROWS]
        falls = np.array([before - errors(each) for each in trials])
        best = int(falls.sum(1).argmax())
        if falls[best].sum() < max(least, SURE * len(outputs) ** 0.5 * falls[best].std()):
            continue
        more = found + list(lookup.features(totals.of_all_folds().effects(PRIOR_ROWS[best], loss.link)))
        if len(more) <= MAX_FEATURES and sum(len(each.table) for each, _ in more) <= MAX_ENTRIES:
            found, outputs, before = more, trials[best], before - falls[best]
            derivatives = loss.derivatives(outputs, table.y, weights)
    return found, outputs

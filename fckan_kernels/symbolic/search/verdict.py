"""Whether the best formula of a search looks like the law behind the data, and why.

A formula is trusted if it is exact, or if it explains far more than it costs to state, leaves only noise,
and every formula that the rows allow as well goes on as it does outside the data.
"""

import math
from typing import NamedTuple

import numpy as np

from ..expressions import prices
from ..expressions.fitting import evaluate
from ..expressions.rounding import Scored, without_parts
from ..expressions.sample import Sample, warped
from ..expressions.tree import Array
from .problem import Problem
from .schedule import NO_PATTERN, pattern

# The error, as a share of the spread, that rounding leaves of an exact law: in float64, and with inputs in
# float32 or written with six digits.
EXACT, ROUNDED = 1e-10, 1e-5
# More noise than this share of the spread hides whatever a formula leaves out.
MAX_NOISE = 0.2
# The largest standard error of a trusted formula's values, as a share of the spread. Different forms, such
# as a fitted power and a fitted logarithm, can be about this close to each other over a typical range.
MAX_STANDARD_ERROR = 0.02
# Inputs count as the same if they differ by less than this share of their range.
RESOLUTION = 1e-3
# A formula has to explain this much more than its price, in -2 log(probability): odds of about 20,000 to 1.
MIN_GAIN = 20.0
# With noise, a formula with a higher price or more fitted numbers is taken for an imitation of the law.
MAX_PRICE, MAX_NUMBERS = 110.0, 6
# The least share of the probability that has to lie with formulas that agree with the best.
CONFIDENCE = 0.9
# Formulas are compared on ranges that are longer at each end by this share of their length. There they
# agree if their difference is within this many times the noise.
BEYOND, AGREEMENT = 0.25, 2.0
# The most that the error on held-out rows may be, as a multiple of that on the fitted rows.
MAX_WORSENING = 3.0
# Correlated errors can only be told from a misfit if they amount to this many independent rows.
MIN_INDEPENDENT = 15
# A part of a formula that improves no more rows than this was fitted to those rows' own errors.
STRAY_ROWS = 2


class Verdict(NamedTuple):
    """`approximate` says that the formula is surely no law, and not merely in doubt."""

    trusted: bool
    reason: str
    approximate: bool = False

    def __str__(self) -> str:
        opening = "This looks like the law" if self.trusted else "This is an approximation"
        opening = opening if self.trusted or self.approximate else "This may be only an approximation"
        return f"{opening}: {self.reason}."


def _distinct(columns: Array) -> int:
    """How many different points `[variables, rows]` holds. Positive variables are compared as logarithms."""
    scaled = np.where((columns > 0).all(1, keepdims=True), np.log(abs(columns)), columns)
    steps = RESOLUTION * np.ptp(scaled, axis=1, keepdims=True) + 1e-300
    return np.unique(((scaled - scaled[:, :1]) / steps).round(), axis=1).shape[1] if len(columns) else 1


def _correlation_length(residuals: Array) -> float:
    """How many consecutive rows make one independent row: the integrated autocorrelation."""
    limit = 4 * np.median(abs(residuals)) + 1e-300
    centred, length = residuals.clip(-limit, limit) / limit, 1.0
    for lag in range(1, len(centred) // 4):
        correlation = centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-300)
        if not correlation > (3 / math.sqrt(len(centred)) if lag == 1 else 0):
            break
        length += 2 * correlation
    return length


def _widened(sample: Sample) -> Sample:
    """The rows stretched about their middle. A variable that is never negative stays so."""
    x = sample.x.copy()
    for column, signed in zip(x, sample.signed, strict=True):
        low, high = column.min(), column.max()
        if len(np.unique(column)) > 2:
            margin = BEYOND * (high - low)
            least = low - margin if signed else low * low / (low + min(margin, low) + 1e-300)
            column[:] = least + (column - low) * (high + margin - least) / (high - low)
    return sample.with_variables(x, sample.signed, sample.has_zero)


class Assessment:
    """What the rows say of the first of `trees`. The others are its rivals."""

    def __init__(self, problem: Problem, trees: list[Scored], tolerance: float) -> None:
        self.problem, self.trees, self.best, self.tolerance = problem, trees, trees[0], tolerance
        root, sample, ordered = self.best.root, problem.seen, problem.in_order
        self.price, self.numbers = prices.price(root, sample)
        self.predicted = problem.predictions(trees[:1])
        self.noise, self.held_out = math.sqrt(self.best.error), problem.error(*self.predicted)
        self.length = _correlation_length(ordered.residuals(evaluate(root, ordered), self.best.knee))
        self.distinct = min(_distinct(sample.x[root.variables()]), len(np.unique(sample.y)))

        # In a trajectory each variable moves in small steps from row to row, both up and down.
        used = ordered.x[root.variables()]
        steps = np.diff(used)
        turning = np.minimum((steps > 0).mean(1), (steps < 0).mean(1)) > 0.1
        swings = bool(len(used) and (turning & (steps.std(1) < used.std(1) / 2)).all())
        self.is_trajectory = swings or problem.is_differenced
        self.patterned = pattern(self.best, sample) > NO_PATTERN
        few_numbers = (
            self.numbers <= 3 and not self.is_trajectory and not (root.factors and root.free_powers())
        )
        self.is_exact = self.held_out < (ROUNDED if few_numbers or not self.patterned else EXACT)

    def _is_series(self) -> bool:
        """Whether the formula looks like a series that imitates the law, by its many or unusual powers.

        A variable that appears only once, as in a power law, may have any exponent.
        """
        root = self.best.root
        exponents, free = (
            np.array([getattr(each, name) for each in root.terms()]) for name in ("exponents", "free")
        )
        odd = free.any(0) | ((exponents[1:] % 1 != 0) & (abs(exponents[1:]) != 0.5)).any(0)
        uses = (exponents != 0).sum(0)
        many = (bool(root.factors) and root.free_powers() > 1) or (uses.max() > 3 and self.numbers > 3)
        return bool(many or (odd & (uses > 1)).any())

    def _rests_on_few_rows(self) -> bool:
        """Whether it explains little once the most extreme rows are left out, one for each fitted number."""
        sample, knee = self.problem.seen, self.best.knee
        target, residuals = sample.targets[knee], sample.residuals(evaluate(self.best.root, sample), knee)
        rest = np.argsort(abs(target - np.median(target)))[: -max(self.numbers, 1)]
        spread = (target[rest] - np.median(target[rest])) * sample.scales[knee][rest]
        return not np.linalg.norm(residuals[rest]) < 2 * MAX_NOISE * np.linalg.norm(spread)

    def _has_part_for_strays(self) -> bool:
        """Whether some term or factor only helps on `STRAY_ROWS` rows, as a pole beside an outlier does."""
        sample, knee = self.problem.seen, self.best.knee
        own = sample.residuals(evaluate(self.best.root, sample), knee) ** 2
        for root in without_parts(self.best.root, sample):
            losses = np.sort(sample.residuals(evaluate(root, sample), knee) ** 2 - own) / self.best.error
            on_strays, on_others = sample.rows * losses[-STRAY_ROWS:], sample.rows * losses[:-STRAY_ROWS]
            if on_others.sum() < prices.VARIABLE < on_strays.sum():
                return True
        return False

    def _worse_when_held_out(self) -> bool:
        seen, knee = self.problem.seen, self.problem.seen.knees[self.best.knee]
        own, held_out = (
            np.average((warped(values, knee) - warped(rows.y, knee)) ** 2, weights=rows.weights)
            for values, rows in ((evaluate(self.best.root, seen), seen), self.predicted)
        )
        return not held_out < MAX_WORSENING**2 * own

    def _leaves_something_out(self) -> bool:
        """Whether the errors depend on the inputs, and not merely on the rows just before them."""
        if not self.patterned or (self.is_trajectory and self.noise < self.tolerance):
            return False  # the derivatives of a trajectory have a smooth error of their own
        ordered = self.problem.in_order
        apart = ordered.take(slice(None, None, math.ceil(self.length)))
        improved = min(each.error for each in self.trees) < self.best.error / 4
        return improved or apart.rows < MIN_INDEPENDENT or pattern(self.best, apart) > NO_PATTERN

    def _agreement(self, rows: float) -> float:
        """The share of the probability with the formulas that agree with the best outside the data."""
        best, sample = self.best, self.problem.seen
        wide = _widened(sample)
        values = evaluate(best.root, wide)
        defined = np.isfinite(values)
        if defined.mean() < 0.5:
            return 0.0
        # The noise of one row, taken to grow with the value wherever that is past the data's usual size.
        noise = self.noise / (sample.sensitivity(values, best.knee) * math.sqrt(sample.rows))
        allowed = AGREEMENT * noise * np.maximum(1, abs(values) / abs(sample.y).max())
        # Below the tolerance, only errors that are noise tell formulas apart.
        floor = self.tolerance**2 if self.patterned else 0.0
        costs = np.array([rows * math.log(each.error + floor) + each.price for each in self.trees])
        odds = np.exp((costs.min() - costs) / 2)
        agreeing = sum(
            odds[k] * ((abs(evaluate(self.trees[k].root, wide) - values) <= allowed)[defined].mean() > 0.95)
            for k in np.flatnonzero(odds > 1e-3)
        )
        return float(agreeing / odds.sum())

    def _untested_column(self, rows: float) -> str | None:
        """A column that the formula lacks, but that varies too little to be ruled out as a factor."""
        sample = self.problem.seen
        values = evaluate(self.best.root, sample)
        for k in np.flatnonzero(~self.best.root.variables() & (np.ptp(sample.x, axis=1) > 0)):
            column = sample.x[k] + self.problem.origins[k]
            moved = sample.residuals(values * column / column.mean(), self.best.knee)
            if rows * math.log(moved @ moved / self.best.error + 1e-300) < prices.VARIABLE:
                return self.problem.symbols[int(k)].name
        return None

    def verdict(self) -> Verdict:
        independent = self.problem.seen.rows / self.length
        rows = self.distinct if self.is_exact else min(self.distinct, independent)
        gain = (rows - self.numbers) * -math.log(self.best.error) - self.best.price
        if self.noise > MAX_NOISE:
            return Verdict(
                False, "it leaves too much of the spread unexplained to tell a law from a trend", True
            )
        if not self.is_exact and self._leaves_something_out():
            return Verdict(False, "its errors follow a pattern, so it leaves something out", True)
        if self.distinct < 2 * self.numbers + 3 or gain < MIN_GAIN:
            return Verdict(False, "there are too few distinct rows to tell a law from a lucky fit")
        if self._rests_on_few_rows():
            return Verdict(False, "it explains only a few extreme rows")
        if self._has_part_for_strays():
            return Verdict(False, "one of its parts only fits a stray row or two")
        if self.is_exact:
            return Verdict(True, "it is exact on rows that it was not fitted to")
        if self.noise * math.sqrt(max(self.numbers, 1) / independent) > MAX_STANDARD_ERROR:
            return Verdict(False, "the rows are too few for their noise to settle a formula's form")
        if self.held_out > MAX_NOISE or self._worse_when_held_out():
            return Verdict(False, "it predicts poorly on rows that it was not fitted to")
        if self.numbers > MAX_NUMBERS or self.price > MAX_PRICE or self._is_series():
            return Verdict(False, "it needs more parts or fitted numbers than laws usually do")
        if self._agreement(rows) < CONFIDENCE:
            return Verdict(False, "other formulas fit about as well, and they differ just outside the data")
        if name := self._untested_column(rows):
            return Verdict(False, f"{name} varies too little to tell whether it is a factor")
        return Verdict(True, "it is short, its errors look like noise, and no different formula comes close")

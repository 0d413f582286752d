"""Whether the best formula of a search looks like the law behind the data, and why."""

from typing import NamedTuple

import numpy as np

from .beam import Beam
from .fitting import Evaluator, covariance, evaluate
from .rounding import Scored
from .sample import Sample
from .schedule import NO_PATTERN, numbers, pattern

# Errors here are a share of the spread. Float32 inputs can leave this much after an exact law.
EXACT = 1e-5
# More noise than this hides whatever a formula leaves out.
MAX_NOISE = 0.2
MIN_ROWS, ROWS_A_NUMBER, MAX_NUMBERS = 16, 6, 5
# A formula that costs so little more than the best could as well be the law.
RIVAL = 8.0
# How far past the data formulas are compared, as a share of each variable's range.
BEYOND = 0.4


class Verdict(NamedTuple):
    """`approximate` says that the formula is surely no law, and not merely in doubt."""

    trusted: bool
    reason: str
    approximate: bool = False

    def __str__(self) -> str:
        opening = "This looks like the law" if self.trusted else "This is an approximation"
        opening = opening if self.trusted or self.approximate else "This may be only an approximation"
        return f"{opening}: {self.reason}."


def _widened(sample: Sample) -> Sample:
    low, high = sample.x.min(1, keepdims=True), sample.x.max(1, keepdims=True)
    margin = BEYOND * (high - low) * np.array([[len(np.unique(column)) > 2] for column in sample.x])
    least = np.where(low >= 0, np.maximum(low - margin, 0.7 * low), low - margin)
    x = least + (sample.x - low) * (high + margin - least) / (high - low + 1e-300)
    return sample.with_variables(x, sample.signed, sample.has_zero)


def _doubt_beyond(beam: Beam) -> str | None:
    """Why the best formula cannot be relied on a little outside the data, if it cannot."""
    best, sample, wide = beam.best, beam.sample, _widened(beam.sample)
    outside = Evaluator(best.root, wide)
    values = outside.point.values
    defined = np.isfinite(values)
    if defined.mean() < 0.5:
        return "it is undefined just outside the data"
    allowed = max(2 * np.sqrt(best.error), 1e-3) * (abs(values) + np.median(abs(values[defined])) / 10)

    def differs(gaps: np.ndarray) -> bool:
        return bool((~(abs(gaps) <= allowed))[defined].mean() > 0.1)

    rivals = [each for each in beam.ranked()[1:] if each.cost < best.cost + RIVAL]
    if any(differs(evaluate(each.root, wide) - values) for each in rivals):
        return "another formula fits about as well, and they differ just outside the data"
    inside = Evaluator(best.root, sample)
    if inside.count:
        spread = covariance(inside.jacobian(sample.sensitivity(inside.point.values, best.knee)))
        slopes = outside.jacobian(1.0)
        if differs(np.sqrt(abs((slopes * (spread @ slopes)).sum(0)) * best.error / sample.rows)):
            return "the data leaves its constants too open to say how it goes on outside"
    return None


def _odd_powers(best: Scored) -> bool:
    """A power law may have any exponents, but inside a longer formula they usually make up for a misfit."""
    count = sum(int(term.free.sum()) + sum(each.free for each in term.factors) for term in best.root.terms())
    return bool(best.root.factors) and count > 1


def judge(beam: Beam, seen: float, held_out: float) -> Verdict:
    """Of the best formula, whose errors are `seen` on the rows of the search and `held_out` on the others."""
    best, sample = beam.best, beam.sample
    noise, count = np.sqrt(best.error), numbers(best, sample)
    if held_out < (EXACT if count <= 3 else EXACT**2) and sample.rows >= 3 * count + 3:
        return Verdict(True, "it is exact on rows that the search never saw")
    if noise > MAX_NOISE:
        return Verdict(False, "it leaves too much of the spread unexplained to tell a law from a trend", True)
    if sample.rows < max(MIN_ROWS, ROWS_A_NUMBER * count):
        return Verdict(False, "there are too few rows to tell a law from a lucky fit")
    if pattern(best, sample) > NO_PATTERN:
        return Verdict(False, "its errors follow a pattern, so it leaves something out", True)
    if not held_out < 3 * max(seen, noise):
        return Verdict(False, "it is much worse on rows that the search never saw")
    uses = sum(np.count_nonzero(term.exponents) for term in best.root.terms())
    if count > MAX_NUMBERS or uses > 2 * best.root.variables().sum() + 2 or _odd_powers(best):
        return Verdict(False, "it needs more parts or fitted numbers than laws usually do")
    if doubt := _doubt_beyond(beam):
        return Verdict(False, doubt)
    return Verdict(True, "it is short, its errors look like noise, and no different formula comes close")

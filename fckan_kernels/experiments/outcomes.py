"""The runs of one row of a table, and the statistics over their seeds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from .run import Record

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Sample:
    """One figure from each seed."""

    values: Sequence[float]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def error(self) -> float:
        """The standard error of the mean, or 0 for a single value."""
        return statistics.stdev(self.values) / math.sqrt(len(self.values)) if len(self.values) > 1 else 0.0

    def __str__(self) -> str:
        return f"{self.mean:.2f} ± {self.error:.2f}" if len(self.values) > 1 else f"{self.mean:.2f}"

    def against(self, other: "Sample") -> str:
        """The gap, marked as noise unless Welch's test separates the two."""
        from scipy.stats import ttest_ind_from_stats

        gap = f"{self.mean - other.mean:+z.2f}"
        if min(len(self.values), len(other.values)) < 2:
            return gap
        mine, theirs = (
            (each.mean, statistics.stdev(each.values), len(each.values)) for each in (self, other)
        )
        return (
            gap
            if ttest_ind_from_stats(*mine, *theirs, equal_var=False).pvalue < SIGNIFICANCE
            else f"{gap} (noise)"
        )


@dataclass(frozen=True)
class Outcome:
    """`runs` has a record for each seed, and `timings` a short run for each machine that timed this row."""

    runs: list[Record]
    timings: dict[str, Record] = field(default_factory=dict)

    def percent(self, name: str) -> Sample:
        return Sample([100 * run[name] for run in self.runs])

    def percent_at_best_epoch(self, name: str) -> Sample:
        return Sample([100 * run["history"][name][run["best_epoch"] - 1] for run in self.runs])

    def seconds(self, hardware: str) -> float:
        """A whole run's time on `hardware`: the median timed epoch after the first, times the epochs."""
        seconds = self.timings[hardware]["history"]["seconds"]
        return statistics.median(seconds[1:] or seconds) * self.runs[0]["epochs_done"]


# For each data set, each row's outcome.
Outcomes = dict[str, dict[tuple[str, ...], Outcome]]


def machines(rows: dict[tuple[str, ...], Outcome]) -> list[str]:
    """The hardware on which every row was timed."""
    return sorted(set.intersection(*(set(outcome.timings) for outcome in rows.values())))

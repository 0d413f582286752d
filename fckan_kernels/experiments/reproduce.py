"""`fckan reproduce`: train the runs that an experiment still lacks, then write its table and picture."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure

from ..models.atomic import write_atomically
from . import figures, plans, tables
from .data import TITLES, load_images
from .jobs import train_each, train_in_processes, train_on_streams
from .ledger import Ledger
from .outcomes import Outcome, Outcomes
from .run import Record, hardware
from .settings import Settings

QUICK_EPOCHS, QUICK_SEEDS, QUICK_FRACTION = 2, 2, 0.05


@dataclass(frozen=True)
class Experiment:
    title: str
    note: str
    plan: Callable[[str], plans.Plan]
    seeds: int
    table: Callable[[str, tables.Rows], str]
    figure: Callable[[Outcomes], Figure] | None = None
    timed: bool = False


_NOISE = "± is the standard error over seeds; (noise) marks a gap that Welch's test puts at p ≥ 0.05."
_BESIDE = (
    f"Test accuracy in per cent. {_NOISE} Train, F1 and the gaps are the best epoch's. Runs that shared "
    "their device are not timed; the paper's seconds are an RTX 3060 Ti's."
)
_TIMED = "Seconds are the epochs times one epoch of a short run that had the device to itself."
EXPERIMENTS = {
    "table2": Experiment("Table 2: models", _BESIDE, plans.models, 5, tables.beside_paper),
    "table3": Experiment("Table 3: combiners of DoG+BS", _BESIDE, plans.combiners, 5, tables.beside_paper),
    "figure5": Experiment(
        "Figure 5: training loss", "The first seed's.", plans.kinds, 1, tables.losses, figures.losses
    ),
    "figure6": Experiment(
        "Figure 6: mistakes by class",
        "Misclassified test images at the first seed's best epoch.",
        plans.kinds,
        1,
        tables.mistakes,
        figures.mistakes,
    ),
    "figure7": Experiment(
        "Figure 7: limited data",
        "The best epoch's test accuracy in per cent ± its standard error, from the first training images.",
        plans.subsets,
        5,
        tables.subsets,
        figures.subsets,
    ),
    "search": Experiment(
        "The search for a recipe",
        "The last epoch's accuracy in per cent on the last sixth of the training set, which was held out.",
        plans.search,
        1,
        tables.search,
    ),
    "best": Experiment(
        "Each model with its best recipe",
        f"Test accuracy in per cent. {_NOISE}",
        plans.best,
        5,
        tables.comparison,
    ),
    "questions": Experiment(
        "Open questions: every model with FC-KAN's recipe",
        f"Test accuracy in per cent. {_NOISE} {_TIMED}",
        plans.questions,
        3,
        tables.comparison,
        figures.costs,
        timed=True,
    ),
}


def write_table1(out: Path) -> str:
    note = "Trainable parameters at (784, 64, 10). The paper's FC-KAN count includes 148 that nothing uses."
    text = f"# Table 1: parameters\n\n{note}\n\n{tables.parameters()}\n"
    write_atomically(out / "table1.md", text.encode())
    return text


class Reproduction:
    """One experiment on some data sets, with its runs and reports in the folder `out`."""

    def __init__(
        self,
        name: str,
        out: Path,
        data: list[str],
        data_dir: Path,
        device: torch.device,
        *,
        seeds: int | None = None,
        epochs: int | None = None,
        quick: bool = False,
    ) -> None:
        self._experiment = experiment = EXPERIMENTS[name]
        self._data_dir, self._device, self._quick = data_dir, device, quick
        self._images = {each: load_images(each, data_dir) for each in data}
        self._ledger = Ledger(out / "runs.jsonl")
        self._seeds = seeds or min(experiment.seeds, QUICK_SEEDS if quick else experiment.seeds)
        # A reduced report has a name of its own, so that it never replaces the full one.
        marks = (
            ["quick"] * quick
            + data * (len(data) == 1)
            + [f"{seeds}-seeds"] * bool(seeds)
            + [f"{epochs}-epochs"] * bool(epochs)
        )
        self.path = out / f"{'-'.join([name, *marks])}.md"

        def scaled(settings: Settings) -> Settings:
            fraction = QUICK_FRACTION if quick and settings.fraction == 1 else settings.fraction
            length = epochs or (QUICK_EPOCHS if quick else settings.epochs)
            return dataclasses.replace(settings, epochs=length, fraction=fraction)

        self._plans = {
            each: {row: scaled(first) for row, first in experiment.plan(each).items()} for each in data
        }
        runs = [
            run for plan in self._plans.values() for first in plan.values() for run in self._seeded(first)
        ]
        if experiment.timed:
            runs += [
                run for plan in self._plans.values() for run in plans.timed(plan, hardware(device)).values()
            ]
        self.runs = list(dict.fromkeys(runs))

    def _seeded(self, first: Settings) -> list[Settings]:
        return [dataclasses.replace(first, seed=seed) for seed in range(self._seeds)]

    def _kept(self, settings: Settings) -> Record | None:
        return self._ledger.get(settings, self._images[settings.data].fingerprint)

    def missing(self) -> list[Settings]:
        return [settings for settings in self.runs if self._kept(settings) is None]

    def train(self, jobs: int = 1) -> Iterator[Record]:
        """Train the missing runs, `jobs` at a time, and yield each one's record once it is kept."""
        for record in self._train(self.missing(), jobs):
            self._ledger.add(record)
            yield record

    def _train(self, runs: list[Settings], jobs: int) -> Iterator[Record]:
        load = functools.cache(lambda data: self._images[data].to(self._device))
        together = [settings for settings in runs if jobs > 1 and not settings.timed_on]
        if together and self._device.type == "cuda":
            with torch.cuda.device(self._device):
                yield from train_on_streams(together, load, jobs)
        elif together:
            yield from train_in_processes(together, self._data_dir, min(jobs, len(together)))
        yield from train_each((settings for settings in runs if settings not in together), load)

    def _outcomes(self, plan: plans.Plan) -> tables.Rows:
        timed_on = {record["settings"]["timed_on"] for record in self._ledger.records.values()} - {None}
        timings = {name: plans.timed(plan, name) for name in timed_on if self._experiment.timed}
        return {
            row: Outcome(
                [record for run in self._seeded(first) if (record := self._kept(run))],
                {name: record for name in timings if (record := self._kept(timings[name][row]))},
            )
            for row, first in plan.items()
        }

    def write(self) -> str:
        """Write the report to `path`, and any picture beside it. Returns the report."""
        if missing := self.missing():
            raise RuntimeError(f"{len(missing)} runs are not trained yet")
        experiment = self._experiment
        outcomes = {data: self._outcomes(plan) for data, plan in self._plans.items()}
        parts = [f"# {experiment.title}", experiment.note]
        if self._quick:
            parts.append(
                "**A quick trial on part of the data: its figures are not comparable with the paper's.**"
            )
        for data, rows in outcomes.items():
            runs = [run for outcome in rows.values() for run in outcome.runs]
            used = "; ".join(sorted({f"{run['hardware']} ({run['backend']})" for run in runs}))
            length = f"Seeds: {self._seeds}. Epochs: {runs[0]['epochs_done']}. Trained on: {used}."
            parts += [f"## {TITLES[data]}", length, experiment.table(data, rows)]
        if experiment.figure is not None:
            picture = self.path.with_suffix(".png")
            figures.write_png(experiment.figure(outcomes), picture)
            parts.append(f"![{experiment.title}]({picture.name})")
        text = "\n\n".join(parts) + "\n"
        write_atomically(self.path, text.encode())
        return text

"""The pictures: a run's curves, and each experiment's figure with a panel for each data set."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..models.atomic import write_atomically
from .data import TITLES, class_names
from .outcomes import Outcomes, machines
from .run import Record

MARKERS = "osD^vPX"


def write_png(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    write_atomically(path, buffer.getvalue())


def _panels(rows: int, columns: int, width: float = 5.5, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(7, width * columns), 3.6 * rows + 0.6), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def _over_epochs(axes: Any, values: list[float | None], label: str) -> None:
    axes.plot(range(1, len(values) + 1), values, marker=".", label=label)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(True, alpha=0.3)


def _legend_below(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    return figure


def curves(record: Record) -> Figure:
    figure, ((loss, accuracy),) = _panels(1, 2, 4.5)
    history, settings = record["history"], record["settings"]
    for split in ("train", "test"):
        _over_epochs(loss, history[f"{split}_loss"], split)
        _over_epochs(accuracy, [100 * each for each in history[f"{split}_accuracy"]], split)
    loss.set(ylabel="loss", yscale="log")
    accuracy.set(ylabel="accuracy (%)")
    name, data = settings["model"]["name"], TITLES.get(settings["data"], Path(settings["data"]).name)
    figure.suptitle(f"{name} on {data}: test accuracy {record['test_accuracy']:.2%}", parse_math=False)
    return _legend_below(figure)


def losses(outcomes: Outcomes) -> Figure:
    figure, (panels,) = _panels(1, len(outcomes))
    for axes, (data, rows) in zip(panels, outcomes.items(), strict=True):
        for (label,), outcome in rows.items():
            _over_epochs(axes, outcome.runs[0]["history"]["train_loss"], label)
        axes.set(title=TITLES[data], ylabel="training loss", yscale="log")
    return _legend_below(figure)


def mistakes(outcomes: Outcomes) -> Figure:
    figure, (panels,) = _panels(1, len(outcomes), sharey=True)
    for axes, (data, rows) in zip(panels, outcomes.items(), strict=True):
        counts = [outcome.runs[0]["best_errors_by_class"] for outcome in rows.values()]
        image = axes.imshow(counts, cmap="Blues", aspect="auto", vmin=0)
        for y, row in enumerate(counts):
            for x, count in enumerate(row):
                axes.text(
                    x, y, count, ha="center", va="center", color="w" if image.norm(count) > 0.6 else "k"
                )
        tilt = {"rotation": 40, "ha": "right"} if data == "fashion-mnist" else {}
        axes.set_xticks(range(len(counts[0])), class_names(data), **tilt)
        axes.set_yticks(range(len(rows)), [label for (label,) in rows])
        axes.set_title(f"{TITLES[data]}: misclassified test images")
    return figure


def subsets(outcomes: Outcomes) -> Figure:
    sizes = list(dict.fromkeys(size for rows in outcomes.values() for _, size in rows))
    figure, panels = _panels(len(outcomes), len(sizes), 3.8)
    for line, (data, rows) in zip(panels, outcomes.items(), strict=True):
        for axes, size in zip(line, sizes, strict=True):
            samples = {
                key[0]: each.percent("best_test_accuracy") for key, each in rows.items() if key[1] == size
            }
            for k, (label, sample) in enumerate(samples.items()):
                axes.errorbar(k, sample.mean, sample.error, fmt=MARKERS[k], capsize=4, label=label)
            axes.set(title=f"{size} of {TITLES[data]}", xticks=[], xlim=(-0.5, len(samples) - 0.5))
            axes.grid(True, alpha=0.3)
        line[0].set_ylabel("best epoch's test accuracy (%)")
    return _legend_below(figure)


def costs(outcomes: Outcomes) -> Figure:
    """Accuracy against parameters, and against seconds on each machine that timed every model."""
    timed = sorted(set.intersection(*(set(machines(rows)) for rows in outcomes.values())))
    figure, panels = _panels(len(outcomes), 1 + len(timed), 5.5 if len(timed) < 2 else 4, sharey="row")
    for line, (data, rows) in zip(panels, outcomes.items(), strict=True):
        for k, ((label,), outcome) in enumerate(rows.items()):
            sample = outcome.percent("test_accuracy")
            spent = [outcome.runs[0]["parameters"] / 1000, *map(outcome.seconds, timed)]
            for axes, cost in zip(line, spent, strict=True):
                axes.errorbar(cost, sample.mean, sample.error, fmt=MARKERS[k], capsize=4, label=label)
        for axes, unit in zip(
            line, ["thousand parameters", *(f"seconds\n{name}" for name in timed)], strict=True
        ):
            axes.set(title=TITLES[data], xlabel=unit, xlim=(0, 1.05 * axes.get_xlim()[1]))
            axes.grid(True, alpha=0.3)
        line[0].set_ylabel("last epoch's test accuracy (%)")
    return _legend_below(figure)

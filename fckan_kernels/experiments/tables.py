"""Each experiment's table for one data set, in Markdown."""

import statistics
from collections.abc import Iterable, Mapping

from ..training.loop import seeded
from . import paper
from .data import class_names
from .outcomes import Outcome, machines
from .plans import OURS

Rows = dict[tuple[str, ...], Outcome]


def markdown(rows: Iterable[Mapping[str, object]]) -> str:
    """The first row's keys are the header."""
    listed = list(rows)
    lines = [listed[0].keys(), ["---"] * len(listed[0]), *(row.values() for row in listed)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def parameters() -> str:
    with seeded(0):
        counts = {
            label: sum(p.numel() for p in model.build(784).parameters())
            for label, model in paper.KINDS.items()
        }
    return markdown(
        {"Model": label, "Ours": f"{count:,}", "Paper": f"{paper.PARAMETERS[label]:,}"}
        for label, count in counts.items()
    )


def _beside(ours: float | None, theirs: float, digits: int = 2) -> str:
    return f"{'not timed' if ours is None else f'{ours:.{digits}f}'} ({theirs:.{digits}f})"


def beside_paper(data: str, rows: Rows) -> str:
    baseline = next(label for label in (paper.HEADLINE, "quadratic") if (label,) in rows)

    def row(label: str, outcome: Outcome) -> dict[str, object]:
        theirs, best = paper.reported(label, data), outcome.percent("best_test_accuracy")
        seconds = [sum(run["history"]["seconds"]) for run in outcome.runs if "seconds" in run["history"]]
        lead = rows[baseline,].percent("best_test_accuracy")
        return {
            "Model": label,
            "Paper": f"{theirs.test:.2f} ± {theirs.error:.2f}",
            "Ours, best epoch": best,
            "Difference": f"{best.mean - theirs.test:+z.2f}",
            "Ours, last epoch": outcome.percent("test_accuracy"),
            f"Against {baseline}": "" if label == baseline else best.against(lead),
            "Train (paper)": _beside(outcome.percent_at_best_epoch("train_accuracy").mean, theirs.train),
            "F1 (paper)": _beside(outcome.percent_at_best_epoch("f1").mean, theirs.f1),
            "Seconds (paper)": _beside(statistics.fmean(seconds) if seconds else None, theirs.seconds, 0),
        }

    return markdown(row(label, outcome) for (label,), outcome in rows.items())


def losses(data: str, rows: Rows) -> str:
    return markdown(
        {"Model": label, "Last epoch's training loss": outcome.runs[0]["history"]["train_loss"][-1]}
        for (label,), outcome in rows.items()
    )


def mistakes(data: str, rows: Rows) -> str:
    counts = {label: outcome.runs[0]["best_errors_by_class"] for (label,), outcome in rows.items()}
    return markdown(
        {"Model": label, **dict(zip(class_names(data), each, strict=True)), "All": sum(each)}
        for label, each in counts.items()
    )


def _grid(rows: Rows, corner: str, figure: str) -> str:
    """Rows keyed by (line, column), with each column's best in bold."""
    samples = {key: outcome.percent(figure) for key, outcome in rows.items()}
    lines: dict[str, dict[str, object]] = {}
    for (line, column), sample in samples.items():
        top = max(other.mean for key, other in samples.items() if key[1] == column)
        lines.setdefault(line, {corner: line})[column] = f"**{sample}**" if sample.mean == top else sample
    return markdown(lines.values())


def subsets(data: str, rows: Rows) -> str:
    return _grid(rows, "Model", "best_test_accuracy")


def search(data: str, rows: Rows) -> str:
    return _grid(rows, "Recipe", "test_accuracy")


def comparison(data: str, rows: Rows) -> str:
    def row(label: str, outcome: Outcome) -> dict[str, object]:
        last = outcome.percent("test_accuracy")
        return {
            "Model": label,
            "Parameters": f"{outcome.runs[0]['parameters']:,}",
            "Last epoch": last,
            f"Against {OURS}": "" if label == OURS else last.against(rows[OURS,].percent("test_accuracy")),
            **{f"Seconds, {name}": f"{outcome.seconds(name):.1f}" for name in machines(rows)},
        }

    return markdown(row(label, outcome) for (label,), outcome in rows.items())

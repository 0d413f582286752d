"""The work of `fckan fit`: score on held-out rows, fit on all, report, and fill the run's folder."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, r2_score
from sklearn.utils.class_weight import compute_sample_weight

from ..estimators.arguments import as_groups, as_times
from ..estimators.holdout import MIN_HELD_OUT, Holdout
from ..estimators.lookups import is_lookup
from ..estimators.table_formula import USELESS_SUM
from ..experiments.folder import MODEL
from ..models import save
from ..tables.columns import Array, Column, listed, read_columns, warn
from ..tables.targets import Examples
from .table_scores import holdout_hints, linear_score, score_lines

# The share of the rows that the score is measured on.
HELD_OUT = 0.2
# The report lists at most this many columns, each with at least this share of the importance.
LISTED_COLUMNS, MIN_SHARE = 10, 0.01
# The report names the strongest pair if its joint effect is at least this share of the outputs' spread.
MIN_INTERACTION = 0.05
# With more classes than this no formula is sought, since each class's search takes seconds.
MAX_FORMULAS = 5
EFFECTS, CHECK, REPORT = "effects.png", "held_out.png", "report.txt"


class RowRoles(NamedTuple):
    """The table's columns that say something about its rows: `fit`'s arguments, in their order."""

    weights: Array
    groups: pd.Series | None
    time: pd.Series | None

    def where(self, rows: Any) -> "RowRoles":
        return RowRoles(self.weights[rows], *(None if each is None else each[rows] for each in self[1:]))


def run_folder(out: Path | None, name: str, overwrite: bool) -> Path:
    """Where the run will go. It is only made once there is a model to put in it."""
    if out is None:
        return next(path for k in itertools.count(1) if not (path := Path("runs", f"{name}-{k}")).exists())
    if out.exists() and not out.is_dir():
        raise ValueError(f"expected --out to be a folder, got the file {out}")
    if not overwrite and any((out / each).exists() for each in (MODEL, EFFECTS, CHECK, REPORT)):
        raise ValueError(f"{out} already holds a run; pass --overwrite to replace it")
    return out


def _split(examples: Examples, roles: RowRoles, seed: int) -> tuple[Any, Any, str]:
    """Masks of the training rows and the held-out rows, and how the report describes the second."""
    random, (X, y, classes) = np.random.RandomState(seed), examples
    strata = pd.factorize(y)[0] if classes else np.zeros(len(y), int)
    training, held = Holdout(strata, as_groups(roles.groups, X), as_times(roles.time, X)).split(
        HELD_OUT, random
    )
    apart = [] if roles.groups is None else [f"other values of {roles.groups.name}"]
    apart += [] if roles.time is None else [f"the latest {roles.time.name}"]
    if apart and not held.any():
        raise ValueError(
            f"expected enough rows to hold out {MIN_HELD_OUT} with {' and '.join(apart)}, got {len(y)}"
        )
    if not held.any():  # the classes are too small to hold out a share of each
        training = ~(held := random.permutation(len(y)) < round(HELD_OUT * len(y)))
    return training, held, f"Held out: rows with {' and '.join(apart)}." * bool(apart)


def _as_read(columns: Sequence[Column], X: pd.DataFrame) -> pd.DataFrame:
    """`X` with the types that `columns` give it, so that a fit on some of its rows reads it the same way."""
    typed = {}
    for column, values in zip(columns, read_columns(columns, X).T, strict=True):
        if column.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(int)
            typed[column.name] = pd.Categorical.from_codes(codes, column.categories)
        elif column.kind == "date":
            typed[column.name] = np.round(values * 86_400_000).astype("datetime64[ms]")
        else:
            typed[column.name] = values
    return pd.DataFrame(typed, X.index)


@matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
def _draw_check(y: pd.Series, predicted: Any, classes: Any, path: Path) -> None:
    figure = Figure(figsize=(5, 4.6), dpi=150, layout="constrained")
    axes = figure.subplots()
    if classes is None:
        axes.scatter(y, predicted, s=10, alpha=max(0.1, min(0.8, 300 / len(y))), linewidths=0)
        axes.axline((y.mean(), y.mean()), slope=1, color="0.5", linewidth=0.8)
    else:
        counts = confusion_matrix(y, predicted, labels=classes).T
        axes.imshow(counts, cmap="Blues", vmax=2 * counts.max())
        if len(classes) <= 20:
            axes.set_xticks(range(len(classes)), map(str, classes), rotation=45, ha="right")
            axes.set_yticks(range(len(classes)), map(str, classes))
            for row, column in np.argwhere(counts):
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8)
    axes.set(xlabel=f"{y.name}, in held-out rows", ylabel="Predicted")
    figure.savefig(path)


def _task_line(examples: Examples) -> str:
    X, y, classes = examples
    size = f"from {len(X):,} rows of {X.shape[1]:,} column" + "s" * (X.shape[1] > 1)
    if not classes:
        return f"Regression of {y.name}, {size}."
    return f"Classification of {y.name} into {listed(np.unique(y).tolist(), 10)}, {size}."


def _importance_lines(model: Any, X: pd.DataFrame) -> Iterator[str]:
    shares = pd.Series(model.feature_importances_, model.feature_names_in_).nlargest(LISTED_COLUMNS)
    yield "\nThe columns that matter:"
    for name, share in shares[shares >= min(MIN_SHARE, shares.max())].items():
        yield f"  {share:4.0%}  {name}"
    if named := {X.columns[each.column]: None for each in model.features_ if is_lookup(each)}:
        yield f"Single values of {listed(named)} have effects of their own, which no curve shows."
    for (first, second), size in model.interactions(X).head(1).items():
        pair = f"{first} and {second}, with {size:.0%} of the spread"
        yield (
            f"The strongest interaction: {pair}."
            if size >= MIN_INTERACTION
            else "No two columns interact much."
        )


def _formula_lines(
    trial: Any, examples: Examples, weights: Array, held: Any, baseline: float
) -> Iterator[str]:
    """The formula of `trial`, if it is a law or beats the `baseline` on the rows `held` out of both."""
    X, y, classes = examples
    if classes and len(trial.classes_) > MAX_FORMULAS:
        yield f"\nNo formula is sought for more than {MAX_FORMULAS} classes."
        return
    found = trial.formula(X[~held]) if classes else trial.formula(X[~held], y[~held])
    values = found.evaluate(X[held])
    known = np.isfinite(values).all(1)  # a formula has no value where a cell that it reads is empty
    values, wanted, weights = values[known], y[held][known], weights[held][known]
    if classes:
        chosen = values.argmax(1) if len(found) > 1 else (values[:, 0] > 0).astype(int)
        score = np.average(trial.classes_[chosen] == wanted, weights=weights) if known.any() else 0.0
    else:
        score = r2_score(wanted, values, sample_weight=weights) if known.sum() > 1 else 0.0
    if classes and score >= baseline:
        kind = "log-odds" if len(found) == 1 else "score"
        yield f"\nA short formula, with an accuracy of {score:.3f} on the held-out rows:"
        for label, text in zip(trial.classes_[-len(found) :], found.text(), strict=True):
            yield f"  {kind} of {label} = {text}"
    elif not classes and (found.trusted[0] or (score > baseline and found.verdicts[0] != USELESS_SUM)):
        yield f"\nA short formula, with an R² of {score:.3f} on the held-out rows:"
        yield f"{y.name} = {found.text()[0]}\n  {found.verdicts[0]}"
    else:
        yield "\nNo short formula was found that beats the linear baseline."


def table_run(model: Any, examples: Examples, roles: RowRoles, folder: Path, formula: bool) -> None:
    """`model` is an estimator that is not fitted yet."""
    (X, y, classes), weights = examples, roles.weights
    if balanced := classes and model.class_weight is not None:  # the scores weigh the rows as the fit does
        weights = weights * compute_sample_weight(model.class_weight, y)
    lines: list[str] = []

    def say(*more: str) -> None:
        lines.extend(more)
        print(*more, sep="\n", flush=True)

    training, held, description = _split(examples, roles, model.random_state)
    model.fit(X, y, *roles)
    say(_task_line(examples), *filter(None, [description]))
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows has already given these warnings
        typed = _as_read(model.columns_, X)
        trial = clone(model).fit(typed[training], y[training], *roles.where(training))
        judged = typed[held], y[held], weights[held]
        scores = trial.score(*judged), linear_score(trial, typed, y, weights, training, held)
        predicted, more = trial.predict(typed[held]), list(score_lines(trial, *judged))
        hints = list(
            holdout_hints(model.columns_, X, y, classes, roles.groups is not None, roles.time is not None)
        )
    measure = "Balanced accuracy" if balanced else "Accuracy" if classes else "R²"
    say(
        f"{measure} on {held.sum():,} held-out rows: {scores[0]:.3f} (linear baseline: {scores[1]:.3f})",
        *more,
    )
    for hint in hints:
        warn(hint)
        lines.append(f"Note: {hint}.")
    say(*_importance_lines(model, X))

    folder.mkdir(parents=True, exist_ok=True)
    save(model, folder / MODEL, extras={"held_out_score": scores[0], "linear_score": scores[1]})
    model.plot(X).savefig(folder / EFFECTS)
    _draw_check(y[held], predicted, model.classes_ if classes else None, folder / CHECK)
    if formula:
        say(*_formula_lines(trial, examples._replace(X=typed), weights, held, scores[1]))
    (folder / REPORT).write_text("\n".join([*lines, ""]), encoding="utf-8")
    print(f"\nFitted on all rows, and saved in {folder} with {EFFECTS}, {CHECK} and {REPORT}.")

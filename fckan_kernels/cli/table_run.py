"""The work of `fckan fit`: score on held-out rows, fit on all, report, and fill the run's folder."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import confusion_matrix, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..estimators import FCKANClassifier, FCKANRegressor
from ..estimators.features import feature_values
from ..estimators.fitting import hold_out
from ..experiments.folder import MODEL
from ..models import save
from ..tables.columns import Column, listed, read_columns
from ..tables.targets import Examples

# The share of the rows that the score is measured on.
HELD_OUT = 0.2
# The linear baseline is fitted on at most this many rows.
BASELINE_ROWS = 100_000
# The report lists at most this many columns, each with at least this share of the importance.
LISTED_COLUMNS, MIN_SHARE = 10, 0.01
# With more classes than this no formula is sought, since each class's search takes seconds.
MAX_FORMULAS = 5
EFFECTS, CHECK, REPORT = "effects.png", "held_out.png", "report.txt"


def run_folder(out: Path | None, name: str, overwrite: bool) -> Path:
    """Where the run will go. It is only made once there is a model to put in it."""
    if out is None:
        return next(path for k in itertools.count(1) if not (path := Path("runs", f"{name}-{k}")).exists())
    if out.exists() and not out.is_dir():
        raise ValueError(f"expected --out to be a folder, got the file {out}")
    if not overwrite and any((out / each).exists() for each in (MODEL, EFFECTS, CHECK, REPORT)):
        raise ValueError(f"{out} already holds a run; pass --overwrite to replace it")
    return out


def _held_rows(examples: Examples, seed: int) -> Any:
    """A mask of the held-out rows: a share of each class, or of all rows if the classes are too small."""
    random, rows = np.random.RandomState(seed), len(examples.y)
    held = hold_out(
        pd.factorize(examples.y)[0] if examples.classes else np.zeros(rows, int), HELD_OUT, random
    )
    return held if held.any() else random.permutation(rows) < round(HELD_OUT * rows)


def _as_read(columns: Sequence[Column], X: pd.DataFrame) -> pd.DataFrame:
    """`X` with the types that `columns` give it, so that a fit on some of its rows reads it the same way."""
    typed = {}
    for column, values in zip(columns, read_columns(columns, X).T, strict=True):
        if column.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(int)
            typed[column.name] = pd.Categorical.from_codes(codes, column.categories)
        elif column.kind == "date":
            typed[column.name] = np.round(values * 86_400_000).astype("datetime64[ms]")
        elif column.kind == "number":
            typed[column.name] = values
    return pd.DataFrame(typed, X.index)


def _linear_score(model: Any, examples: Examples, held: Any) -> float:
    """The held-out score of a ridge or logistic regression on the same features as `model`."""
    r, y = feature_values(model.features_, read_columns(model.columns_, examples.X)), examples.y.to_numpy()
    linear = LogisticRegression(max_iter=300) if examples.classes else RidgeCV(np.logspace(-6, 4, 11))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~held))[:BASELINE_ROWS]
    return make_pipeline(StandardScaler(), linear).fit(r[rows], y[rows]).score(r[held], y[held])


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


def _importance_lines(model: Any) -> Iterator[str]:
    shares = pd.Series(model.feature_importances_, model.feature_names_in_).nlargest(LISTED_COLUMNS)
    yield "\nThe columns that matter:"
    for name, share in shares[shares >= min(MIN_SHARE, shares.max())].items():
        yield f"  {share:4.0%}  {name}"


def _formula_lines(trial: Any, examples: Examples, held: Any, baseline: float) -> Iterator[str]:
    """The formula of `trial`, if it is a law or beats the `baseline` on the rows `held` out of both."""
    X, y, classes = examples
    if classes and len(trial.classes_) > MAX_FORMULAS:
        yield f"\nNo formula is sought for more than {MAX_FORMULAS} classes."
        return
    found = trial.formula(X[~held]) if classes else trial.formula(X[~held], y[~held])
    values = found.evaluate(X[held])
    known = np.isfinite(values).all(1)  # a formula has no value where a cell that it reads is empty
    values, wanted = values[known], y[held][known]
    if classes:
        chosen = values.argmax(1) if len(found) > 1 else (values[:, 0] > 0).astype(int)
        score = np.mean(trial.classes_[chosen] == wanted) if known.any() else 0.0
    else:
        score = r2_score(wanted, values) if known.sum() > 1 else 0.0
    if classes and score >= baseline:
        kind = "log-odds" if len(found) == 1 else "score"
        yield f"\nA short formula, with an accuracy of {score:.3f} on the held-out rows:"
        for label, text in zip(trial.classes_[-len(found) :], found.text(), strict=True):
            yield f"  {kind} of {label} = {text}"
    elif not classes and (found.trusted[0] or score > baseline):
        yield f"\nA short formula, with an R² of {score:.3f} on the held-out rows:"
        yield f"{y.name} = {found.text()[0]}\n  {found.verdicts[0]}"
    else:
        yield "\nNo short formula was found that beats the linear baseline."


def table_run(examples: Examples, folder: Path, seed: int, formula: bool) -> None:
    X, y, classes = examples
    lines: list[str] = []

    def say(*more: str) -> None:
        lines.extend(more)
        print(*more, sep="\n", flush=True)

    model = (FCKANClassifier if classes else FCKANRegressor)(random_state=seed).fit(X, y)
    say(_task_line(examples))
    held = _held_rows(examples, seed)
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows has already given these warnings
        typed = _as_read(model.columns_, X)
        trial = clone(model).fit(typed[~held], y[~held])
        scores = trial.score(typed[held], y[held]), _linear_score(trial, examples._replace(X=typed), held)
        predicted = trial.predict(typed[held])
    measure = "Accuracy" if classes else "R²"
    say(f"{measure} on {held.sum():,} held-out rows: {scores[0]:.3f} (linear baseline: {scores[1]:.3f})")
    say(*_importance_lines(model))

    folder.mkdir(parents=True, exist_ok=True)
    save(model, folder / MODEL, extras={"held_out_score": scores[0], "linear_score": scores[1]})
    model.plot(X).savefig(folder / EFFECTS)
    _draw_check(y[held], predicted, model.classes_ if classes else None, folder / CHECK)
    if formula:
        say(*_formula_lines(trial, examples._replace(X=typed), held, scores[1]))
    (folder / REPORT).write_text("\n".join([*lines, ""]), encoding="utf-8")
    print(f"\nFitted on all rows, and saved in {folder} with {EFFECTS}, {CHECK} and {REPORT}.")

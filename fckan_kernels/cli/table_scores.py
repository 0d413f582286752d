"""What `fckan fit` reports of a model's held-out rows, and whether those rows may flatter it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from ..estimators.lookups import is_lookup
from ..models.pipeline import feature_values
from ..tables.columns import Array, Column, read_columns

# The linear baseline is fitted on at most this many rows.
BASELINE_ROWS = 100_000
# A column may name groups if it has at least this many values, with two rows each on average.
FEWEST_GROUPS = 30
# It seems to if the targets of two rows with the same value differ by less than this share of what those of
# two neighbouring values do, in mean square. An amount such as age gives 1, and a person in a panel 0.3.
ALIKE = 0.6


def linear_score(
    model: Any, X: pd.DataFrame, y: pd.Series, weights: Array, training: Any, held: Any
) -> float:
    """The held-out score of a ridge or logistic regression on the features of `model`.

    The effects of single values are left out, since they are fitted to the network's residuals.
    """
    features = [each for each in model.features_ if not is_lookup(each)]
    r, classes = feature_values(features, read_columns(model.columns_, X)), hasattr(model, "classes_")
    linear = LogisticRegression(max_iter=300) if classes else RidgeCV(np.logspace(-6, 4, 11))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(training))[:BASELINE_ROWS]
    r = StandardScaler().fit(r[rows]).transform(r)
    linear.fit(r[rows], y.iloc[rows], weights[rows] / weights[rows].mean())
    return linear.score(r[held], y[held], weights[held])


def _class_lines(model: Any, X: pd.DataFrame, y: pd.Series, weights: Array) -> Iterator[str]:
    labels, codes = np.unique(y, return_inverse=True)
    shares = np.bincount(codes, weights) / weights.sum()
    yield f"Base rate: always answering {labels.tolist()[shares.argmax()]!r} gets {shares.max():.3f}"
    # A class that only the held-out rows have gets a probability of 0.
    chances = pd.DataFrame(model.predict_proba(X), columns=model.classes_).reindex(
        columns=labels, fill_value=0
    )
    own = chances.to_numpy()[np.arange(len(y)), codes].clip(min=np.finfo(float).eps)
    loss, guess = (np.average(-np.log(each), weights=weights) for each in (own, shares[codes]))
    yield f"Log-loss: {loss:.3f} (base rate: {guess:.3f})"
    if len(labels) > 1:
        areas = [
            metrics.roc_auc_score(codes == k, chances.iloc[:, k], sample_weight=weights)
            for k in range(len(labels))
        ]
        yield f"AUC: {np.mean(areas):.3f}" + " (the mean of each class against the rest)" * (len(labels) > 2)


def score_lines(model: Any, X: pd.DataFrame, y: pd.Series, weights: Array) -> Iterator[str]:
    """The measures that the accuracy or R² leaves out. `model` was fitted without these rows."""
    if hasattr(model, "classes_"):
        yield from _class_lines(model, X, y, weights)
        return
    predicted = model.predict(X)
    if (power := model.tweedie_power()) is not None and y.any():
        share = metrics.d2_tweedie_score(y, predicted, sample_weight=weights, power=power)
        yield f"Share of the {model.loss} deviance explained: {share:.3f}"
    low, high = model.predict_interval(X).T
    error = metrics.mean_absolute_error(y, predicted, sample_weight=weights)
    yield f"Mean absolute error: {error:.4g}. The 90% intervals hold {((y >= low) & (y <= high)).mean():.0%}."


def _likeness(values: Array, y: Array) -> float:
    """The ratio that `ALIKE` describes, or infinity if the values cannot be groups."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    rows = rows[values[rows].argsort(kind="stable")]
    same, squares = np.diff(values[rows]) == 0, np.square(np.diff(y[rows], axis=0)).sum(1)
    if not FEWEST_GROUPS <= (~same).sum() + 1 <= len(rows) / 2 or (values[rows] % 1).any():
        return np.inf
    # With few values the second mean is uncertain, so two of its standard errors are taken off it.
    apart = squares[~same].mean() - 2 * squares[~same].std() / (~same).sum() ** 0.5
    return squares[same].mean() / apart if apart > 0 else np.inf


def holdout_hints(
    columns: Sequence[Column], X: pd.DataFrame, y: pd.Series, classes: bool, groups: bool, time: bool
) -> Iterator[str]:
    """Notes for a table that seems to need `--groups` or `--time`. The flags say which it was given."""
    times = [each.name for each in columns if each.kind == "date"]
    times += [each.name for each in columns if re.fullmatch("(?i)year|date", each.name)]
    if times and not time:
        yield (
            f"the held-out rows are from the same times as the others; if the model is for later ones, pass "
            f"--time {shlex.quote(times[0])} to score it on those"
        )
    # Ranks keep a long tail from deciding alone.
    targets = (pd.get_dummies(y) if classes else y.rank().to_frame()).to_numpy(float)
    likeness = {
        column.name: _likeness(values, targets)
        for column, values in zip(columns, read_columns(columns, X).T, strict=True)
        if column.name not in times
    }
    if not groups and min(likeness.values(), default=np.inf) < ALIKE:
        name = min(likeness, key=likeness.__getitem__)
        yield (
            f"rows with the same {name!r} are much alike, and the held-out rows share its values with the "
            f"others; if the model is for new ones, pass --groups {shlex.quote(name)} to score it on those"
        )

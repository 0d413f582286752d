"""The estimators beside an MLP and gradient boosting: their scores, and the time that a fit takes.

    python bench/tabular.py [--quick] [--large] [FILE.csv:TARGET ...]

It runs scikit-learn's bundled data sets and the files given, where a target of text is classified. Every
model has its default settings and the same five folds, and they take turns on each. The MLP gets filled,
encoded and standardised columns and enough epochs to converge.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.tables.columns import describe_columns

BUNDLED = {
    "iris": (datasets.load_iris, True),
    "wine": (datasets.load_wine, True),
    "breast cancer": (datasets.load_breast_cancer, True),
    "digits": (datasets.load_digits, True),
    "diabetes": (datasets.load_diabetes, False),
}


def mlp(classes):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer(
        [("text", encoder, make_column_selector(dtype_include="category"))], remainder=numbers
    )
    if classes:
        return make_pipeline(columns, MLPClassifier(max_iter=2000, random_state=0))
    network = make_pipeline(columns, MLPRegressor(max_iter=2000, early_stopping=True, random_state=0))
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def models(classes):
    kinds = (
        (FCKANClassifier, HistGradientBoostingClassifier)
        if classes
        else (FCKANRegressor, HistGradientBoostingRegressor)
    )
    return [*(kind(random_state=0) for kind in kinds), mlp(classes)]


def friedman(rows, columns):
    X, y = datasets.make_friedman1(rows, columns, noise=1, random_state=1)
    return f"Friedman 1, {columns - 5} useless columns", pd.DataFrame(X), pd.Series(y), False


def tables(files):
    for name, (load, classes) in BUNDLED.items():
        yield name, *load(return_X_y=True, as_frame=True), classes
    yield friedman(2000, 10)
    for each in files:
        path, target = each.rsplit(":", 1)
        X = pd.read_csv(path).dropna(subset=target)
        y = X.pop(target)
        kinds = {column.name: column.kind for column in describe_columns(X)}
        X = X[[name for name in X if kinds[name] != "ignored"]]  # the rivals refuse names
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        yield Path(path).stem, X, y, y.dtype.kind not in "if"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(name, X, y, classes, folds, rivals):
    """Prints a row, and returns our lead over the best rival."""
    scores, seconds = np.full((2, folds, 3), np.nan)
    splits = (StratifiedKFold if classes else KFold)(5, shuffle=True, random_state=1).split(X, y)
    for fold, (train, test) in zip(range(folds), splits, strict=False):
        for k, model in enumerate(models(classes)[: 1 + rivals]):
            start = time.perf_counter()
            model.fit(X.iloc[train], y.iloc[train])
            seconds[fold, k] = time.perf_counter() - start
            scores[fold, k] = model.score(X.iloc[test], y.iloc[test])
    means = scores.mean(0)
    cells = ["" if np.isnan(mean) else f"{mean:.3f}" for mean in means]
    ratio = np.median(seconds[:, 0] / seconds[:, 1])
    print_row(name, f"{len(X):,}, {X.shape[1]:,}", "accuracy" if classes else "R²", *cells, f"{ratio:.1f}")
    return means[0] - np.nanmax(means[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE.csv:TARGET")
    parser.add_argument("--quick", action="store_true", help="two folds, and no MLP")
    parser.add_argument("--large", action="store_true", help="only a million rows, and 1,000 columns")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    header = ["Data", "Rows, columns", "Score", "FC-KAN", "Boosting", "MLP", "Fit time over boosting's"]
    print_row(*header)
    print_row(*["---"] * len(header))
    if options.large:
        sizes = ((125_000, 10), (1_250_000, 10), (5000, 100), (5000, 1000))
        leads = [compare(*friedman(*size), folds=1, rivals=1) for size in sizes]
    else:
        folds, rivals = (2, 1) if options.quick else (5, 2)
        leads = [compare(*table, folds, rivals) for table in tables(options.files)]
    print(f"\nLead over the best rival: {np.mean(leads):+.3f} on average, {min(leads):+.3f} at worst")


if __name__ == "__main__":
    main()

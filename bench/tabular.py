"""The estimators beside an MLP and gradient boosting on scikit-learn's bundled data sets.

    python bench/tabular.py [--repeats N]

Every model has its default settings and the same folds. The MLP gets standardised columns and targets and
enough epochs to converge. Prints a Markdown table of the scores and of the seconds that a fit takes.
"""

import argparse

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor

NAMES = ("FC-KAN", "MLP", "Gradient boosting")
CLASSIFIERS = (
    FCKANClassifier(random_state=0),
    make_pipeline(StandardScaler(), MLPClassifier(max_iter=2000, random_state=0)),
    HistGradientBoostingClassifier(random_state=0),
)
REGRESSORS = (
    FCKANRegressor(random_state=0),
    TransformedTargetRegressor(
        make_pipeline(StandardScaler(), MLPRegressor(max_iter=2000, early_stopping=True, random_state=0)),
        transformer=StandardScaler(),
    ),
    HistGradientBoostingRegressor(random_state=0),
)
TABLES = {
    "iris": (CLASSIFIERS, datasets.load_iris(return_X_y=True)),
    "wine": (CLASSIFIERS, datasets.load_wine(return_X_y=True)),
    "breast cancer": (CLASSIFIERS, datasets.load_breast_cancer(return_X_y=True)),
    "digits": (CLASSIFIERS, datasets.load_digits(return_X_y=True)),
    "diabetes": (REGRESSORS, datasets.load_diabetes(return_X_y=True, scaled=False)),
    "Friedman 1": (REGRESSORS, datasets.make_friedman1(2000, noise=1, random_state=1)),
}


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="of the 5-fold cross-validation")
    repeats = parser.parse_args().repeats
    header = ["Data", "Rows, columns", "Score", *NAMES, "Seconds a fit"]
    print_row(*header)
    print_row(*["---"] * len(header))
    for name, (models, (X, y)) in TABLES.items():
        classes = models is CLASSIFIERS
        folds = (RepeatedStratifiedKFold if classes else RepeatedKFold)(n_repeats=repeats, random_state=0)
        runs = [cross_validate(model, X, y, cv=folds, error_score="raise") for model in models]
        results = np.array([run["test_score"] for run in runs])
        errors = results.std(1, ddof=1) / np.sqrt(results.shape[1])
        cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(results.mean(1), errors, strict=True)]
        seconds = " / ".join(f"{np.median(run['fit_time']):.2f}" for run in runs)
        print_row(name, f"{len(X):,}, {X.shape[1]}", "accuracy" if classes else "R²", *cells, seconds)


if __name__ == "__main__":
    main()

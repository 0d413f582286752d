"""Default settings on tables as users have them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_blobs, make_regression
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.surrogates import TUNED_ON
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.functions import BSpline


@pytest.fixture
def random():
    return np.random.default_rng(0)


def smooth(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] ** 2


def held_out_score(kind, X, y, rows=400, **settings):
    return kind(random_state=0, **settings).fit(X[:rows], y[:rows]).score(X[rows:], y[rows:])


def test_columns_and_targets_in_any_units(random):
    X = random.uniform(-1, 1, (800, 3))
    flag = X[:, 2] > 0.8
    y = np.stack([1e12 + 1e3 * (smooth(X) + flag), 1e-9 * X[:, 0], np.full(800, 0.1)], 1)
    raw = np.stack([1.7e9 + X[:, 0], 1e-200 * X[:, 1], 1e200 * flag, np.full(800, 0.3)], 1)
    model = FCKANRegressor(random_state=0).fit(raw[:400], y[:400])
    raw[400:, 3] = 1e6  # a column that never varied says nothing
    found = model.predict(raw[400:])
    assert (r2_score(y[400:, :2], found[:, :2], multioutput="raw_values") > 0.99).all()
    assert (found[:, 2] == 0.1).all()
    assert model.n_iter_ < model.max_iter


def test_outliers_in_columns_leave_the_other_rows_alone(random):
    X = random.uniform(-1, 1, (800, 2))
    y = smooth(X)
    X[:8, 0], X[8:12, 1] = 1e9, -1e30
    assert held_out_score(FCKANRegressor, X, y) > 0.98


def test_a_column_over_many_orders_of_magnitude(random):
    X = random.lognormal(0, 4, (800, 2))
    X[::7, 1] = 0
    assert held_out_score(FCKANRegressor, X, np.log(X[:, 0]) + np.log1p(X[:, 1])) > 0.99


def test_few_noisy_rows_of_many_columns():
    X, y = make_regression(400, 40, n_informative=10, noise=20, random_state=1)
    assert held_out_score(FCKANRegressor, X, y, rows=140) > 0.9


def test_an_interaction_that_no_single_column_shows(random):
    X = random.uniform(-1, 1, (600, 5))
    assert held_out_score(FCKANClassifier, X, X[:, 0] * X[:, 1] > 0, rows=200) > 0.9


def test_a_fine_pattern_is_not_taken_for_noise(random):
    turn, arm = random.uniform(0.5, 10, 800), random.integers(0, 2, 800)
    X = turn[:, None] * np.stack([np.cos(turn + np.pi * arm), np.sin(turn + np.pi * arm)], 1)
    assert held_out_score(FCKANClassifier, X, arm) > 0.95


def test_a_frequent_code_for_missing_does_not_flatten_its_column(random):
    X = random.uniform(-1, 1, (800, 2))
    y = smooth(X)
    X[:80, 0] = -9999
    assert held_out_score(FCKANRegressor, X, y) > 0.95


def test_rare_large_targets_are_learned_when_the_columns_explain_them(random):
    X = random.uniform(size=(800, 2))
    rare = X[:, 0] > 0.95
    assert held_out_score(FCKANRegressor, np.c_[rare, X[:, 1]], 1e4 * rare + X[:, 1]) > 0.99


def test_a_target_that_is_mostly_zero_keeps_its_mean(random):
    X, y = random.normal(size=(600, 2)), np.where(np.arange(600) < 30, random.normal(1000, 1, 600), 0)
    assert FCKANRegressor(random_state=0).fit(X, y).predict(X).mean() == pytest.approx(50, rel=0.2)


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_tiny_tables_are_learned(rows):
    X, labels = np.arange(rows)[:, None], np.arange(rows) >= rows / 2
    assert (FCKANClassifier(random_state=0).fit(X, labels).predict(X) == labels).all()
    found = FCKANRegressor(random_state=0).fit(X, 5.0 * X[:, 0]).predict(X)
    assert found == pytest.approx(5 * X[:, 0], abs=0.1 * rows)


def test_a_dataframe_with_string_labels_and_a_class_of_one_row():
    X, y = make_blobs(300, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
    table = pd.DataFrame({"a": X[:, 0] * 1e6, "b": X[:, 1].round().astype(int), "c": y == 7})
    labels = pd.Series(np.array(["cat", "dog", "eel"], dtype=object)[y])
    labels[0] = "yak"
    model = FCKANClassifier(random_state=0).fit(table, labels)
    assert model.classes_.tolist() == ["cat", "dog", "eel", "yak"]
    assert model.score(table, labels) > 0.98


def test_several_labels_at_once(random):
    X = random.normal(size=(600, 3))
    assert held_out_score(FCKANClassifier, X, (X > 0).astype(int)) > 0.9


def test_weights_decide_between_rows_that_disagree(random):
    X = np.tile(random.normal(size=(150, 2)), (2, 1))
    y, weights = np.repeat([0, 1], 150), np.repeat([1e-30, 4e-30], 150)
    assert FCKANRegressor(random_state=0).fit(X, y, weights).predict(X).mean() == pytest.approx(0.8, abs=0.04)
    chances = FCKANClassifier(random_state=0).fit(X, y, weights).predict_proba(X)
    assert chances[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_rows_of_weight_zero_change_nothing(random):
    X = random.uniform(-1, 1, (100, 2))
    y = smooth(X)
    X[60:] += 50
    weighted = FCKANRegressor(max_iter=5, random_state=0).fit(X, y, np.arange(100) < 60)
    without = FCKANRegressor(max_iter=5, random_state=0).fit(X[:60], y[:60])
    assert (weighted.predict(X) == without.predict(X)).all()


def test_a_seed_repeats_in_threads_and_leaves_the_global_generators_alone(random):
    X = random.uniform(-1, 1, (100, 2))

    def fitted(seed):
        return FCKANRegressor(max_iter=5, random_state=seed).fit(X, smooth(X)).predict(X)

    before = torch.get_rng_state(), np.random.get_state()
    with ThreadPoolExecutor(3) as pool:
        first, other, again = pool.map(fitted, [0, 1, 0])
    assert (first == again).all()
    assert (first != other).any()
    np.testing.assert_equal(
        (torch.get_rng_state().numpy(), np.random.get_state()), (before[0].numpy(), before[1])
    )


def test_fits_where_gradients_are_off(random):
    X = random.uniform(-1, 1, (50, 2))
    model = FCKANRegressor(max_iter=3, random_state=0)
    expected = model.fit(X, smooth(X)).predict(X)
    for context in (torch.no_grad(), torch.inference_mode()):
        with context:
            assert (model.fit(X, smooth(X)).predict(X) == expected).all()


def test_a_searched_pipeline_survives_pickling():
    X, y = make_blobs(120, centers=[(0, 0), (9, 0)], random_state=0)
    grid = {
        "fckanclassifier__functions": ["chebyshev", (BSpline(grid_size=3), "rbf", "base")],
        "fckanclassifier__hidden_layer_sizes": [(), 3, ((2, 1), 2)],
    }
    pipeline = make_pipeline(StandardScaler(), FCKANClassifier(max_iter=10, random_state=0))
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert pickle.loads(pickle.dumps(search)).score(X, y) == 1


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, {"X": [[np.inf], [1]]}, "column 'x1', row 0: expected a finite number"),
        ({}, {"y": [np.nan, 1]}, "column 'y' is empty in row 0"),
        ({}, {"sample_weight": [0, 0]}, "zero"),
        ({}, {"sample_weight": [-1, 1]}, "Negative"),
        ({"learning_rate": 0}, {}, "'learning_rate' parameter"),
        ({"functions": "spline"}, {}, "got 'spline'"),
        ({"combine": "concat"}, {}, "concat_linear"),
        ({"learning_rate": 1e30, "max_iter": 5}, {}, "lower learning_rate"),
        ({"grid_size": [3, 4]}, {}, "for each of 1 columns"),
    ],
)
def test_bad_input_is_named_and_leaves_no_model(settings, change, message):
    model = FCKANRegressor(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": [[0], [1]], "y": [0, 1], **change})
    with pytest.raises(NotFittedError):
        model.predict([[0]])


def test_a_smooth_function_is_fitted_closely_from_few_rows(random):
    X = random.uniform([1, 200], [3, 900], (1080, 2))
    y = np.sqrt(X[:, 1]) / X[:, 0]
    model = FCKANRegressor(random_state=0).fit(X[:80], y[:80])
    assert np.sqrt(1 - model.score(X[80:], y[80:])) < 2e-3
    assert (np.diff(model.predict([[2, 900], [2, 2000], [2, 3000]])) > 5).all()


def test_a_smooth_function_that_adam_misses_is_not_taken_for_noise():
    ishigami = TUNED_ON["Ishigami"]
    model = FCKANRegressor(random_state=0).fit(*ishigami.rows(220, noise=0.02, seed=11))
    assert np.sqrt(1 - model.score(*ishigami.rows(1000))) < 0.05

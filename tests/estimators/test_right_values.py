"""Predictions are means, follow trends, and do not depend on units or on the order of the rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor, TableWarning
from fckan_kernels.estimators.scaling import choose_scale

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*far outside the training data")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(X, y, **settings):
    return FCKANRegressor(random_state=0, **settings).fit(X, y)


@pytest.mark.parametrize("spenders", [1, 0.2])
def test_a_long_tailed_target_is_predicted_by_its_mean(random, spenders):
    X = random.normal(size=(4000, 2))
    y = np.exp(X[:, 0] / 2) * random.lognormal(0, 1.2, 4000) * (random.random(4000) < spenders)
    found = fitted(X, y).predict(X)
    assert found.sum() == pytest.approx(y.sum())
    assert r2_score(np.exp(X[:, 0] / 2 + 1.2**2 / 2) * spenders, found) > 0.7


@pytest.mark.parametrize("classes", [2, 3])
def test_the_probabilities_of_a_rare_class_sum_to_its_count(random, classes):
    X = random.normal(size=(2, 6000, 3))
    chance = 0.002 * np.exp(X[..., 0])
    y = np.where(random.random(6000) < chance[0], 0, random.integers(1, classes, 6000))
    found = FCKANClassifier(random_state=0).fit(X[0], y).predict_proba(X[1])
    assert found[:, 0].sum() == pytest.approx((y == 0).sum(), rel=0.15)


@pytest.mark.parametrize(("share", "small"), [(0.08, 1), (0.5, 1), (0.92, 1e-3)])
def test_each_of_two_distant_groups_keeps_its_shape(random, share, small):
    far, t = random.random(2000) < share, random.random(2000)
    X, y = np.where(far, 100 + 100 * t, small * t)[:, None], np.where(far, np.sin(6 * t), np.cos(5 * t))
    found = fitted(X[:1500], y[:1500]).predict(X[1500:])
    for group in (far[1500:], ~far[1500:]):
        assert r2_score(y[1500:][group], found[group]) > 0.95


@pytest.mark.parametrize("cell", [-1e-9, -9999])
def test_one_cell_does_not_change_a_log_scale(random, cell):
    column = random.lognormal(0, 2, 500)
    assert np.corrcoef(choose_scale(np.append(column, cell))(column), np.log(column))[0, 1] > 0.995


def test_a_scale_does_not_depend_on_the_order_of_many_rows(random):
    sensors = (random.normal(size=(75_000, 2)) * [1, 30] + [0, 500]).ravel()
    assert choose_scale(sensors) == choose_scale(random.permutation(sensors))


def test_offsets_and_scales_change_nothing(random):
    X = np.c_[random.lognormal(0, 2, 300), random.normal(size=300), random.integers(0, 2, 300)]
    X[:30, 1] += 100 + 50 * random.random(30)
    y = np.c_[np.log(X[:, 0]) + np.sin(X[:, 1]), X[:, 2]] + random.normal(0, 0.1, (300, 2))
    other_X, other_y = X * [1e-6, 1e5, 7] + [-3, 1e8, 2], y * [1e-9, 1e7] + [1e-6, -5e9]
    found = (fitted(other_X, other_y, max_iter=30).predict(other_X) - [1e-6, -5e9]) / [1e-9, 1e7]
    assert found == pytest.approx(fitted(X, y, max_iter=30).predict(X), abs=1e-3)


@pytest.mark.parametrize("tail", ["cauchy", "student", "lognormal"])
def test_a_line_is_followed_into_long_tails(random, tail):
    shape = (3000, 3)
    X = (
        random.lognormal(0, 2, shape)
        if tail == "lognormal"
        else random.standard_t(1 + (tail != "cauchy"), shape)
    )
    y = X @ [1, -2, 0.5] + random.normal(0, 0.3, 3000)
    assert fitted(X[:500], y[:500]).score(X[500:], y[500:]) > 0.995


def test_a_growing_series_is_forecast_about_as_well_as_by_a_linear_model(random):
    months = np.arange(150)
    series = 100 * 1.01**months * (1 + 0.2 * np.sin(months * np.pi / 6)) * random.lognormal(0, 0.02, 150)
    windows = np.lib.stride_tricks.sliding_window_view(series, 13)
    X, y = windows[:, :12], windows[:, 12]
    ours, linear = (
        abs(model.fit(X[:-24], y[:-24]).predict(X[-24:]) / y[-24:] - 1).mean()
        for model in (FCKANRegressor(random_state=0), LinearRegression())
    )
    assert ours < 1.5 * linear


def test_far_past_the_data_the_trend_goes_on_and_the_curve_does_not(random):
    X = random.uniform(0, 10, (200, 1))
    model = fitted(X, 2 * X[:, 0] + np.cos(1.2566 * X[:, 0]) - 2)
    assert model.predict([[100], [-1e6]]) == pytest.approx([200, -2e6], rel=0.03)
    assert not np.isnan(model.predict([[1e308], [-1e308]])).any()


@pytest.mark.parametrize(("rows", "claim"), [([7], 1e6), ([7], -1e6), (list(range(7, 23)), 1e7)])
def test_a_huge_target_is_named_and_counts_in_the_mean_without_bending_the_curves(random, rows, claim):
    table, weights = pd.DataFrame({"a": random.random(400)}), random.uniform(1, 2, 400)
    usual = (30 + 10 * table["a"] ** 2).rename("claim")
    y = usual.mask(usual.index.isin(rows), claim)
    with pytest.warns(TableWarning, match=r"'claim': rows 7.* such as -?1e\+0[67]"):
        found = FCKANRegressor(random_state=0).fit(table, y, weights).predict(table)
    assert np.average(found, weights=weights) == pytest.approx(np.average(y, weights=weights))
    assert r2_score(usual - usual.mean(), found - found.mean()) > 0.98


@pytest.mark.parametrize("case", ["few values", "far in a useless column"])
def test_a_huge_target_bends_no_curve_whatever_the_other_rows_are(random, case):
    X = random.uniform(-1, 1, (600, 3))
    usual = 100.0 * (X[:, 0] > 0) if case == "few values" else 100 * X[:, 0]
    y = np.append(1e6, usual[1:])
    X[0, 1] = 400 if case != "few values" else 0
    with pytest.warns(TableWarning, match="rows 0 have"):
        found = fitted(X, y).predict(X)
    assert r2_score(usual[1:] - usual[1:].mean(), found[1:] - found[1:].mean()) > 0.9


def test_a_few_columns_are_found_among_hundreds(random):
    X = random.uniform(-1, 1, (900, 300))
    y = X[:, 250] ** 2 + X[:, 17] * X[:, 99] + X[:, 99] + random.normal(0, 0.05, 900)
    model = fitted(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.9
    assert set(np.argsort(-model.feature_importances_)[:3]) == {17, 99, 250}


def test_rounding_noise_is_not_stretched_into_a_signal():
    weekdays = np.sin(2 * np.pi * np.arange(18_000, 20_000) / 7)
    scaled = choose_scale(weekdays)(weekdays)
    assert scaled[7:] == pytest.approx(scaled[:-7], abs=1e-9)

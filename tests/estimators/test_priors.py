"""What the rows hardly determine stays small: slopes that cancel, rare values, and curves past the data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.estimators.seasons import rows_past_the_ends

both = pytest.mark.parametrize("classes", [False, True], ids=["regressor", "classifier"])


@pytest.fixture
def random():
    return np.random.default_rng(0)


def predictor(X, y, classes, kinds=(FCKANRegressor, FCKANClassifier), seed=0):
    """A function that predicts `y`, or the chance that `y` is positive."""
    model = kinds[classes](random_state=seed).fit(X, y > 0 if classes else y)
    return (lambda X: model.predict_proba(X)[:, 1]) if classes else model.predict


@both
def test_a_date_beside_its_month_and_day_gives_the_same_mean_a_year_later(random, classes):
    dates = pd.Timestamp("2013-01-01") + pd.to_timedelta(random.integers(0, 365, 3000), "D")
    table = pd.DataFrame(
        {"month": dates.month, "day": dates.day, "date": dates, "x": random.normal(size=3000)}
    )
    # The months' unequal lengths let a difference of the three columns imitate a part of this.
    y = table["x"] + 0.4 * np.isin(dates.month, (1, 2, 12)) + random.normal(size=3000)
    predict = predictor(table, y, classes)
    later = predict(table.assign(date=dates + pd.DateOffset(years=1)))
    assert abs(later - predict(table)).mean() < 0.25 * predict(table).std()


@both
def test_rounding_one_of_two_columns_that_repeat_each_other_changes_little(random, classes):
    t = random.uniform(0, 2, 2000)
    table = pd.DataFrame({"t": t, "copy": t + 1e-4 * abs(t - 1), "x": random.normal(size=2000)})
    predict = predictor(table, table["x"] + abs(t - 1) + random.normal(size=2000), classes)
    assert abs(predict(table.round({"copy": 2})) - predict(table)).max() < 0.05


def test_a_small_difference_that_explains_the_target_is_learned(random):
    start, duration = random.uniform(0, 1000, 600), random.random(600)
    X, y = np.c_[start, start + duration], duration + random.normal(0, 0.05, 600)
    assert FCKANRegressor(random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95


def customers(random, changed):
    """A table, the same with `changed` rows for each kind of rare value, and those values."""
    table = pd.DataFrame(
        {
            "x": random.normal(size=1000),
            "job": random.choice(list("abc"), 1000),
            "sex": random.choice(list("fm"), 1000),
            "flag": 0.0,
            "age": random.normal(size=1000),
        }
    )
    y = np.sin(2 * table["x"]) + (table["job"] == "b") - 1 + random.normal(0, 0.5, 1000)
    marked, rare = table.copy(), {"job": "z", "sex": None, "flag": 1.0, "age": np.nan}
    for k, (name, value) in enumerate(rare.items()):
        marked.loc[k * changed : (k + 1) * changed - 1, name] = value
    return table, marked, y + 3 * (table.index < 4 * changed), rare


@both
def test_a_value_seen_once_has_no_effect(random, classes):
    table, marked, y, rare = customers(random, 1)
    predict = predictor(marked, y, classes)
    for name, value in rare.items():
        change = predict(table.assign(**{name: value})).mean() - predict(table).mean()
        assert abs(change) < (0.05 if classes else 0.15), name


def test_a_value_seen_a_few_times_keeps_a_clear_effect(random):
    table, marked, y, rare = customers(random, 6)
    predict = predictor(marked, y, classes=False)
    for name, value in rare.items():
        assert predict(table.assign(**{name: value})).mean() - predict(table).mean() == pytest.approx(
            3, abs=0.8
        )


@both
def test_seasonal_series_are_forecast_as_well_as_by_boosting(random, classes):
    days, errors = np.arange(5 * 365), np.zeros(2)
    X, past = np.c_[2010 + days / 365, days % 365], days < 4 * 365
    rivals = (
        (FCKANRegressor, FCKANClassifier),
        (HistGradientBoostingRegressor, HistGradientBoostingClassifier),
    )
    for seed in range(3):
        y = np.sin(days * 2 * np.pi / 365 + seed) + 0.05 * days / 365 + random.normal(0, 0.1, len(days))
        for k, kinds in enumerate(rivals):
            found = predictor(X[past], y[past], classes, kinds, seed)(X[~past])
            errors[k] += np.square(found - (y > 0 if classes else y)[~past]).mean()
    assert errors[0] < errors[1]


def test_a_table_without_a_cycle_gets_no_extra_rows(random):
    x = random.normal(size=500)
    z = np.c_[x, x + random.normal(0, 0.01, 500), x**2, x > 0, random.normal(size=500)]
    assert not len(rows_past_the_ends(z, np.stack([z.min(0), z.max(0)]), np.arange(500))[0])


def test_a_cycle_is_told_from_a_wander_and_from_the_week_alone(random):
    def extra_rows(*columns):
        z = np.transpose(columns)
        return len(rows_past_the_ends(z, np.stack([z.min(0), z.max(0)]), random.permutation(len(z)))[0])

    days = np.arange(18_000.0, 19_100)
    assert extra_rows(days, np.sin(days * 2 * np.pi / 365))
    assert not extra_rows(days, np.interp(days, np.linspace(days[0], days[-1], 7), [0, 9, 3, 5, -9, 6, 2]))
    assert not extra_rows(*(np.sin(2 * np.pi * (days / 7 + phase)) for phase in (0, 0.25)))


def test_the_year_after_the_last_is_the_last_plus_the_trend(random):
    years = np.repeat(np.arange(2000.0, 2008), 30)
    model = FCKANRegressor(random_state=0).fit(years[:, None], np.sin(years) + random.normal(0, 0.1, 240))
    steps = np.diff(model.predict([[2007], [2008], [2009], [2010]]))
    assert steps == pytest.approx(steps[-1])


def test_a_value_seen_once_among_many_categories_has_no_effect(random):
    codes = random.integers(0, 60, 1500)
    table, y = pd.DataFrame({"shop": [f"s{k}" for k in codes]}), np.sin(codes) + random.normal(size=1500)
    table.loc[0, "shop"], y[0] = "once", 12
    assert predictor(table, y, classes=False)(table[:1]) == pytest.approx(y.mean(), abs=0.2)

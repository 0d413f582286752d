"""Intervals, confidence bands, held-out rows and rows far from the data."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANRegressor, TableWarning
from fckan_kernels.estimators.holdout import Holdout


def stones(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"size": random.uniform(1, 10, rows), "depth": random.normal(size=rows)})
    return table, table["size"] ** 2 * random.lognormal(0, 0.3, rows)


@pytest.fixture(scope="module")
def model():
    return FCKANRegressor(random_state=0).fit(*stones(3000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_low_and_high_predictions_alike(model, coverage, tmp_path):
    table, y = stones(8000, 1)
    fk.save(model, tmp_path / "model")
    low, high = fk.load(tmp_path / "model").predict_interval(table, coverage).T
    shares = ((low <= y) & (y <= high)).groupby(pd.qcut(table["size"], 4)).mean()
    assert shares.to_numpy() == pytest.approx(coverage, abs=0.05)
    assert low.min() >= 0


def test_intervals_for_new_people_come_from_held_out_people():
    random = np.random.default_rng(0)
    traits, person = random.normal(size=(2, 300, 4))[0], np.repeat(np.arange(300), 6)
    y = np.c_[(traits[:, 0] + random.normal(size=300))[person] + random.normal(0, 0.1, 1800), np.ones(1800)]
    model = FCKANRegressor(random_state=0).fit(traits[person[:900]], y[:900], groups=person[:900])
    ends = model.predict_interval(traits[person[900:]])
    assert ((ends[:, 0, 0] <= y[900:, 0]) & (y[900:, 0] <= ends[:, 0, 1])).mean() == pytest.approx(
        0.9, abs=0.07
    )
    assert ends[:, 1] == pytest.approx(1)
    with pytest.raises(ValueError, match="coverage to be between 0 and 1"):
        model.predict_interval(traits, 90)


def test_held_out_rows_share_no_group_and_come_later():
    random = np.random.RandomState(0)
    groups, times = random.randint(50, size=1000), random.randint(30, size=1000).astype(float)
    for by_group, by_time in ((True, False), (False, True), (True, True)):
        holdout = Holdout(0 * groups, groups if by_group else None, times if by_time else None)
        training, held = holdout.split(0.2, random)
        assert held.mean() == pytest.approx(0.2, abs=0.06)
        assert np.isin(groups[held], groups[training]).any() != by_group
        assert (times[held].min() > times[training].max()) == by_time


@pytest.mark.parametrize("seed", range(5))
def test_early_stopping_holds_out_whole_days_and_trains_on_the_last(seed):
    random, days = np.random.RandomState(seed), np.repeat(np.arange(200.0), 5)
    training, held = Holdout(np.zeros(1000, int), times=days).for_stopping(random).split(0.15, random)
    assert held.mean() == pytest.approx(0.15, abs=0.03)
    assert not np.isin(days[held], days[training]).any()
    assert training[-25:].all()


def test_intervals_with_time_allow_for_a_level_that_keeps_changing():
    random, day, covered = np.random.default_rng(0), np.arange(600.0), []
    for seed in range(4):
        X = np.c_[day, random.normal(size=600)]
        y = X[:, 1] + random.normal(size=30).repeat(20) + random.normal(0, 0.1, 600)
        model = FCKANRegressor(random_state=seed).fit(X[:500], y[:500], time=day[:500])
        low, high = model.predict_interval(X[500:]).T
        covered.append(((low <= y[500:]) & (y[500:] <= high)).mean())
    assert np.mean(covered) > 0.8, covered


def band_width(model):
    (axes,) = model.plot(columns=["size"]).axes
    x, y = axes.collections[0].get_paths()[0].vertices.T
    return pd.Series(y).groupby(x).agg(np.ptp).median()


def test_the_band_is_labelled_and_narrows_with_the_root_of_the_rows(model):
    assert "95 % confidence" in {text.get_text() for text in model.plot().findobj(Text)}
    small = FCKANRegressor(random_state=0).fit(*stones(300, 0))
    assert band_width(small) / band_width(model) == pytest.approx(10**0.5, rel=0.3)


def test_the_plot_shows_a_blanks_effect_and_counts_the_categories_left_out():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(500), "shop": random.choice(list("abcdefghijklmnopqrst"), 500)})
    table.loc[:99, "x"] = np.nan
    x, shop = (
        FCKANRegressor(random_state=0).fit(table, table["x"].fillna(5.5)).plot(table, columns=table).axes
    )
    assert shop.get_title() == "12 of 20 categories shown"
    assert [text.get_text() for text in x.texts] == ["(empty)"]
    assert x.lines[2].get_ydata() == pytest.approx([4], abs=0.1)


@pytest.mark.parametrize("size", [-1, 20])
def test_rows_far_outside_the_data_are_named(model, size):
    table = pd.DataFrame({"size": [0.5, size, 12], "depth": 0.0}, index=list("abc"))
    with pytest.warns(TableWarning, match=f"column 'size': row 'b' lies far outside.* {size}"):
        model.predict(table)

"""Effects of single values, and of a category with a value."""

import numpy as np
import pandas as pd
import pytest

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.estimators.features import FOLDS, mean_targets
from fckan_kernels.estimators.lookups import is_lookup
from fckan_kernels.tables.columns import read_columns

from ..export.compiled import call
from ..export.test_estimators import assert_near, run_onnx


def trips(rows, seed):
    """A distance names one of 200 routes. Each route has a toll, and each carrier a rate for each week."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    distances, tolls, rates = fixed.uniform(50, 900, 200), fixed.normal(size=200), fixed.normal(size=(4, 50))
    route, carrier, week = (random.integers(count, size=rows) for count in (200, 4, 50))
    table = pd.DataFrame({"km": distances[route], "carrier": np.array(list("abcd"))[carrier], "week": week})
    table["load"] = random.normal(size=rows)
    return table, tolls[route] + rates[carrier, week] + table["load"] + random.normal(0, 0.3, rows)


@pytest.fixture(scope="module")
def model():
    return FCKANRegressor(monotonic_cst={"load": 1}, random_state=0).fit(*trips(3000, 1))


def test_a_value_and_a_pair_have_effects_that_no_curve_follows(model):
    table, y = trips(1000, 2)
    assert model.score(table, y) > 0.85  # the network alone gets 0.35
    low, high = model.predict_interval(table).T
    assert ((low <= y) & (y <= high)).mean() == pytest.approx(0.91, abs=0.04)
    assert model.explain(table[:20]).sum(axis=1).to_numpy() == pytest.approx(model.predict(table[:20]))


def test_a_new_value_or_an_empty_cell_has_no_effect_of_its_own(model):
    lookups = list(filter(is_lookup, model.features_))
    cells = np.array([[km, 1, week, 0] for km, week in ((-5, -1), (1e5, 50), (np.nan, np.nan), (901, 1e4))])
    assert lookups and not np.any([each(cells) for each in lookups])


@pytest.mark.parametrize("suffix", ["c", pytest.param("onnx", marks=pytest.mark.slow)])
def test_they_are_saved_and_exported(model, suffix, tmp_path):
    table, path = trips(1000, 2)[0], tmp_path / f"net.{suffix}"
    table.loc[0, "carrier"], table.loc[1, "km"] = "new", np.nan
    with pytest.warns(UserWarning):
        cells, expected = read_columns(model.columns_, table).astype(np.float32), model.predict(table)
    fk.save(model, tmp_path / "model")
    (fk.export_c if suffix == "c" else fk.models.export.export_onnx)(fk.load(tmp_path / "model"), path)
    found = call(path, cells, level="-O0").numpy() if suffix == "c" else run_onnx(path, cells)[0]
    assert_near(found[:, 0], expected)


def test_classes_and_counts_have_them_in_any_units():
    (table, y), (new, truth) = trips(3000, 1), trips(1000, 2)
    table["km"], new["km"] = 1e4 - table["km"] / 1e3, 1e4 - new["km"] / 1e3
    assert FCKANClassifier(random_state=0).fit(table, y > 0).score(new, truth > 0) > 0.8
    counts = np.random.default_rng(0).poisson(3 * np.exp(y / 2))
    model = FCKANRegressor(loss="poisson", random_state=0).fit(table, counts)
    assert model.predict(table).sum() == pytest.approx(counts.sum())
    assert np.corrcoef(np.log(model.predict(new)), truth)[0, 1] > 0.88


def test_noise_gets_none_and_neither_does_a_column_that_names_the_groups():
    table, y = trips(2000, 1)
    noise = np.random.default_rng(0).normal(size=len(y))
    assert not any(map(is_lookup, FCKANRegressor(random_state=0).fit(table, table["load"] + noise).features_))
    grouped = FCKANRegressor(random_state=0).fit(table, y, groups="km")
    assert {each.columns[0] for each in filter(is_lookup, grouped.features_)} == {2}


def test_a_mean_target_does_not_show_which_span_of_time_its_row_is_from():
    folds = np.repeat(np.arange(FOLDS), 200)
    unseen = mean_targets(np.arange(1000) % 2, 2, folds.astype(float), np.ones(1000), folds)[1]
    assert unseen == pytest.approx(0, abs=1e-9)

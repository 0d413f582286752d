"""Holidays, and small differences between columns."""

import numpy as np
import pandas as pd
import pytest

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANRegressor
from fckan_kernels.tables.columns import read_columns

from ..export.compiled import call
from ..export.test_estimators import assert_near, run_onnx


def parts(start, years, seed):
    """Parts that are scrapped for being out of round, and on two days of each year."""
    days, random = pd.date_range(start, periods=365 * years), np.random.default_rng(seed)
    width, skew = random.uniform(4, 9, len(days)), random.normal(size=len(days))
    table = pd.DataFrame({"width": width, "height": width + 0.05 * skew}).astype(np.float32).astype(float)
    y = abs(skew) + 5 * days.strftime("%m-%d").isin(["12-25", "02-28"]) + random.normal(0, 0.1, len(days))
    return table.assign(day=days), y


@pytest.fixture(scope="module")
def model():
    return FCKANRegressor(random_state=0).fit(*parts("2010-01-01", 6, 0))


def test_a_difference_and_a_holiday_are_forecast(model):
    table, y = parts("2016-01-01", 1, 1)
    assert model.score(table, y) > 0.9
    assert model.explain(table).sum(axis=1).to_numpy() == pytest.approx(model.predict(table))


@pytest.mark.parametrize("suffix", ["c", pytest.param("onnx", marks=pytest.mark.slow)])
def test_they_are_saved_and_exported(model, suffix, tmp_path):
    table, path = parts("2016-01-01", 1, 1)[0], tmp_path / f"net.{suffix}"
    cells = read_columns(model.columns_, table).astype(np.float32)
    fk.save(model, tmp_path / "model")
    (fk.export_c if suffix == "c" else fk.models.export.export_onnx)(fk.load(tmp_path / "model"), path)
    found = call(path, cells, level="-O0").numpy() if suffix == "c" else run_onnx(path, cells)[0]
    assert_near(found[:, 0], model.predict(table))


def test_the_network_reads_a_spectrum_as_its_components():
    random, wavelengths = np.random.default_rng(0), np.linspace(0, 1, 60)
    amounts = random.normal(size=(600, 3))
    shapes = [20 + 0 * wavelengths, np.sin(3 * wavelengths), 0.3 * np.cos(9 * wavelengths)]
    X, y = amounts @ shapes + random.normal(0, 0.01, (600, 60)), amounts[:, 1] + abs(amounts[:, 2])
    model = FCKANRegressor(random_state=0).fit(X[:300], y[:300])
    assert all(each.mixture for each in model.features_[: model.model_.in_features])
    assert model.score(X[300:], y[300:]) > 0.95  # a linear model gets 0.73

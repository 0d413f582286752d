"""Constraints hold for every row and past the data, even against the evidence."""

import numpy as np
import pandas as pd
import pytest

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor

pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.estimators.TableWarning")


def loans(rows=600):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows)),
            "age": random.uniform(20, 80, rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "job": random.choice(list("abc"), rows),
        }
    )
    wiggles = np.sin(2 * np.log(table["income"].fillna(1))) + np.sin(table["day"].dt.dayofyear / 58)
    return table, wiggles * (1 + (table["job"] == "a")) + np.cos(table["age"] / 8)


def steps(predict, table, name, values):
    return np.diff([predict(table[:40].assign(**{name: value})) for value in values], axis=0)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (FCKANClassifier, {}),
        (FCKANRegressor, {"loss": "gamma"}),
        (
            FCKANRegressor,
            {"hidden_layer_sizes": (4, 3), "functions": ("bs", "rbf"), "grid_size": [3, 5, 4, 2]},
        ),
        (FCKANRegressor, {"hidden_layer_sizes": (), "functions": "bs"}),
    ],
)
def test_constraints_hold_everywhere_and_survive_pruning_and_saving(kind, settings, tmp_path):
    table, y = loans()
    model = kind(monotonic_cst={"income": -1, "day": 1}, random_state=0, **settings)
    fk.save(
        model.fit(table, y > 0 if kind is FCKANClassifier else np.exp(y)).prune(threshold=0.2),
        tmp_path / "model",
    )
    for each in (model, fk.load(tmp_path / "model")):
        predict = getattr(each, "decision_function", each.predict)
        assert steps(predict, table, "income", [-1e9, 0, *np.geomspace(10, 1e9, 25)]).max() < 1e-12
        assert steps(predict, table, "day", pd.date_range("2019", "2024", 20)).min() > -1e-12


def test_a_constrained_column_still_interacts():
    X = np.random.default_rng(0).random((1200, 3))
    y = X[:, 0] * (1 + np.sin(6 * X[:, 1])) - X[:, 2] ** 2
    model = FCKANRegressor(monotonic_cst=[1, 0, -1], random_state=0).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"job": 1}}, "column 'job': expected numbers or dates"),
        ({"monotonic_cst": {"pay": 1}}, "got 'pay'"),
        ({"monotonic_cst": {"age": 2}}, "1, -1 or 0"),
        ({"monotonic_cst": [1]}, "each of 4 columns"),
        ({"combine": "product"}, "combine='sum' or 'mean'"),
        ({"functions": "dog"}, "'bs' among the functions"),
        ({"hidden_layer_sizes": [(2, 1)]}, "no product nodes"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        FCKANRegressor(**{"monotonic_cst": {"age": 1}} | settings).fit(*loans(30))


def test_three_classes_have_no_direction():
    with pytest.raises(ValueError, match="two classes with monotonic_cst, got 3"):
        FCKANClassifier(monotonic_cst={"age": 1}).fit(loans(30)[0], np.arange(30) % 3)

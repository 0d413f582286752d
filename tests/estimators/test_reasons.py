"""The parts of a prediction, and the columns that act together."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(-1, 1, (800, 4)), np.arange(800)[::-1], list("abcd"))
    table["kind"] = random.choice(["x", "y", None], 800)
    return table, 2 * table["a"] * table["b"] + table["c"] ** 2 + (table["kind"] == "x")


def test_parts_are_each_columns_own_and_do_not_depend_on_the_other_rows(data):
    table, y = data
    model = FCKANRegressor(random_state=0).fit(table, y)
    parts = model.explain(table)
    assert list(parts) == ["baseline", *table] and parts.index.equals(table.index)
    assert parts["baseline"].to_numpy() == pytest.approx(y.mean(), abs=0.05)
    expected = {"a": table["a"] * table["b"], "c": table["c"] ** 2 - 1 / 3, "d": 0}
    assert all((parts[name] - each).abs().mean() < 0.04 for name, each in expected.items())
    assert model.explain(table[5:6]).to_numpy() == pytest.approx(parts[5:6].to_numpy(), abs=1e-12)
    pairs = model.interactions()
    assert pairs.index[0] == ("a", "b") and pairs.iloc[0] > 10 * pairs.iloc[1]


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_parts_add_up_to_a_prediction_or_its_log(data, loss):
    table, y = data
    model = FCKANRegressor(loss=loss, max_iter=5, random_state=0).fit(table, np.c_[y.abs(), y.clip(lower=0)])
    found = model.predict(table)[:, 1]
    expected = np.log(found) if loss == "poisson" else found
    assert model.explain(table, "y2").sum(axis=1).to_numpy() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_parts_add_up_to_the_log_odds(data, classes):
    table, y = data[0][:200], pd.qcut(data[1][:200], classes, list("uvw")[:classes])
    model = FCKANClassifier(max_iter=5, random_state=0).fit(table, y)
    odds = logit(model.predict_proba(table))
    assert model.explain(table).sum(axis=1).to_numpy() == pytest.approx(
        odds[:, 1] if classes == 2 else odds.max(1)
    )
    assert model.explain(table, "u").sum(axis=1).to_numpy() == pytest.approx(odds[:, 0])
    with pytest.raises(ValueError, match="expected output to be among 'u'"):
        model.explain(table, "z")

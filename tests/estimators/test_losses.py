"""Counts, amounts, outliers and unequal classes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance, r2_score, recall_score

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor, TableWarning
from fckan_kernels.estimators.losses import Tweedie

from ..export.compiled import call

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_rate_is_learned_with_exposure_as_the_weight(random, loss, tmp_path):
    X, years = random.uniform(-1, 1, (3000, 2)), random.uniform(0.01, 2, 3000) ** 2
    rate = np.exp(np.cos(3 * X[:, 0]) + 2 * X[:, 1])
    claims = random.poisson(rate * years)
    totals = {
        "poisson": claims,
        "gamma": random.gamma(1 + 2 * years, rate * years / (1 + 2 * years)),
        "tweedie": random.gamma(2 * claims, 0.5),
    }[loss]
    model = FCKANRegressor(loss=loss, random_state=0).fit(X, 1e6 * totals / years, years)
    found = model.predict(X)
    assert found @ years == pytest.approx(1e6 * totals.sum())
    assert r2_score(np.log(rate), np.log(found / 1e6)) > 0.98  # a log-linear model gets 0.73
    fk.save(model.set_params(loss="huber"), tmp_path / "model")
    for twin in (fk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (twin.predict(X) == found).all()


def test_a_misplaced_decimal_point_cannot_explode_a_logarithm(random, tmp_path):
    X = random.uniform(1, 2, (300, 1)).astype(np.float32)
    model = FCKANRegressor(3, loss="gamma", max_iter=20, random_state=0).fit(X, np.exp(3 * X[:, 0]))
    fk.save(model, tmp_path / "model")
    fk.export_c(fk.load(tmp_path / "model"), tmp_path / "net.c")
    slips, usual = np.float32([[-15], [15]]), model.predict(X)
    with pytest.warns(TableWarning, match="far outside"):
        found = model.predict(slips)
    assert found == pytest.approx([usual.min() / 4, usual.max() * 4])
    assert call(tmp_path / "net.c", slips, level="-O0")[:, 0].numpy() == pytest.approx(found, rel=1e-5)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_linear_part_nears_the_least_deviance_of_very_skewed_amounts(random, power):
    x = np.c_[np.ones(2000), random.normal(size=2000)]
    y = np.exp(x[:, 1:] + random.normal(0, 2, (2000, 1)))
    y, weights, outputs = y / y.mean(), np.ones(2000), None
    loss = Tweedie(power, y, weights)
    for _ in range(loss.solves):
        targets, shares = loss.least_squares(outputs, y, weights)
        outputs = LinearRegression().fit(x, targets, shares).predict(x)
    best = TweedieRegressor(power=power, alpha=0).fit(x[:, 1:], y[:, 0]).predict(x[:, 1:])
    found, least = (mean_tweedie_deviance(y, each, power=power) for each in (np.exp(outputs), best))
    assert found < 1.01 * least


@pytest.mark.parametrize("size", [10, 1e5])
def test_hubers_loss_discounts_wrong_rows(random, size):
    X = random.uniform(-1, 1, (1000, 2))
    truth = np.sin(4 * X[:, 0]) + X[:, 1]
    y = truth + random.normal(0, 0.1, 1000) + size * (random.random(1000) < 0.1)
    assert FCKANRegressor(loss="huber", random_state=0).fit(X, y).score(X, truth) > 0.98


def test_only_a_target_that_is_never_negative_gets_no_negative_prediction(random):
    X = random.normal(size=(500, 3))
    y = np.c_[random.poisson(np.exp(X[:, 0] - 1)), X[:, 0]]
    found = FCKANRegressor(random_state=0).fit(X, y).predict(X)
    assert found[:, 0].min() == 0 > found[:, 1].min()
    assert found.sum(0) == pytest.approx(y.sum(0))


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 15}])
def test_class_weights_find_a_rare_class(random, class_weight, tmp_path):
    X = random.normal(size=(1000, 2))
    y = np.where(X[:, 0] + random.normal(size=1000) > 2.2, "rare", "usual")
    model = FCKANClassifier(class_weight=class_weight, random_state=0).fit(X, y)
    assert recall_score(y, model.predict(X), average=None).min() > 0.7
    fk.save(model, tmp_path / "model")
    assert fk.load(tmp_path / "model").get_params() == model.get_params()


@pytest.mark.parametrize("chosen", [["zip"], [1], [False, True]])
def test_numbers_are_read_as_categories_on_request(random, chosen):
    table = pd.DataFrame({"x": random.random(1000), "zip": random.integers(100, 160, 1000)})
    y = table["x"] + np.sin(table["zip"] ** 2)
    model = FCKANRegressor(categorical_features=chosen, random_state=0).fit(table, y)
    assert model.score(table.astype(float), y) > 0.97
    assert table["zip"].dtype.kind == "i"


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -1], "column 'y', row 1: expected a target of at least 0"),
        ({"loss": "poisson"}, [0, 0], "above 0"),
        ({"loss": "gamma"}, [0, 1], "row 0: .*tweedie loss takes zeros"),
        ({"loss": "tweedie", "power": 3}, [0, 1], "'power' parameter"),
        ({"loss": "hinge"}, [0, 1], "expected loss to be one of"),
        ({"categorical_features": ["zip"]}, [0, 1], "categorical_features to name columns"),
    ],
)
def test_what_does_not_suit_the_loss_is_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        FCKANRegressor(**settings).fit([[0], [1]], y)

"""Tables with gaps, text and dates: fitting them, seeing inside, and saving."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.feature_selection import SelectFromModel

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor, TableWarning
from fckan_kernels.functions import BSpline

from ..stored.write import table as stored_table

AREA = r"area $\frac{m^2$, which is measured at the outer walls"
PRICES = {"north": 0.0, "south": 3.0, "=east": -2.0}


def holds_number(content, number):
    """Whether any eight bytes are this float64, but for its last bits, which differ between processors."""
    floats = (np.frombuffer(content, "<f8", (len(content) - start) // 8, start) for start in range(8))
    with np.errstate(all="ignore"):
        return any((abs(each - number) <= 1e-14 * abs(number)).any() for each in floats)


def houses(rows, seed):
    random = np.random.default_rng(seed)
    days = random.integers(0, 1500, rows)
    table = pd.DataFrame(
        {
            AREA: random.uniform(30, 200, rows),
            "side": random.choice(list(PRICES), rows),
            "garden": random.random(rows) < 0.3,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "owner": [f"owner {seed}-{k}" for k in range(rows)],
            "noise": random.normal(size=rows),
        }
    )
    y = table[AREA] / 20 + table["side"].map(PRICES) + 2 * table["garden"] + days / 500
    y += np.sin(days * 2 * np.pi / 365.25)
    gaps = random.random(rows) < 0.1
    table.loc[gaps, "noise"], table.loc[0, "sold"] = np.nan, pd.NaT
    return table, (y + 1.5 * gaps).rename("price")


@pytest.fixture(scope="module")
def model():
    with pytest.warns(TableWarning, match="names or ids.*'owner'"):
        return FCKANRegressor(random_state=0).fit(*houses(400, 0))


def test_every_kind_of_column_is_learned_from(model):
    table, y = houses(300, 1)
    assert model.score(table[1:], y[1:]) > 0.995


@pytest.mark.parametrize(
    "stored",
    [
        lambda dates: dates.dt.as_unit("s"),
        lambda dates: dates.dt.as_unit("ns"),
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
        lambda dates: dates.dt.strftime("%d.%m.%Y"),
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.to_period("D"),
        lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ],
)
def test_a_date_is_the_same_however_it_is_stored(model, stored):
    table = houses(20, 1)[0]
    assert (model.predict(table.assign(sold=stored(table["sold"]))) == model.predict(table)).all()


def test_an_unseen_category_is_an_average_one_and_is_reported(model):
    table = houses(20, 1)[0]
    with pytest.warns(TableWarning, match="column 'side'.* 20 rows.*'west'"):
        found = model.predict(table.assign(side="west"))
    assert found == pytest.approx(np.mean([model.predict(table.assign(side=s)) for s in PRICES], 0), abs=0.5)


def test_a_gap_where_training_had_none_is_filled_and_reported(model):
    table = houses(3, 1)[0]
    with pytest.warns(TableWarning, match="empty cells of 'garden'"):
        assert (model.predict(table.assign(garden=None)) == model.predict(table.assign(garden=False))).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": ["1", "2", "many"]}, "column 'noise', row 2: .*'many'"),
        ({"sold": [1, 2, 3]}, "column 'sold', row 0: expected a date"),
        ({"noise": pd.Timestamp("2020-01-01")}, "column 'noise', row 0: expected a plain number"),
    ],
)
def test_a_cell_of_the_wrong_kind_is_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(houses(3, 1)[0].assign(**change))


def test_hundreds_of_categories_are_learned_and_hundreds_of_useless_ones_are_not():
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 200, (3000, 2)), random.normal(size=200)
    table = pd.DataFrame(codes, columns=["shop", "clerk"]).astype("category")
    y = effects[codes[:, 0]] + random.normal(0, 0.3, 3000)
    assert FCKANRegressor(random_state=0).fit(table[:2500], y[:2500]).score(table[2500:], y[2500:]) > 0.88


def test_importances_rank_the_columns_and_select_them(model):
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares[AREA] > shares["side"] > shares["garden"] > shares["noise"] > shares["owner"] == 0
    X = np.random.default_rng(0).uniform(-1, 1, (200, 4))
    selector = SelectFromModel(FCKANRegressor(random_state=0)).fit(X, X[:, 1] * X[:, 3])
    assert selector.get_support().tolist() == [False, True, False, True]


def test_the_plot_shows_each_effect_in_the_users_units(model):
    figure = model.plot()
    figure.draw_without_rendering()  # a name that was read as TeX would raise here
    panels = {" ".join(axes.get_xlabel().split()): axes for axes in figure.axes}
    assert list(panels)[:2] == [AREA, "side"]
    assert "owner" not in panels
    assert len({axes.get_ylim() for axes in figure.axes}) == 1
    x, y = panels[AREA].lines[1].get_data()
    assert np.polyfit(x, y, 1)[0] == pytest.approx(1 / 20, rel=0.03)
    labels = [label.get_text() for label in panels["side"].get_xticklabels()]
    effects = dict(zip(labels, panels["side"].lines[1].get_ydata(), strict=True))
    assert {side: each - effects["north"] for side, each in effects.items()} == pytest.approx(PRICES, abs=0.1)


def test_a_file_and_a_pickle_give_the_same_estimator_and_hold_no_row(model, tmp_path):
    fk.save(model, tmp_path / "model")
    table, training = houses(50, 1)[0], houses(400, 0)[0]
    for twin in (fk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (twin.predict(table) == model.predict(table)).all()
        assert (twin.feature_importances_ == model.feature_importances_).all()
        assert twin.get_params() == model.get_params()
    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert b"owner 0-" not in content
        assert not any(holds_number(content, cell) for cell in training[AREA].to_numpy())


@pytest.mark.parametrize("labels", [["low", "mid", "top"], [False, True, True], [[0, 1], [1, 1], [1, 0]]])
def test_a_saved_classifier_keeps_its_labels_and_settings(labels, tmp_path):
    table, y = houses(90, 0)
    y = np.array(labels)[pd.qcut(y, 3, labels=False)]
    model = FCKANClassifier([(2, 1)], functions=(BSpline(4), "dog"), max_iter=5, random_state=0)
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        fk.save(model.fit(table, y), tmp_path / "model")
    twin = fk.load(tmp_path / "model")
    assert (twin.predict_proba(table) == model.predict_proba(table)).all()
    np.testing.assert_array_equal(twin.predict(table), model.predict(table), strict=True)
    assert repr(twin) == repr(model)
    texts = {text.get_text().replace("\n", " ") for text in twin.plot(columns=["garden"]).findobj(Text)}
    assert any(text.startswith("Change in probability") for text in texts)


def test_a_pickle_from_the_first_release_loses_its_rows_and_gains_a_file(tmp_path):
    old = (Path(__file__).parents[1] / "stored/format1/regressor.pickle").read_bytes()
    model, (table, _) = pickle.loads(old), stored_table(60)
    cells = table["mass"].to_numpy()[1:]  # the first is 1
    assert all(holds_number(old, cell) for cell in cells)
    assert not any(holds_number(pickle.dumps(model), cell) for cell in cells)
    fk.save(model, tmp_path / "model")
    assert (fk.load(tmp_path / "model").predict(table) == model.predict(table)).all()
    assert len(model.plot().axes) == 3

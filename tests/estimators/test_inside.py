"""Formulas, plots and pruning in the user's own terms."""

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib.text import Text
from sklearn.metrics import r2_score

from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.estimators.readable_sum import readable_sum

pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.FormulaWarning")


def values(found, table):
    """The expressions on raw columns, by sympy alone."""
    assert [symbol.name for symbol in found.symbols] == list(table)
    return [sympy.lambdify(found.symbols, each, dummify=True)(*table.to_numpy().T) for each in found]


@pytest.fixture(scope="module")
def energy():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"mass_kg": random.uniform(800, 2000, 400), "speed ($v$)": random.uniform(5, 40, 400)}
    )
    y = table["mass_kg"] * table["speed ($v$)"] ** 2 / 2
    # A given grid keeps the wide network from Adam, which has something to prune.
    return FCKANRegressor(grid_size=14, random_state=0).fit(table, y), table, y


def test_the_formula_is_short_and_knows_its_error(energy):
    model, table, _ = energy
    found = model.formula()
    error = values(found, table)[0] - model.predict(table)
    assert np.sqrt(np.mean(error**2)) == pytest.approx(found.rmse[0], rel=0.5)  # measured on other rows
    assert found.relative_error[0] < 0.02
    assert sympy.count_ops(found[0]) < 25


def test_given_the_targets_the_formula_is_the_law(energy):
    model, table, y = energy
    assert values(model.formula(table, y), table)[0] == pytest.approx(y.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("method", ["short", "edges"])
def test_the_formula_covers_log_scales_constants_and_outliers(method):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"dose": random.lognormal(5, 2, 300), "age": random.uniform(20, 80, 300), "site": 4.0}
    )
    y = np.stack([1000 + 30 * np.log(table["dose"]) + 2 * table["age"], np.full(300, 7.0)], 1)
    table.loc[0, "age"] = 9999
    model = FCKANRegressor((), functions="bs", random_state=0).fit(table, y)
    first, second = values(model.formula(method=method), table[1:])
    assert r2_score(y[1:, 0], first) > 0.999
    assert second == pytest.approx(7)


def test_a_table_with_no_law_gets_a_readable_sum_that_beats_a_line():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(1, 9, (400, 5)), columns=list("abcde"))
    y = (
        5.3 * np.log(table.a)
        + 2.2 * table.b / table.c
        - 1.3 * table.d
        + 0.7 * table.e
        + 2 * random.standard_normal(400)
    )
    found = FCKANRegressor((), random_state=0).fit(table, y).formula(table, y)
    assert {"log(a)", "b/c", "d"} <= set(map(str, found[0].as_coefficients_dict()))
    assert found.trusted == [False] and "is closer than a linear model" in found.verdicts[0]
    assert found.rmse[0] == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_a_sum_on_few_rows_is_short_and_does_not_flatter_itself(seed):
    random, names = np.random.default_rng(seed), sympy.symbols("a:h")
    x = random.uniform(1, 9, (80, 8))
    found = readable_sum(x, 3 * x[:, 0] / x[:, 1] + 2 * random.standard_normal(80), names, 0.01)
    assert set(found.expression.as_coefficients_dict()) - {1} == {names[0] / names[1]}
    noise = readable_sum(x, random.standard_normal(80), names, 0.01)
    assert len(noise.expression.free_symbols) <= 2 and noise.error > 0.9


@pytest.mark.parametrize("row", range(3))
def test_one_wrong_cell_does_not_spoil_a_sum(row):
    random, (a, b, c) = np.random.default_rng(0), sympy.symbols("a:c")
    x = random.uniform(1, 9, (7000, 3))
    x[:, 2] = x[:, 1] + random.normal(0, 0.2, 7000)
    y = x[:, 0] * x[:, 1] + random.normal(0, 3, 7000)
    x[row, 1] = 900
    found = readable_sum(x, y, (a, b, c), 0.01)
    assert a * c in found.expression.as_coefficients_dict()
    assert found.error < 0.6 * found.linear_error


def test_a_classifiers_formula_is_its_log_odds():
    table = pd.DataFrame({"kelvin": np.random.default_rng(0).uniform(250, 300, 200)})
    model = FCKANClassifier(random_state=0).fit(table, np.where(table["kelvin"] > 273, "water", "ice"))
    assert r2_score(model.decision_function(table), values(model.formula(), table)[0]) > 0.99


def test_the_network_plot_names_the_columns(energy):
    model, table, _ = energy
    assert set(table) <= {text.get_text() for text in model.plot_network().findobj(Text)}


def test_pruning_gives_a_narrower_copy_that_still_fits(energy):
    model, table, y = energy
    before, small = model.predict(table), model.prune()
    sizes = [sum(each.numel() for each in one.model_.parameters()) for one in (small, model)]
    assert sizes[0] < sizes[1]
    assert small.score(table, y) > 0.99
    assert (model.predict(table) == before).all()


def test_sparsity_leaves_fewer_nodes(energy):
    model, table, y = energy
    sparse = FCKANRegressor(sparsity=1e-2, max_iter=20, random_state=0).fit(table, y).prune()
    nodes = [sum(block.out_features for block in one.model_.blocks()) for one in (sparse, model.prune())]
    assert nodes[0] < nodes[1]
    assert sparse.score(table, y) > 0.98

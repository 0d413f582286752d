import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
import torch

import fckan_kernels as fk
from bench import recovery
from fckan_kernels.tables.columns import TableWarning

x1, x2, x3 = sympy.symbols("x1:4")
pytestmark = pytest.mark.filterwarnings("error::fckan_kernels.FormulaWarning", "error::RuntimeWarning")


@pytest.fixture
def draw():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("formula", "ranges"),
    [
        ("x1*sin(20*pi*x1)", [[0, 1]]),
        ("exp(-0.3*x1)*cos(2*x1)", [[0, 10]]),
        ("x1*x2*x3*x4", [[-1, 1]] * 4),
        ("x1*x2 - 8*x3/3", [[-20, 20]] * 3),
        ("1/x1", [[0, 100], [1, 5]]),
        ("x1/sqrt(1 - x2**2/x3**2)", [[1, 5], [1, 2], [3, 10]]),
        ("sin(5*x1) + cos(3*x1)", [[-2, 0]]),
        ("sin(1.7*x1)*cos(0.8*x2)", [[-3, 3]] * 2),
        ("x1**7 - 2*x1**4 + x1/3", [[-2, 2]]),
        ("sin(1.3*x1**2) + 2", [[-3, 3]]),
        ("log(x1) - 3*log(1 + x2**2)", [[1, 3]] * 2),
        ("log(x1**2 + 1.7*x2)", [[1, 3]] * 2),
        ("x1*sqrt(x2**2 + x3**2)", [[0.1, 10, "log signed"]] * 3),
        ("x1*x2/(x1**2 - x3)", [[0.1, 10, "log signed"]] * 3),
        ("log(2*x1 + 1) - 2*log(x2 + 3)", [[0, 5], [1, 9]]),
        ("log(3*x1**3/(exp(1.7*x1/x2) - 1))", [[1, 4]] * 2),
        ("log(x1**3/(exp(x1/x2) - 1))", [[1, 5]] * 2),
        ("x2*(exp(-0.2*x1) - exp(-1.5*x1))", [[0.1, 12], [10, 500]]),
        ("exp(16.3 - 3816/(x1 - 46.1))", [[280, 440]]),
        ("sin(x1 + x2) + (x1 - x2)**2 - 1.5*x1 + 2.5*x2 + 1", [[-1.5, 4], [-3, 4]]),
        ("x1*x2/((x3 - x4)**2 + (x5 + x6)**2)", [[1, 100, "log"]] * 2 + [[0.1, 10, "log signed"]] * 4),
        ("sqrt((x1 + 2*x2)/(x1**2 + x1*x2 - 0.3*x2**2))", [[4, 9], [1, 5]]),
        ("sqrt(x1*(1 + sin(x2))/(3 - 2*sin(x2)))", [[1, 10], [0.1, 1.4]]),
        ("(x1 - 2)*(x2 + 1) + x1*cos(1.5*x2 + 1)", [[0, 5]] * 2),
        ("x1/(x2*x3**2)", [[1, 10], [8.854e-12, 8.85400001e-12], [0.1, 2]]),
        pytest.param("sqrt((x1 - x2)**2 + (x3 - x4)**2)", [[1, 5]] * 4, marks=pytest.mark.slow),
    ],
)
def test_a_law_is_recovered_and_trusted(formula, ranges):
    found, right, _ = recovery.attempt({"formula": formula, "ranges": ranges})
    assert right and found.trusted == [True] and found.held_out_error[0] < 1e-6


def test_laws_are_recovered_through_noise_as_often_as_the_docs_say():
    laws = [law for law in recovery.read_laws() if len(law["ranges"]) <= 3][-6:]  # all 32 take a minute
    attempts = [recovery.attempt(law, 0.02, rows=200) for law in laws]
    right, trusted = np.array([(right, found.trusted[0]) for found, right, _ in attempts]).T
    assert right.mean() >= 0.88 and right[trusted].all() and trusted[right].mean() > 0.5


def test_two_decays_are_told_apart_through_noise(draw):
    t = draw.uniform(0, 1000, 200)
    y = (3 * np.exp(-t / 40) + np.exp(-t / 400)) * (1 + 0.02 * draw.normal(size=200))
    rates = sorted(float(each.args[0].coeff(x1)) for each in fk.discover(t, y)[0].atoms(sympy.exp))
    assert rates == pytest.approx([-1 / 40, -1 / 400], rel=0.05)


def test_two_decays_are_found_in_years_that_end_before_their_round_origin(draw):
    def law(years):
        return 3 * np.exp(-2.5 * (years - 2000)) + np.exp(-0.25 * (years - 2000))

    years, later = draw.uniform(2000.5, 2010, 80), np.linspace(2000, 2030, 7)
    assert fk.discover(years, law(years)).evaluate(later)[:, 0] == pytest.approx(law(later), rel=1e-4)


def test_a_ratio_is_found_in_factors_where_its_coefficients_would_not_fit_float64(draw):
    u = draw.uniform(0.5, 4, 100)
    y = u**2 / (1 + u) ** 2
    assert fk.discover(1e200 * u, y).evaluate(1e200 * u)[:, 0] == pytest.approx(y, rel=1e-5)


def test_the_exponential_of_a_ratio_whose_coefficients_do_not_fit_float64_is_approximated(draw):
    u = draw.uniform(0.5, 4, 100)
    y = np.exp((1 + u) / (u**2 + 3 * u**3))
    with pytest.warns(fk.FormulaWarning, match="approximation"):
        found = fk.discover(1e200 * u, y)
    assert abs(found.evaluate(1e200 * u)[:, 0] - y).max() < 0.05 * y.std()


def test_the_logarithm_of_a_spectrum_is_found_through_noise_where_its_exponential_overflows(draw):
    def law(x):
        ratio = 4.8e-11 * x[:, 0] / x[:, 1]
        return np.log(1.5e-50 * x[:, 0] ** 3 / -np.expm1(-ratio)) - ratio

    x = 10 ** draw.uniform([9, 2], [16, 3.8], (1300, 2))
    found = fk.discover(x[:300], law(x[:300]) + 0.1 * draw.normal(size=300))
    assert abs(found.evaluate(x[300:])[:, 0] - law(x[300:])).max() < 0.15 and found[0].has(sympy.exp)


def test_a_polynomial_with_whole_coefficients_is_found_through_noise_and_is_defined_at_zero():
    law = {"formula": "3*x1**5 + x1**3 - 2*x1**2 + x1", "ranges": [[0, 1]]}
    found, right, _ = recovery.attempt(law, 0.02, rows=200)
    assert right and found[0].is_polynomial() and found.evaluate(np.zeros(1)) == 0


def test_the_plainest_form_is_printed_and_evaluates_as_printed(draw):
    x = draw.uniform(-3, -1, (60, 2))
    assert fk.discover(x, np.sqrt(x[:, 0] * x[:, 1])) == [sympy.sqrt(x1 * x2)]
    assert fk.discover(-x, (-x[:, 0]) ** -x[:, 1]) == [x1**x2]


def test_a_raw_table_in_any_units_with_the_generators_left_alone(draw):
    table = pd.DataFrame({"mass (kg)": draw.uniform(500, 3000, 200), "v": draw.uniform(5e-9, 3e-8, 200)})
    state, y = torch.get_rng_state(), table["mass (kg)"] * table.v**2 / 2
    found = pickle.loads(pickle.dumps(fk.discover(table, y)))
    assert found == [sympy.Symbol("mass (kg)") * sympy.Symbol("v") ** 2 / 2]
    np.testing.assert_allclose(found.evaluate(table[["v", "mass (kg)"]])[:, 0], y)
    assert torch.get_rng_state().equal(state)


def test_odd_names_print_as_one_name(draw):
    x = draw.uniform(1, 2, (50, 3))
    found = fk.discover(x, x[:, 0] * x[:, 2] / x[:, 1], names=["a-b", "c d_%", "kcal"])
    assert str(found[0]) == found.text()[0] == "`a-b`*kcal/`c d_%`"
    assert found.latex() == [r"\frac{\text{a-b} \text{kcal}}{\text{c d\_\%}}"]
    assert fk.from_formula(found.text(), x, names=["a-b", "c d_%", "kcal"])(
        torch.ones(3)
    ).item() == pytest.approx(1)


def test_relative_noise_leaves_the_law_and_its_constant_has_a_standard_error(draw):
    n, t, v = draw.uniform([1, 250, 0.01], [5, 500, 0.1], (400, 3)).T
    y = 8.314 * n * t / v * (1 + 0.01 * draw.standard_normal(400))
    found = fk.discover(np.stack([n, t, v], 1), y)
    (constant,) = found.constants
    assert found == [constant.value * x1 * x2 / x3] and found.trusted == [True]
    assert constant.standard_error == pytest.approx(8.314 * 0.01 / 20, rel=0.2)
    assert abs(constant.value - 8.314) < 4 * constant.standard_error
    assert "looks like the law" in str(found) and "held-out" in str(found)
    sizes = [each.size for each in found.candidates]
    assert sizes == sorted(set(sizes)) and found[0] in [each.expression for each in found.candidates]


def test_few_noisy_rows_do_not_claim_a_small_error(draw):
    x = draw.uniform(0, 1, (15, 2))
    with pytest.warns(fk.FormulaWarning, match="approximation"):
        found = fk.discover(x, x[:, 0] + 0.3 * draw.standard_normal(15), functions=[])
    assert found.trusted == [False] and found.rmse[0] > 0.15


def test_functions_and_size_are_limited_and_the_misfit_is_told(draw):
    x = draw.uniform(0, 3, 40)
    with pytest.warns(fk.FormulaWarning, match="is an approximation"):
        found = fk.discover(x, np.sin(x), functions=["exp"], max_size=5)
    for each in found.candidates:
        assert each.size <= 5 and {type(f) for f in each.expression.atoms(sympy.Function)} <= {sympy.exp}


def test_spoilt_rows_are_left_out_by_a_weight_or_a_mask(draw):
    x, spoilt = draw.uniform(1, 2, (60, 2)), np.arange(60) % 4 == 0
    y = np.where(spoilt, 99, x[:, 0] / x[:, 1])
    assert fk.discover(x, y, weights=~spoilt) == [x1 / x2]
    with pytest.warns(TableWarning, match="left out 15 of 60 rows"):
        assert fk.discover(x, np.ma.array(y, mask=spoilt)) == [x1 / x2]


def test_categories_booleans_and_dates(draw):
    days = draw.integers(0, 700, 120)
    table = pd.DataFrame({"kind": draw.choice(["p", "p", "q"], 120), "on": draw.random(120) < 0.5})
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    y = 3 * (table.kind == "q") + 2 * table.on + days / 100
    found = fk.discover(table, y)
    assert {each.name for each in found[0].free_symbols} == {"kind_q", "on", "when"}
    np.testing.assert_allclose(found.evaluate(table.iloc[:, ::-1])[:, 0], y, atol=1e-4)


def test_a_unit_changes_no_law(draw):
    x = draw.uniform(1, 3, (100, 2))
    y = x[:, 0] / (2.7 + x[:, 1])
    for units in ([1, 1], [1e-9, 4e5]):
        found = fk.discover(x * units, 7e3 * y)
        assert found.trusted == [True]
        np.testing.assert_allclose(found.evaluate(np.array([[30, 50]]) * units), 7e3 * 30 / 52.7, rtol=1e-5)


def test_each_output_has_its_formula_whatever_its_offset(draw):
    x = draw.uniform(1, 3, (100, 2))
    y = np.stack([np.exp(-x[:, 0] / x[:, 1]), 300 + x[:, 0] * x[:, 1], np.full(100, 3), np.zeros(100)], 1)
    assert fk.discover(x, y) == [sympy.exp(-x1 / x2), 300 + x1 * x2, 3, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(4)}, "y to have 10 rows"),
        ({"y": pd.Series(["a"] * 10, name="kind")}, "column 'kind'"),
        ({"x": pd.DataFrame({"far": [np.inf] * 10})}, "column 'far'"),
        ({"weights": -np.ones(10)}, "weights"),
        ({"weights": np.zeros(10)}, "at least 4 complete rows"),
        ({"functions": ["zeta"]}, "zeta"),
        ({"max_size": 0}, "max_size"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        fk.discover(**{"x": np.ones((10, 2)), "y": np.ones(10)} | change)

"""The formula of a table that follows no law."""

import numpy as np
import pytest
import sympy

from fckan_kernels.estimators import FCKANRegressor
from fckan_kernels.estimators.readable_sum import readable_sum

NAMES = a, b, c, d, e = sympy.symbols("a:e")
pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.FormulaWarning")


@pytest.fixture
def draw():
    return np.random.default_rng(0)


def test_replicates_of_unrelated_points_give_no_useful_sum(draw):
    x, y = draw.standard_normal((40, 5)).repeat(5, 0), draw.standard_normal(40).repeat(5)
    found = readable_sum(x, y + 0.05 * draw.standard_normal(200), NAMES, 0.01)
    assert found.error > 0.9 and len(found.expression.free_symbols) <= 2


def test_replicates_of_a_curve_give_its_term(draw):
    x = draw.uniform(1, 9, (40, 5)).repeat(5, 0)
    found = readable_sum(x, 3 * x[:, 0] / x[:, 1] + draw.standard_normal(200), NAMES, 0.01)
    assert found.useful and set(found.expression.as_coefficients_dict()) - {1} == {a / b}


def test_two_switches_give_their_product(draw):
    x = draw.integers(0, 2, (200, 2)).astype(float)
    found = readable_sum(x, 4 * x.prod(1) + 0.3 * draw.standard_normal(200), (a, b), 0.01)
    assert found.useful and found.expression.coeff(a * b) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_sum_keeps_the_digits_that_it_needs_in_any_unit(draw, unit):
    x = draw.uniform(1, 9, (100, 1))
    found = readable_sum(x, unit * (123456 + 2 * x[:, 0]), (a,), 0.01)
    assert float(found.expression.subs(a, 5)) / unit == pytest.approx(123466, abs=0.1)


def test_a_long_formula_through_a_dozen_settings_is_not_preferred_to_the_sum(draw):
    x, y = draw.standard_normal((12, 3)).repeat(10, 0), draw.standard_normal(12).repeat(10)
    found = FCKANRegressor((), random_state=0).fit(x, y).formula(x, y)
    assert found[0].count_ops() <= 6 and found.held_out_error[0] > 0.5

"""When `discover` trusts a formula."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.signal import savgol_filter

import fckan_kernels as fk

x1, x2 = sympy.symbols("x1:3")
pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.FormulaWarning", "error::RuntimeWarning")


@pytest.fixture
def draw():
    return np.random.default_rng(0)


@pytest.mark.parametrize("other_columns", [0, 1])
def test_replicates_of_unrelated_points_are_no_law(draw, other_columns):
    x = np.column_stack([draw.uniform(1, 5, 8).repeat(5), draw.uniform(1, 2, (40, other_columns))])
    found = fk.discover(x, draw.standard_normal(8).repeat(5), functions=[])
    assert found.trusted == [False] and found.held_out_error[0] > 0.5


def test_a_few_settings_with_many_replicates_still_give_a_formula(draw):
    dose, switches = np.array([1.0, 2, 4, 8, 16]).repeat(30), draw.integers(0, 2, (60, 2))
    found = fk.discover(dose, 7.3 * dose / (3.1 + dose) + 0.02 * draw.standard_normal(150), functions=[])
    assert found.evaluate(np.array([12.0]))[0, 0] == pytest.approx(7.3 * 12 / 15.1, rel=0.01)
    assert fk.discover(switches, switches @ [3.17, 2.41] + 0.77, functions=[]).held_out_error[0] < 1e-9


@pytest.mark.parametrize("settings", [8, 40])
def test_replicates_of_a_law_are_trusted_and_their_scatter_is_in_the_error(draw, settings):
    x = np.linspace(1, 8, settings).repeat(80 // settings)
    found = fk.discover(x, 2.71 * x**2 + draw.standard_normal(80))
    assert found.trusted == [True] and found[0].as_coeff_Mul()[1] == x1**2
    assert found.rmse[0] == pytest.approx(1, rel=0.25)


def test_inputs_that_never_vary_give_the_mean():
    found = fk.discover(np.ones((4, 2)), [1, 2, 3, 6])
    assert found == [3] and found.trusted == [False]


def test_one_spike_is_no_law():
    assert fk.discover(np.linspace(1, 5, 80), 1.0 * (np.arange(80) == 30), functions=[]).trusted == [False]


def test_an_outlier_gets_no_pole(draw):
    x = np.linspace(1, 9, 60)
    y = np.where(np.arange(60) == 20, 400, 2 * x + 0.05 * draw.standard_normal(60))
    found = fk.discover(x, y, functions=[])
    assert abs(found.evaluate(np.linspace(1, 9, 100_000))).max() < 400 and found.trusted == [False]


def test_the_unit_of_the_weights_does_not_matter(draw):
    x = draw.uniform(1, 5, 60)
    found = fk.discover(x, x**2 + 0.1 * draw.standard_normal(60), weights=np.full(60, 1e307), functions=[])
    assert found.trusted == [True] and found.rmse[0] == pytest.approx(0.1, rel=0.3)


def test_a_tiny_target_is_judged_like_any_other(draw):
    x = draw.uniform(1, 5, 80)
    found = fk.discover(x, 1e-300 * np.stack([2.3 * x**2, draw.uniform(1, 2, 80)], 1), functions=[])
    assert found.trusted == [True, False]
    np.testing.assert_allclose(found.evaluate(x)[:, 0], 2.3e-300 * x**2)


def test_six_close_rows_give_a_law_and_a_small_error(draw):
    x = np.array([0.4, 0.7, 1, 1.5, 5, 10])
    found = fk.discover(x, 365 * x**1.5 * (1 + 0.002 * draw.standard_normal(6)))
    assert found[0].as_coeff_Mul()[1] == x1 ** sympy.Rational(3, 2)
    assert found.trusted == [True] and found.held_out_error[0] < 0.02


def test_few_noisy_rows_do_not_settle_a_form(draw):
    x = draw.uniform(1, 3, 20)
    assert fk.discover(x, x + 0.09 * draw.standard_normal(20), functions=[]).trusted == [False]


def test_a_column_that_barely_varies_is_not_ruled_out(draw):
    x = draw.uniform([1, 9.8], [5, 9.81], (100, 2))
    found = fk.discover(x, x[:, 0] * x[:, 1] * (1 + 0.02 * draw.standard_normal(100)), functions=[])
    assert found.trusted == [False] and "x2 varies too little" in found.verdicts[0]


@pytest.mark.parametrize("noise", [0, 0.005])
def test_a_trajectorys_derivative_gives_its_law_without_the_error_of_differencing(draw, noise):
    t = np.linspace(0, 25, 600)
    u = solve_ivp(
        lambda _, u: [u[1], -0.2 * u[1] - 2.3 * np.sin(u[0])], (0, 25), [2.5, 0], t_eval=t, rtol=1e-9
    ).y.T
    u += noise * draw.standard_normal(u.shape)
    rate = savgol_filter(u[:, 1], 15, 3, deriv=1, delta=t[1]) if noise else np.gradient(u[:, 1], t)
    found = fk.discover(savgol_filter(u, 15, 3, axis=0) if noise else u, rate, functions=["sin"])
    terms = found[0].expand().as_coefficients_dict()
    assert found.trusted == [True] and set(terms) == {x2, sympy.sin(x1)}
    assert [float(terms[x2]), float(terms[sympy.sin(x1)])] == pytest.approx([-0.2, -2.3], rel=0.02)


def test_a_coarse_trajectory_gets_no_wave_that_follows_the_error_of_differencing():
    t = np.linspace(0, 20, 400)
    u = solve_ivp(
        lambda _, u: [u[1], 1.5 * (1 - u[0] ** 2) * u[1] - u[0]], (0, 20), [1, 0], t_eval=t, rtol=1e-9
    ).y.T
    found = fk.discover(u, np.gradient(u[:, 1], t), functions=["sin"])
    assert found.trusted == [True] and set(found[0].expand().as_coefficients_dict()) == {x1, x2, x1**2 * x2}


@pytest.mark.parametrize("edge_order", [1, 2])
def test_the_one_sided_ends_of_a_derivative_get_no_part_of_their_own(edge_order):
    t = np.linspace(0, 8, 100)
    u = 20 + 70 * np.exp(-0.3 * t)
    found = fk.discover(u, np.gradient(u, t, edge_order=edge_order))
    rate = np.sinh(0.3 * t[1]) / t[1]  # what central differences make of 0.3
    assert found.trusted == [True]
    assert sympy.Poly(found[0], x1).all_coeffs() == pytest.approx([-rate, 20 * rate], rel=1e-6)


def test_a_trajectory_that_never_turns_loses_the_error_of_differencing_too():
    t = np.linspace(0, 8, 100)
    u = 10 / (1 + 9 * np.exp(-0.9 * t))
    found = fk.discover(u, np.gradient(u, t))
    assert sympy.Poly(found[0], x1).all_coeffs() == pytest.approx([-0.09, 0.9, 0], rel=1e-3)


def test_a_true_derivative_keeps_its_small_term():
    u = np.tan(np.linspace(0, 0.1, 200))
    found = fk.discover(u, 1 + u**2)
    assert found == [x1**2 + 1] and found.trusted == [True]


def test_a_part_that_fits_two_wrong_rows_is_not_trusted():
    x = np.linspace(1, 5, 100)
    found = fk.discover(x, 2.3 * x * np.where((x == 1) | (x == 5), 1.02, 1))
    assert found.trusted == [False] or found[0].is_polynomial()


def test_a_constant_is_no_surer_than_its_printed_digits(draw):
    x = draw.uniform(1, 5, 60)
    (constant,) = fk.discover(x, np.log(2) * x, functions=[]).constants
    assert abs(constant.value - np.log(2)) <= 1.01 * constant.standard_error < 1e-6


def test_a_huge_constant_is_not_written_out(draw):
    assert fk.discover(draw.random(9), np.full(9, 1e300)).text() == ["1.0e+300"]

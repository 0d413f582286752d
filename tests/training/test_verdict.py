"""`solve` says whether it solved, and solves equations in time."""

import contextlib
import math
import re

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch import nn

import fckan_kernels as fk
from fckan_kernels.training import ConvergenceWarning

from .test_solve import START, TIMES, curve, d, decay

pytestmark = pytest.mark.filterwarnings("error::fckan_kernels.training.ConvergenceWarning")


def hunting(r, p):
    return [1.8 * r - 0.04 * r * p, 0.02 * r * p - p]


def hunting_residuals(u, t):
    return torch.cat([d(each, t) for each in u.split(1, 1)], 1) - torch.cat(hunting(*u.split(1, 1)), 1)


# The end of time, the outputs, the grid, the two conditions, and the same equation for `solve_ivp`.
IN_TIME = {
    "logistic": (
        20,
        1,
        40,
        lambda u, t: d(u, t) - u * (1 - u),
        lambda u, t: u - 1e-4,
        lambda u: [u * (1 - u)],
        [1e-4],
    ),
    "hunting": (10, 2, 60, hunting_residuals, lambda u, t: u - torch.tensor([90, 16]), hunting, [90, 16]),
    "pendulum": (
        30,
        1,
        90,
        lambda u, t: d(d(u, t), t) + u.sin(),
        lambda u, t: torch.cat([u - 2, d(u, t)], 1),
        lambda u, v: [v, -np.sin(u)],
        [2, 0],
    ),
}


def in_time(name, grid_size=None):
    """A model, its conditions, and a function that gives its error as a share of the solution's size."""
    end, outputs, intervals, equation, start, rates, state = IN_TIME[name]
    model = fk.KAN(
        [1, outputs], grid_size=grid_size or intervals, spline_order=7, grid_range=(0, end)
    ).double()
    times = torch.linspace(0, end, 300, dtype=torch.float64)[:, None]
    exact = solve_ivp(
        lambda t, u: rates(*u), (0, end), state, "DOP853", times[:, 0].numpy(), rtol=1e-11, atol=1e-14
    )
    exact = torch.tensor(exact.y[:outputs].T)
    conditions = [(times, equation), ([0.0], start)]
    return model, conditions, lambda: float((model(times).detach() - exact).norm() / exact.norm())


@pytest.mark.parametrize("name", IN_TIME)
def test_with_time_an_ordinary_equation_comes_out_right(name):
    model, conditions, error = in_time(name)
    assert fk.solve(model, conditions, time=0, steps=80).converged and error() < 1e-4
    assert fk.solve(model, conditions, time=0, steps=2).steps <= 2 and error() < 1e-4


@pytest.mark.parametrize("name", IN_TIME)
def test_without_time_the_wrong_answer_is_not_converged(name):
    model, conditions, error = in_time(name, grid_size=30)
    with pytest.warns(ConvergenceWarning, match="may be off.*time=") as caught:
        result = fk.solve(model, conditions, steps=30)
    assert error() > 0.1 and not result.converged and result.reason in str(caught[0].message)
    assert caught[0].filename == __file__


def test_a_residual_that_is_small_only_on_its_points_is_not_converged():
    model, times = fk.KAN([1, 1], grid_size=40, spline_order=5, grid_range=(0, 1)).double(), TIMES
    with pytest.warns(ConvergenceWarning, match=r"conditions\[0\] \(decay\).*between the points"):
        assert fk.solve(model, [(times, decay), START], steps=20).rmse < 1e-6


def test_a_missing_condition_is_not_converged():
    with pytest.warns(ConvergenceWarning, match="condition is missing"):
        fk.solve(curve(), [(TIMES, lambda u, t: d(u, t) - t.cos())], steps=20)


@pytest.mark.parametrize(
    "conditions",
    [
        [(TIMES, decay)],
        [(TIMES, lambda u, t: d(d(u, t), t) + u), START],
        [(torch.linspace(0, 1, 5), decay), START],
        [(TIMES[::4], lambda u, t: d(u, t) - TIMES[::4].cos()), START],
    ],
)
def test_an_open_solution_is_not_converged_however_small_its_residual(conditions):
    model = fk.KAN([1, 1], grid_size=15, spline_order=7, grid_range=(0, 1)).double()
    with pytest.warns(ConvergenceWarning, match="missing|more points"):
        assert fk.solve(model, conditions, steps=20).rmse < 1e-7


def test_a_pendulum_that_drifts_on_too_coarse_a_grid_is_not_converged():
    model, conditions, error = in_time("pendulum", grid_size=30)
    with pytest.warns(ConvergenceWarning, match="finer grid"):
        fk.solve(model, conditions, time=0, steps=30)
    assert error() > 0.1


def first_order(rates, state, end, grid_size, spline_order=7, points=150):
    """A model that is the closest to the solution of `u' = rates(t, *u)`, its conditions, and its error."""
    times = torch.linspace(0, end, points, dtype=torch.float64)[:, None]
    exact = solve_ivp(
        lambda t, u: rates(t, *u), (0, end), state, "DOP853", times[:, 0], rtol=1e-9, atol=1e-14
    )
    exact = torch.tensor(exact.y.T)
    model = fk.KAN([1, len(state)], grid_size=grid_size, spline_order=spline_order, grid_range=(0, end))
    fk.fit(model.double(), times, exact, smoothing=0, steps=10)

    def equation(u, t):
        return torch.cat([d(each, t) for each in u.split(1, 1)], 1) - torch.cat(rates(t, *u.split(1, 1)), 1)

    def error():
        return float(((model(times).detach() - exact) / exact.std(0)).square().mean(0).max().sqrt())

    return model, [(times, equation), ([0.0], lambda u, t: u - torch.tensor(state))], error


def logistic(t, u):
    return [u * (1 - u)]


def epidemic(t, healthy, ill):
    return [-0.5 * healthy * ill, 0.5 * healthy * ill - 0.1 * ill]


def van_der_pol(t, u, v):
    return [v, (1 - u * u) * v - u]


@pytest.mark.parametrize(
    "problem",
    [
        (logistic, [1e-4], 20, 20),
        (logistic, [1e-9], 40, 30),
        (epidemic, [0.999, 0.001], 100, 30, 5),
        (van_der_pol, [2.0, 0.0], 12, 20, 5),
    ],
)
def test_an_answer_that_a_coarse_grid_has_bent_is_not_converged(problem):
    model, conditions, error = first_order(*problem)
    with pytest.warns(ConvergenceWarning, match="finer grid"):
        fk.solve(model, conditions, steps=30)
    assert error() > 0.03


@pytest.mark.parametrize(
    ("start", "end", "grid_size", "rows"),
    [(1e-3, 150, 23, 1), (1e-3, 150, 23, 2), (1e-3, 150, 23, 3), (1e-5, 200, 33, 1)],
)
def test_an_epidemic_that_runs_weeks_late_is_not_converged(start, end, grid_size, rows):
    """A boundary of several `rows` must not get the allowance of noisy measurements."""

    def rates(t, healthy, ill):
        return [-0.3 * healthy * ill, 0.3 * healthy * ill - 0.1 * ill]

    conditions = first_order(rates, [1 - start, start], end, 5, points=300)[1]
    conditions[1] = ([0.0] * rows, conditions[1][1])
    model = fk.KAN([1, 2], grid_size=grid_size, spline_order=7, dtype=torch.float64)
    with pytest.warns(ConvergenceWarning, match="may be off"):
        fk.solve(model, conditions, time=0)


def test_points_that_miss_the_grid_get_all_of_its_intervals():
    times = torch.linspace(0, 20, 150, dtype=torch.float64)[:, None]
    model = fk.KAN([1, 1], grid_size=40, spline_order=7, dtype=torch.float64)
    fk.solve(model, first_order(logistic, [1e-4], 20, 5)[1], time=0)
    assert (model(times) - 1 / (1 + 9999 * torch.exp(-times))).abs().max() < 1e-4


@pytest.mark.parametrize("problem", [(logistic, [1e-4], 20, 34), (van_der_pol, [2.0, 0.0], 12, 50, 5)])
def test_the_reason_of_a_right_answer_gives_its_error(problem):
    model, conditions, error = first_order(*problem)
    stated = float(re.search(r"about (\S+)", fk.solve(model, conditions, steps=30).reason)[1])
    assert error() / 2 < stated < 2 * error()


@pytest.mark.parametrize(("rows", "is_right"), [(130, False), (600, True)])
def test_measurements_alone_converge_only_if_they_are_not_overfitted(rows, is_right):
    (x, new), model = 2 * torch.rand(2, rows, 2) - 1, fk.KAN([2, 3, 1])
    y, expected = (torch.sin(2 * each[:, :1]) * (1 + each[:, 1:] / 2) for each in (x, new))
    y += (0.02 if is_right else 0.1) * torch.randn_like(y)
    with contextlib.nullcontext() if is_right else pytest.warns(ConvergenceWarning, match="smaller model"):
        fk.solve(model, [(x, lambda u, x: u - y)], steps=30)
    assert ((model(new) - expected).square().mean().sqrt() < 0.05) == is_right


@pytest.mark.parametrize("coupling", [0, 1])
def test_an_output_that_is_zero_is_converged(coupling):
    def equations(y, t):
        u, v = y.split(1, 1)
        return torch.cat([decay(u, t), decay(v, t) - coupling * (u - (-t).exp())], 1)

    model, start = fk.KAN([1, 2]), ([0.0], lambda y, t: y - torch.tensor([1, 0]))
    assert fk.solve(model, [(TIMES, equations), start], steps=20).converged
    assert model(TIMES)[:, 1].abs().max() < 1e-3


def test_a_solution_that_is_zero_is_converged():
    model = curve()
    assert fk.solve(model, [(TIMES, decay), ([0.0], lambda u, t: u)], steps=20).converged
    assert model(TIMES).abs().max() < 1e-6


@pytest.mark.parametrize("points", [200, 1000])
def test_a_forcing_with_a_jump_is_converged(points):
    model, times = fk.KAN([1, 1], grid_size=30, grid_range=(0, 5)), torch.linspace(0, 5, points)[:, None]
    conditions = [(times, lambda u, t: decay(u, t) - (t > 2.07).to(u)), ([0.0], lambda u, t: u)]
    assert fk.solve(model, conditions, steps=20).converged
    assert (model(times) - (1 - (2.07 - times).exp()).clamp(min=0)).square().mean().sqrt() < 0.005


def test_a_right_answer_with_a_large_residual_is_converged():
    model, x = fk.KAN([1, 1]), torch.linspace(0, 1, 40)[:, None]
    inside = x, lambda u, x: d(d(u, x), x) + math.pi**2 * (math.pi * x).sin()
    result = fk.solve(model, [inside, ([0.0, 1.0], lambda u, x: u)], steps=20)
    assert result.converged and result.rmse > 0.1 and (model(x) - (math.pi * x).sin()).abs().max() < 0.01


def test_from_a_final_state_time_runs_backwards():
    model = fk.KAN([1, 1], grid_size=30, spline_order=7, grid_range=(0, 20), base=False).double()
    times = torch.linspace(0, 20, 150, dtype=torch.float64)[:, None]
    conditions = [(times, lambda u, t: d(u, t) + u * (1 - u)), ([20.0], lambda u, t: u - 1e-3)]
    assert fk.solve(model, conditions, time=0, steps=60).converged
    assert (model(times) - 1 / (1 + 999 * (times - 20).exp())).abs().max() < 1e-3


def test_a_curved_boundary_is_not_checked_off_its_curve():
    angles, square = torch.arange(24) * math.pi / 12, torch.cartesian_prod(*[torch.linspace(-1, 1, 12)] * 2)
    inside = square[square.norm(dim=1) < 1], lambda u, x: sum(d(d(u, x)[:, k], x)[:, k] for k in (0, 1)) + 4
    edge = torch.stack([angles.cos(), angles.sin()], dim=1), lambda u, x: u
    result = fk.solve(fk.KAN([2, 1], grid_size=2), [inside, edge], steps=20)
    assert result.converged and len(result.residuals) == 2 and max(result.residuals) < 1e-5


def test_a_plateau_is_not_taken_for_a_minimum():
    torch.manual_seed(1)  # this model's first five steps gain under 0.1 %, and leave a residual of 0.5
    model, x = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1)), torch.linspace(-1, 1, 100)
    wave = 6 * math.pi

    def helmholtz(u, x):
        return (d(d(u, x), x) + u - (1 - wave**2) * (wave * x).sin()) / wave**2

    with pytest.warns(ConvergenceWarning, match="more steps"):
        result = fk.solve(model, [(x, helmholtz), ([-1.0, 1.0], lambda u, x: u)], steps=100)
    assert result.steps == 100 and result.rmse < 0.4


def test_constants_have_the_standard_errors_of_a_fit_to_the_exact_solution():
    times = torch.linspace(0, 2, 200)[:, None]
    exact, rate, offset = torch.exp(-2 * times), torch.tensor(1.0), torch.tensor([0.5])
    measured = exact + 0.01 * torch.randn_like(exact)
    conditions = [(times, lambda u, t: d(u, t) + rate * u + offset), (times, lambda u, t: u - measured)]
    result = fk.solve(fk.KAN([1, 1], spline_order=5), conditions, constants=[rate, offset], steps=30)
    design = torch.cat([exact, -times * exact, (exact - 1) / 2], dim=1)
    expected = 0.01 * (design.T @ design).inverse().diagonal().sqrt()[1:]
    assert [each.standard_error for each in result.constants] == pytest.approx(expected.tolist(), rel=0.2)
    assert result.converged and result.constants[0].value == float(rate)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_constants_that_only_act_together_are_not_answers(noise):
    a, b, size = torch.tensor(1.0), torch.tensor(0.5), torch.tensor(2.0)
    measured = torch.exp(-2 * TIMES) + noise * torch.randn_like(TIMES)
    conditions = [(TIMES, lambda u, t: d(u, t) + a * b * u), (TIMES, lambda u, t: u - measured)]
    with pytest.warns(ConvergenceWarning, match=r"constants\[0\] and constants\[1\]:"):
        result = fk.solve(
            curve(), [*conditions, ([0.0], lambda u, t: u - size)], constants=[a, b, size], steps=30
        )
    assert [math.isinf(each.standard_error) for each in result.constants] == [True, True, False]


@pytest.mark.parametrize("noise", [0, 0.01])
def test_constants_that_multiply_every_term_are_not_answers(noise):
    a, b = torch.tensor(1.0), torch.tensor(0.5)
    measured = torch.exp(-2 * TIMES) + noise * torch.randn_like(TIMES)
    conditions = [(TIMES, lambda u, t: a * d(u, t) + b * u), (TIMES, lambda u, t: u - measured)]
    with pytest.warns(ConvergenceWarning, match=r"constants\[0\] and constants\[1\]:"):
        result = fk.solve(curve(), conditions, constants=[a, b], steps=20)
    assert all(math.isinf(each.standard_error) for each in result.constants)


def test_a_constant_that_multiplies_one_equation_may_be_set_by_another():
    conductivity = torch.tensor(1.0)
    inside = TIMES, lambda u, x: conductivity * d(d(u, x), x)
    flux, ends = ([0.0], lambda u, x: conductivity * d(u, x) - 3), ([0.0, 1.0], lambda u, x: u - 2 * x)
    result = fk.solve(curve(), [inside, flux, ends], constants=[conductivity], steps=30)
    assert result.converged and float(conductivity) == pytest.approx(1.5, rel=1e-4)


def test_time_must_be_one_of_the_inputs():
    with pytest.raises(ValueError, match="time"):
        fk.solve(curve(), [(TIMES, decay), START], time=1)

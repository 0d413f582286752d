import math

import numpy as np
import pytest
import torch
from numpy.polynomial import chebyshev, legendre

from fckan_kernels import functions as F

from .. import formulas

X = np.concatenate([np.linspace(-6.1, 6.3, 401), [0.0]])


def curves(function, x=X, grid=None):
    if grid is None and isinstance(function, F.GridBasis):
        grid = function.initial_grid(1)
    return function.evaluate(torch.as_tensor(x)[:, None], grid)[:, 0]


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=1e-10, atol=1e-11)


def slopes(function, x, grid=None):
    x = torch.as_tensor(x)
    return torch.func.jvp(lambda z: curves(function, z, grid), (x,), (torch.ones_like(x),))[1]


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("size", [1, 5, 37])
@pytest.mark.parametrize("uneven", [False, True])
def test_splines_and_bumps_on_even_knots(size, order, uneven):
    knots = formulas.even_knots(size, order, -1, 2)
    assert_same(curves(F.BSpline(size, order, (-1, 2), uneven=uneven)), formulas.splines(X, knots, order))
    assert_same(curves(F.ReLUBump(size, order, (-1, 2), uneven=uneven)), formulas.bumps(X, knots, order))


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_splines_their_slopes_and_bumps_on_uneven_knots(order):
    grid = torch.randn(1, 7 + 2 * order, dtype=torch.float64).mul(2).sort().values
    spline, knots = F.BSpline(6, order, uneven=True), grid[0].numpy()
    assert_same(curves(spline, X, grid), formulas.splines(X, knots, order))
    assert_same(slopes(spline, X, grid), formulas.splines(X, knots, order, derivative=1))
    assert_same(curves(F.ReLUBump(6, order, uneven=True), X, grid), formulas.bumps(X, knots, order))


@pytest.mark.parametrize("gap", [0, 1e-38, 1e-15, 1e-7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_splines_on_near_equal_knots_still_sum_to_one(gap, dtype):
    grid = torch.tensor([[-4, -3, -2, -1, 0, gap, 2 * gap, 1, 2, 3, 4, 5]], dtype=dtype)
    x = torch.tensor([-1, -0.5, 0, gap, 1.5 * gap, 0.5, 1], dtype=dtype)
    spline = F.BSpline(uneven=True)
    if gap == 0 or gap > 1e-30:
        torch.testing.assert_close(curves(spline, x, grid).sum(1), torch.ones_like(x))
    for function in (spline, F.ReLUBump(uneven=True)):
        assert curves(function, x, grid).isfinite().all() and slopes(function, x, grid).isfinite().all()


def test_intervals_are_half_open_and_splines_vanish_beyond_the_knots():
    linear, x = F.BSpline(2, 1, (0, 2)), np.array([-1.0, 0.0, 3.0])
    assert slopes(linear, x).tolist() == [[1, 0, 0], [-1, 1, 0], [0, 0, 0]]
    assert not curves(F.BSpline(), np.array([-1e30, -3.31, 3.31, 1e30])).any()


@pytest.mark.parametrize(("kind", "formula"), [(F.RBF, formulas.gaussians), (F.RSWAF, formulas.switches)])
def test_radial_bases_span_the_range_with_both_ends(kind, formula):
    assert_same(curves(kind()), formula(X, np.linspace(-1.5, 1.5, 8), 3 / 7))
    assert_same(curves(kind(2, 1, (0, 4), width=0.7)), formula(X, np.array([0, 2, 4]), 0.7))


@pytest.mark.parametrize("degree", [1, 4, 15])
def test_series(degree):
    assert_same(curves(F.Chebyshev(degree)), chebyshev.chebvander(np.tanh(X), degree))
    assert_same(curves(F.Legendre(degree)), legendre.legvander(np.tanh(X), degree))
    waves = np.exp(1j * X[:, None] * np.arange(1, degree + 1))
    assert_same(curves(F.Fourier(degree)), waves.view(np.float64))


def test_the_base_function_is_silu():
    assert_same(curves(F.SiLU())[:, 0], formulas.silu(X))


def test_gelu_is_the_exact_one():
    assert_same(curves(F.GELU())[:, 0], formulas.gelu(X))


def test_default_numbers_of_coefficients():
    counts = {name: F.resolve(name).coefficients for name in ("bs", "rbf", "relu", "chebyshev", "fourier")}
    assert counts == {"bs": 8, "rbf": 8, "relu": 8, "chebyshev": 5, "fourier": 8}


@pytest.mark.parametrize("kind", [F.Chebyshev, F.Legendre])
def test_polynomials_are_flat_where_tanh_saturates(kind):
    x = torch.tensor([-1e30, -20, 20, 1e30])
    assert curves(kind(), x).tolist() == [[1, -1, 1, -1, 1]] * 2 + [[1] * 5] * 2
    assert not slopes(kind(), x).any()


@pytest.mark.parametrize("name", formulas.WAVELETS)
@pytest.mark.parametrize("scale", [1.0, -0.7, 4.0])
def test_wavelets(name, scale):
    values = F.resolve(name).evaluate(*(torch.tensor(each, dtype=torch.float64) for each in (X, scale, 0.3)))
    assert_same(values, formulas.WAVELETS[name]((X - 0.3) / scale))


@pytest.mark.parametrize("name", formulas.WAVELETS)
@pytest.mark.parametrize("scale", [0.0, 1e-30, 1.0])
def test_wavelets_stay_finite_at_a_scale_of_zero_and_on_huge_inputs(name, scale):
    inputs = [torch.tensor(each, requires_grad=True) for each in ([-1e30, 0, 1e-6, 1, 1e30], scale, 0.0)]
    values = F.resolve(name).evaluate(*inputs)
    assert all(each.isfinite().all() for each in (values, *torch.autograd.grad(values.sum(), inputs)))


@pytest.mark.parametrize("u", [0.0, 1e-30, -1e-6])
def test_shannon_has_its_taylor_series_at_zero(u):
    function = F.Shannon().formula
    for expected in (1, -u / 3, -1 / 3, u / 5, 1 / 5):
        assert math.isclose(function(torch.tensor(u)), expected, rel_tol=1e-5)
        function = torch.func.grad(function)


@pytest.mark.parametrize("side", [1, -1])
def test_shannon_is_smooth_where_its_series_ends(side):
    function, u = F.Shannon().formula, side * torch.tensor([1 - 1e-12, 1, 1 + 1e-12], dtype=torch.float64)
    for _ in range(4):
        before, at, after = torch.func.vmap(function)(u).tolist()
        assert math.isclose(at, before, rel_tol=1e-9) and math.isclose(at, after, rel_tol=1e-9)
        function = torch.func.grad(function)


@pytest.mark.parametrize("name", F.BUILT_IN)
def test_a_function_is_rebuilt_from_its_settings(name):
    function = F.resolve(name)
    assert function.replace() == function and hash(function.replace()) == hash(function)
    assert function != F.resolve("dog" if name != "dog" else "bs")

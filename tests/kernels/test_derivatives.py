"""Each order of each function and combiner, against the reference's automatic differentiation."""

from dataclasses import replace

import pytest
import torch

from fckan_kernels.functions import Chebyshev, Legendre, ReLUBump
from fckan_kernels.functions.combiners import ELEMENTWISE

from . import test_combine, test_contraction, test_edge_sum
from .harness import BF16, F32, F64, label

TINY = (11, 2, 3)
BASES = {
    name: basis
    for name, basis in test_contraction.BASES.items()
    if not name.startswith(("bs", "base", "gelu"))
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# A backward pass takes one more derivative, so the odd orders meet every formula up to the fourth.
ORDERS = [
    (1, F32),
    (3, F64),
    slow(1, F64),
    slow(2, F32),
    slow(2, F64),
    slow(3, F32),
    slow(4, F32),
    slow(4, F64),
]


def basis_case(target, function, order, dtype, shape=TINY):
    target.require("contraction", function, order)
    case = test_contraction.make(function, shape, dtype)
    return replace(case, factor=torch.randn_like(case.x), base_weight=None, derivative=order)


def wavelet_case(target, name, derivative, dtype, shape=TINY):
    case = test_edge_sum.make(name, shape, dtype)
    target.require("edge_sum", case.function, sum(derivative))
    return replace(case, derived=(torch.randn_like(case.x) if derivative[0] else None, derivative))


@pytest.mark.parametrize(("order", "dtype"), ORDERS, ids=label)
@pytest.mark.parametrize("name", BASES)
def test_every_basis(target, name, order, dtype):
    basis_case(target, BASES[name], order, dtype).check(target)


@pytest.mark.parametrize("function", [Chebyshev(1), slow(Legendre(41)), ReLUBump(300)], ids=repr)
def test_few_and_many_coefficients(target, function):
    basis_case(target, function, 1, F64).check(target)


def test_a_bump_starts_on_its_first_knot_and_ends_before_its_last(target):
    function = ReLUBump(4, 3, (-1, 1))
    case = replace(basis_case(target, function, 2, F64), grid=function.initial_grid(TINY[1]))
    replace(case, x=torch.randint(-6, 7, case.x.shape).double() / 2).check(target)


@pytest.mark.parametrize(("order", "dtype"), ORDERS, ids=label)
@pytest.mark.parametrize("name", test_edge_sum.WAVELETS)
def test_every_wavelet(target, name, order, dtype):
    wavelet_case(target, name, (order, 0), dtype).check(target)


@pytest.mark.parametrize(
    ("name", "derivative"),
    [
        (slow if name != "dog" or n + m > 3 else pytest.param)(name, (n, m))
        for name in test_edge_sum.WAVELETS
        for m in range(1, 5)
        for n in range(5 - m)
    ],
    ids=label,
)
def test_derivatives_by_the_scale(target, name, derivative):
    wavelet_case(target, name, derivative, F64).check(target)


@pytest.mark.parametrize("shape", [(2, 3, 17), slow((1500, 70, 1)), slow((140, 3, 259))], ids=label)
def test_a_wavelets_derivative_in_every_size_class(target, shape):
    wavelet_case(target, "dog", (1, 0), F32, shape).check(target)


@pytest.mark.parametrize("derivative", [(1, 0), (0, 1)], ids=label)
def test_a_floored_scale_has_no_derivative(target, derivative):
    case = wavelet_case(target, "dog", derivative, F64)
    case.scale[1], case.translation[1] = torch.tensor([0.0, 1e-7, -9e-5]), 0
    case.x[:, 1] *= 1e-4
    assert not case.check(target)[3][1].any()


@pytest.mark.parametrize("name", test_edge_sum.WAVELETS)
def test_derivatives_vanish_far_away_and_keep_a_nan(target, name):
    case = wavelet_case(target, name, (2, 0), F32)
    case.bias = None
    case.x[0], case.x[1, 0] = torch.tensor([1e30, -1e30]), torch.nan
    y, grad_x, *_ = case.call(target)
    assert not y[0].any() and not grad_x[0].any()
    assert y[1].isnan().all() and y[2:].isfinite().all()


def check_combiner(target, name, order, count=3, dtype=F64, shape=test_combine.SMALL, whole=False):
    target.require("combine", name, order)
    branches, coefficients, _, grad_output = test_combine.make(name, count, shape, dtype)
    directions = [[torch.randn_like(branch) for branch in branches] for _ in range(order)]
    branches = [branch.round() for branch in branches] if whole else branches
    target.check("combine.forward", branches, coefficients, None, name, directions)
    target.check("combine.backward", grad_output, branches, coefficients, name, True, directions)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_combiner(target, name, order):
    check_combiner(target, name, order, count=order + 1)


@pytest.mark.parametrize("name", ["min", "max", "product"])
def test_a_combiners_derivative_at_ties_and_zeros(target, name):
    check_combiner(target, name, 1, whole=True)


@pytest.mark.parametrize(("count", "dtype", "shape"), [(16, F32, (3, 70)), (2, BF16, (1031, 3))], ids=label)
def test_a_combiners_derivative_in_other_sizes(target, count, dtype, shape):
    check_combiner(target, "learned", 2, count, dtype, shape)

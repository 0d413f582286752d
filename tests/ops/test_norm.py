"""LayerNorm has the right derivatives at every order, which PyTorch's own has not."""

import pytest
import torch
from torch import func
from torch.autograd import grad, gradcheck

import fckan_kernels as fk
from fckan_kernels import ops
from tests.compat.layers import BACKENDS, assert_near, device_of

from ..plans import by_operators
from .test_autograd import random
from .test_transforms import along, laplacian


def norm(x, weight, bias):
    return ops.layer_norm(x, weight, bias, 1e-3)


def slope(f):
    return lambda x, *others: grad(f(x, *others).sin().sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("training", [False, True])
def test_it_equals_pytorchs(training):
    x, weight, bias = inputs = random("native", (3, 5), (5,), (5,))
    found, expected = norm(*inputs), torch.nn.functional.layer_norm(x, (5,), weight, bias, 1e-3)
    gradients = (grad(y.sin().sum(), inputs, create_graph=training) for y in (found, expected))
    assert_near([found, *next(gradients)], [expected, *next(gradients)])


@pytest.mark.parametrize(
    "derivative", [norm, slope(slope(norm)), along(norm), func.vmap(norm, (0, None, None))]
)
def test_derivatives_equal_finite_differences(derivative):
    assert gradcheck(derivative, random("native", (3, 5), (5,), (5,)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("step_by_step", [False, True])
def test_a_laplacian_loss_through_a_norm_equals_finite_differences(backend, step_by_step):
    model = fk.KAN([3, 3, 1], "rbf", norm="layer", device=device_of(backend), dtype=torch.float64)
    if step_by_step:
        by_operators(model)
    with fk.use_backend(backend):
        assert gradcheck(lambda x: laplacian(model, x), random(backend, (2, 3)), fast_mode=True)

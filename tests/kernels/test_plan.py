"""Whole plans on each backend's kernels, against the reference's walk in float64."""

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.backends.reference.plan import walk
from fckan_kernels.functions import BSpline
from fckan_kernels.plan.cache import lower

from ..compat.layers import assert_near

NETWORKS = {
    "layer": lambda: fk.KANLayer(5, 3),
    "KAN": lambda: fk.KAN([3, (4, 2), 9, 1]),
    "FCKAN": lambda: fk.FCKAN([4, 17, 2]),
    "norms": lambda: fk.FCKAN([11, 5, 3], ("morlet", "rbf", "base"), "cubic", "every_layer", norm="layer"),
    "concat": lambda: fk.FCKAN([3, 4, 2], ("linear", "fourier"), "concat", "every_layer"),
    "mixed": lambda: fk.FCKAN([3, 9, 2], (BSpline(30, uneven=True), "relu"), "concat_linear"),
    "wide": lambda: fk.preset("fc_kan", [130, 40, 10]),
    **{
        name: lambda name=name: fk.preset(name, [4, 5, 3])
        for name in ("pykan", "fast_kan", "bsrbf_kan", "mlp")
    },
}


@pytest.fixture
def kernels(target):
    if target.device != "cpu" or not hasattr(target.backend, "instruction_sets"):
        pytest.skip("tests/triton covers plans in Triton")
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield target.backend.plan
    torch.set_num_threads(threads)


def check(kernels, name, rows, dtype, wanted=lambda k: True):
    model = NETWORKS[name]().to(dtype)
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.add_(0.1 * torch.randn_like(tensor))
        plan, tensors = lower(model)
    x, grad = (
        torch.randn(rows, plan.in_features, dtype=dtype),
        torch.randn(rows, plan.out_features, dtype=dtype),
    )
    needed = [wanted(k) and k - 1 not in plan.grids for k in range(len(tensors) + 1)]
    exact = [t.detach().double().requires_grad_(need) for t, need in zip((x, *tensors), needed, strict=True)]
    expected = walk(plan, exact[0], exact[1:], torch.float64)
    share = 1e-11 if dtype is torch.float64 else 1e-4
    assert_near(kernels.forward(plan, x, tensors, dtype, False)[0], expected, share)
    y, saved = kernels.forward(plan, x, tensors, dtype, True)
    assert_near(y, expected, share)
    found = kernels.backward(plan, grad, x, saved, tensors, needed)
    assert [each is not None for each in found] == needed
    grads = torch.autograd.grad(expected, [t for t in exact if t.requires_grad], grad.double())
    assert_near([each for each in found if each is not None], grads, share)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.float32), (3, torch.float64), (45, torch.float32)])
def test_both_passes_equal_the_reference(kernels, name, rows, dtype):
    check(kernels, name, rows, dtype)


@pytest.mark.parametrize(("name", "rows"), [("KAN", 3301), ("norms", 1203), ("mlp", 9001), ("wide", 300)])
def test_many_blocks_on_several_threads(kernels, name, rows):
    check(kernels, name, rows, torch.float64)


@pytest.mark.parametrize("name", ["FCKAN", "norms", "wide"])
@pytest.mark.parametrize("every", [2, 3, 7])
def test_only_the_gradients_asked_for(kernels, name, every):
    check(kernels, name, 21, torch.float64, lambda k: k % every == every - 1)


def test_an_empty_batch_gives_zero_gradients(kernels):
    check(kernels, "FCKAN", 0, torch.float32)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_plan_computes_what_the_modules_do(name):
    model = NETWORKS[name]().double()
    x = torch.randn(5, model.in_features, dtype=torch.float64)
    with fk.use_backend("reference"):
        assert_near(walk(lower(model)[0], x, lower(model)[1], x.dtype), model(x))

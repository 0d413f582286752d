"""Whole plans on each backend's kernels, against the reference's walk in float64."""

import copy

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.backends.reference.plan import walk
from fckan_kernels.functions import BSpline
from fckan_kernels.functions.elementary import ELEMENTARY
from fckan_kernels.nn.spec import FixedSpec
from fckan_kernels.plan import lower

from ..compat.layers import assert_near, outputs_and_gradients

POWERS = ["x^4", "x^-3", "x^2.5", "x^-1.5", "x^0.3"]


def with_fixed_edges():
    """Every function, on inputs inside and outside its domain, beside a mask that is itself trained."""
    model, names = fk.FCKAN([6, 5, 2]), [*ELEMENTARY, *POWERS]
    first, second, *_ = model.blocks()
    for k, name in enumerate(names):
        near_pole = name in ("tan", "reciprocal", "x^-3", "x^-1.5", "rsqrt", "log")
        numbers = (0.1, 0.05, 0.8, 0.1) if near_pole else (0.1, 0.4, 0.1, 0.1)
        first.fix_edge(FixedSpec(name, k % 6, k // 6), numbers, torch.tensor([-2.0, 1.0]))
    second.fix_edge(FixedSpec("sin", 1, 1))
    second.mask = torch.nn.Parameter(second.mask.clone())
    return model


DIFFERENTIATED = {
    "layer": lambda: fk.KANLayer(5, 3),
    "KAN": lambda: fk.KAN([3, (4, 2), 9, 1]),
    "FCKAN": lambda: fk.FCKAN([4, 17, 2]),
    "norms": lambda: fk.FCKAN([11, 5, 3], ("morlet", "rbf", "base"), "cubic", "every_layer", norm="layer"),
    "concat": lambda: fk.FCKAN([3, 4, 2], ("linear", "fourier"), "concat", "every_layer"),
    "mixed": lambda: fk.FCKAN([3, 9, 2], (BSpline(30, uneven=True), "relu"), "concat_linear"),
    "wide": lambda: fk.preset("fc_kan", [130, 40, 10]),
    **{
        name: lambda name=name: fk.preset(name, [4, 5, 3])
        for name in ("pykan", "fast_kan", "bsrbf_kan", "mlp", "efficient_kan")
    },
}
# The kernel for a plan's higher derivatives lacks a step of each of the others.
NETWORKS = DIFFERENTIATED | {
    "fixed": with_fixed_edges,
    "wav_kan in eval mode": lambda: fk.preset("wav_kan", [4, 5, 3]).eval(),
    "spline_mlp": lambda: fk.preset("spline_mlp", [4, 5, 3]),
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
            tensor.add_((0.01 if tensor.shape == (4,) else 0.1) * torch.randn_like(tensor))
        steps = lower(model)
        plan, tensors = steps.plan, steps.pieces()
    x, grad = (
        torch.randn(rows, plan.in_features, dtype=dtype),
        torch.randn(rows, plan.out_features, dtype=dtype),
    )
    needed = [wanted(k) and k - 1 not in steps.constants for k in range(len(tensors) + 1)]
    exact = [t.detach().double() if t.is_floating_point() else t for t in (x, *tensors)]
    exact = [t.requires_grad_(need) for t, need in zip(exact, needed, strict=True)]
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


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("KAN", 3301),
        ("norms", 1203),
        ("mlp", 9001),
        ("wide", 300),
        ("fixed", 2100),
        ("pykan", 3000),
        ("spline_mlp", 2500),
    ],
)
def test_many_blocks_on_several_threads(kernels, name, rows):
    check(kernels, name, rows, torch.float64)


@pytest.mark.parametrize("name", ["FCKAN", "norms", "wide", "fixed", "pykan", "spline_mlp"])
@pytest.mark.parametrize("every", [2, 3, 7])
def test_only_the_gradients_asked_for(kernels, name, every):
    check(kernels, name, 21, torch.float64, lambda k: k % every == every - 1)


def test_an_empty_batch_gives_zero_gradients(kernels):
    check(kernels, "FCKAN", 0, torch.float32)


@pytest.mark.parametrize(("rows", "dtype"), [(3, torch.float64), (45, torch.float32), (2600, torch.float64)])
def test_a_batch_norm_in_training_is_pytorchs(kernels, rows, dtype):
    ours = fk.preset("wav_kan", [4, 5, 3], dtype=dtype)
    theirs, x = copy.deepcopy(ours), torch.randn(rows, 4, dtype=dtype)
    for block in theirs.blocks():
        block.steps.batch_norm.__class__ = torch.nn.BatchNorm1d
    share = 1e-9 if dtype is torch.float64 else 1e-4
    for _ in range(2):
        assert_near(outputs_and_gradients(ours, x), outputs_and_gradients(theirs, x), share)
    assert_near(*([each.double() for each in model.buffers()] for model in (ours, theirs)), share)

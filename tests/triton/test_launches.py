"""A small network's passes take a few launches, which compile as well as the kernels that they join."""

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import BSpline, Linear
from fckan_kernels.nn.spec import BlockSpec, NetworkSpec, StageSpec, TermSpec
from tests.kernels.harness import F16, F32, F64

from ..plans import lower

compiler = pytest.importorskip("tests.triton.compiler")
from tests.triton.test_compilation import ARCHITECTURES, OTHERS, checked, sweep  # noqa: E402
from tests.triton.test_plans import NETWORKS  # noqa: E402

plans = compiler.backend.plan
TARGETS = {
    "paper": (NETWORKS["paper"], 64, 10),
    "layer": (lambda: fk.FCKANLayer(784, 64), 64, 5),
    "KAN": (lambda: fk.KAN([10, 16, 16, 1]), 1024, 3),
    "FCKAN": (lambda: fk.FCKAN([4, 8, 1]), 32, 3),
}


def both_passes(model, rows, dtype=F32):
    plan, tensors = lower(model.to("meta", dtype))
    x = torch.empty(rows, plan.in_features, device="meta", dtype=dtype)
    assert rows <= plans.row_limit(plan, dtype)
    y, saved = plans.forward(plan, x, tensors, dtype, True)
    plans.backward(plan, y, x, saved, tensors, [k - 1 not in plan.constants for k in range(len(tensors) + 1)])


def training_pass(model, rows):
    x, grad_output = torch.zeros(rows, model.in_features), torch.zeros(rows, model.out_features)
    model.zero_grad()
    return lambda: model(x.requires_grad_()).backward(grad_output)


@pytest.mark.parametrize(
    ("name", "architecture"),
    sweep(TARGETS, ARCHITECTURES, default=[("paper", 80), ("layer", 100), ("FCKAN", 90)]),
)
def test_both_passes_take_few_launches_with_pytorchs_own(name, architecture):
    make, rows, most = TARGETS[name]
    with compiler.pretending(architecture) as driver:
        launched = compiler.launches(driver, training_pass(make(), rows))
    assert len(launched) <= most, launched
    assert checked(driver) == {"plan_kernel.run_jobs"}
    assert driver.binaries[0].uses_tensor_cores() or name == "paper"  # whose first launch is its norm


def test_the_count_includes_pytorchs_launches():
    with compiler.pretending(90) as driver:
        launched = compiler.launches(driver, lambda: torch.empty(2, 3).T.contiguous().sum(0))
    assert [name for name in launched if name.endswith(("contiguous", "sum"))] == [
        "aten::contiguous",
        "aten::sum",
    ]


def test_other_batch_sizes_compile_nothing_more():
    model, counts = fk.KANLayer(3, 2, "base", base=False), []
    with compiler.compiling_for(80) as driver:
        for rows in (1, 2, 16, 33, 128, 129, 1000, 4096, 16384):
            both_passes(model, rows)
            counts.append(len(driver.binaries))
    assert counts == [3] * 5 + [5] * 4  # from 129 rows the chain sums the weights' gradients too


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (lambda: fk.KANLayer(512, 512), 1024),
        (lambda: fk.KANLayer(784, 64), 4096),
        (lambda: fk.KANLayer(8, 8), 65536),
        (lambda: fk.KANLayer(256, 256, "dog", base=False), 512),
        (lambda: fk.KANLayer(2, 2, grid_size=300), 1),
        (lambda: fk.KAN([2] * 30), 1),
    ],
)
def test_large_work_stays_on_the_measured_kernels(model, rows):
    with compiler.compiling_for(90):
        assert plans.row_limit(lower(model())[0], F32) < rows


@pytest.mark.parametrize("architecture", OTHERS)
def test_turing_and_amd_share_no_launches(architecture):
    with compiler.compiling_for(architecture):
        assert plans.row_limit(lower(fk.KAN([2, 3, 1]))[0], F32) == 0


def nodes_only():
    """Every kind of step on nodes, around the cheapest layers."""
    block = BlockSpec(3, 4, (TermSpec(Linear()),), activation="silu", products=1, output_affine=True)
    return fk.Network(
        NetworkSpec((StageSpec(((block,), (BlockSpec(3, 3, block.terms),)), "concat", bias=True),))
    )


MORE = {
    **NETWORKS,
    "nodes": nodes_only,
    "widest_chain": lambda: fk.FCKAN([32, 56, 32]),
    "inference": lambda: fk.KAN([21, 64, 64, 24]),
    "heavy": lambda: fk.FCKAN([9, 33, 3], (BSpline(5, 7), BSpline(uneven=True), "meyer", "legendre")),
    "branches": lambda: fk.FCKANLayer(5, 130, ["base"] * 16, "max"),
    "fine": lambda: fk.KAN([2, 5, 1], grid_size=200),
    "ones": lambda: fk.FCKAN([1, 1, 1]),
}


@pytest.mark.parametrize(
    ("name", "work", "architecture"),
    sweep(
        MORE,
        [(64, F32), (200, F32), (200, F64), (64, F16)],
        ARCHITECTURES,
        default=[("nodes", (64, F16), 89)],
    ),
)
def test_every_kind_of_network_compiles(name, work, architecture):
    with compiler.compiling_for(architecture) as driver:
        both_passes(MORE[name](), *work)
    checked(driver, work[1])


def test_a_tensor_of_another_shape_is_refused_before_any_launch():
    plan, tensors = lower(fk.KANLayer(3, 2))
    with (
        compiler.compiling_for(90) as driver,
        pytest.raises(ValueError, match=r"\[3, 8, 2\] .* got \[2, 8, 2\]"),
    ):
        plans.forward(plan, torch.empty(4, 3), [tensors[0][:2], *tensors[1:]], F32, False)
    assert not driver.launched

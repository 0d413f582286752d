"""Whole plans in shared launches: on a GPU, or in the interpreter's process, where races are looked for."""

import contextlib
from dataclasses import replace

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.backends.reference.plan import walk
from fckan_kernels.functions import BSpline
from tests.closeness import assert_as_accurate
from tests.kernels.harness import BF16, F16, F32, F64, INTERPRETED, LAYOUTS, PoisonedBuffers, label, large

from ..plans import lower

backend = pytest.importorskip("fckan_kernels.backends.triton")
races = pytest.importorskip("tests.triton.races")
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = pytest.mark.parametrize("device", [DEVICE] if INTERPRETED or torch.cuda.is_available() else [])

NETWORKS = {
    "layer": lambda: fk.KANLayer(3, 2),
    "FCKAN": lambda: fk.FCKAN([2, 3, 1]),
    "gelu": lambda: fk.KANLayer(3, 2, base="gelu"),
    "products": lambda: fk.KAN([2, (1, 2), 2], "rbf", learn_grid=True),
    "norms": lambda: fk.FCKAN([5, 3, 2], ("dog", "base"), "cubic", "every_layer", norm="layer"),
    "concat": lambda: fk.FCKANLayer(3, 2, ("linear", "fourier"), "concat"),
    "mixed": lambda: fk.FCKANLayer(2, 3, (BSpline(30, uneven=True), "relu"), "concat_linear"),
    "paper": lambda: fk.preset("fc_kan", [784, 64, 10]),
    "long_norm": lambda: fk.KANLayer(1100, 2, "base", base=False, norm="layer"),
    "broad": lambda: fk.FCKAN([3, 70, 67]),
    **{
        name: lambda name=name: fk.preset(name, [3, 4, 2])
        for name in ("pykan", "fast_kan", "bsrbf_kan", "mlp")
    },
}


def through_autograd(plan, sources, grad_output, needed):
    sources = [source.detach().requires_grad_(need) for source, need in zip(sources, needed, strict=True)]
    y = walk(plan, sources[0], sources[1:], grad_output.dtype)
    found = iter(torch.autograd.grad(y, [each for each in sources if each.requires_grad], grad_output))
    return [y, *(next(found) if need else None for need in needed)]


def check(device, name, rows, stored=F32, result=None, wanted=lambda k: True, layout="contiguous", save=True):
    """Returns the number of launches, in the interpreter."""
    model, result = NETWORKS[name]().to(stored), result or stored
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.add_(0.1 * torch.randn_like(tensor))
        plan, tensors = lower(model)
    assert rows <= backend.plan.row_limit(plan, result)
    sources = [torch.randn(rows, plan.in_features).to(stored), *(tensor.detach() for tensor in tensors)]
    needed = [wanted(k) and k - 1 not in plan.constants for k in range(len(sources))]
    x, *tensors = (LAYOUTS["contiguous" if layout == "uniform" else layout](t.to(device)) for t in sources)
    grad_output = torch.randn(rows, plan.out_features, device=device).to(result)
    grad_output = (
        grad_output[0, 0].expand_as(grad_output) if layout == "uniform" else LAYOUTS[layout](grad_output)
    )
    with (
        PoisonedBuffers() as buffers,
        races.checking_races() if INTERPRETED else contextlib.nullcontext() as seen,
    ):
        y, saved = backend.plan.forward(plan, x, tensors, result, save)
        grads = backend.plan.backward(plan, grad_output, x, saved, tensors, needed) if save else []
    assert all(band.isnan().all() for band in buffers.bands)
    assert (0 if saved is None else saved.numel()) == save * rows * plan.saved_width
    plain = through_autograd(plan, sources, grad_output.cpu(), needed)
    exact = through_autograd(plan, [each.double() for each in sources], grad_output.cpu().double(), needed)
    for k, (ours, theirs, truth) in enumerate(zip([y, *grads], plain, exact, strict=False)):
        if truth is not None and result.itemsize < ours.itemsize:  # its products are TF32's
            ours, theirs = ours.to(result), theirs.to(result)
        assert_as_accurate(ours, theirs, truth, f"{name}[{k}]")
    return seen and seen.launches


@pytest.fixture
def wide(monkeypatch):
    """Small layers take the route of large ones, with every sum split."""
    tiles, plan_tiles = backend.tiles, backend.plan_tiles
    finished = plan_tiles._finished
    monkeypatch.setattr(plan_tiles, "is_narrow", lambda *_, **__: False)
    monkeypatch.setattr(
        plan_tiles,
        "_finished",
        lambda chained, *chosen: finished(chained, *(replace(t, unsplit=0, programs=2) for t in chosen)),
    )
    assert tiles.split(20, 16, 1, plan_tiles.dense(tiles.Layer(1, 1, None), False)[2])[1] == 2


@pytest.mark.parametrize("name", [large(n) if n in ("paper", "broad") else n for n in NETWORKS])
def test_both_passes_match_the_reference(device, name):
    # A norm of so few features magnifies rounding errors by chance, PyTorch's as much as ours.
    check(device, name, 3, F64 if name in ("norms", "fast_kan", "bsrbf_kan", "mlp") else F32)


@pytest.mark.parametrize("name", ["FCKAN", large("norms"), large("mixed"), large("fast_kan")])
def test_wide_layers_match_beside_a_chain(device, name, wide, monkeypatch):
    monkeypatch.setattr(backend.plan_schedule, "chain_height", lambda _: 16)
    check(device, name, 19, F64)


@pytest.mark.parametrize("name", ["FCKAN", large("norms"), large("mixed"), large("mlp")])
def test_a_chain_sums_the_weights_gradients_of_a_long_batch(device, name, monkeypatch):
    monkeypatch.setattr(backend.plan_tiles, "SHORT_BATCH", 0)
    monkeypatch.setattr(backend.plan_schedule, "chain_height", lambda _: 32)
    assert check(device, name, 35, F64) in (3, None)


@pytest.mark.parametrize(
    ("name", "rows"), [large("FCKAN", 131), large("layer", 4301), large("broad", 40)], ids=label
)
def test_real_batches_match(device, name, rows):
    check(device, name, rows)


@pytest.mark.parametrize(("stored", "result"), [(F32, BF16), (F16, F16), large(BF16, BF16)], ids=label)
def test_half_and_mixed_dtypes_match(device, stored, result):
    check(device, "FCKAN", 2, stored, result)


@pytest.mark.parametrize("layout", ["sliced", "uniform", large("transposed"), large("misaligned")])
def test_any_strides_match(device, layout):
    check(device, "layer", 3, layout=layout)


@pytest.mark.parametrize(
    ("name", "every"), [("FCKAN", 3), ("norms", 4), large("products", 2), large("mlp", 5)]
)
def test_only_the_needed_gradients_come_back(device, name, every):
    check(device, name, 2, F64, wanted=lambda k: k % every == every - 1)


def test_inference_saves_nothing_and_takes_one_launch(device):
    assert check(device, "FCKAN", 1, save=False) in (1, None)


def test_an_empty_batch_gives_zero_gradients(device):
    assert not check(device, "FCKAN", 0)


@pytest.mark.skipif(not INTERPRETED, reason="the interpreter's check of races")
@pytest.mark.parametrize("fault", ["barrier", "blocks"])
def test_a_race_would_be_found(device, fault, monkeypatch):
    pointer = backend.plan_schedule.Pointer
    if fault == "barrier":
        monkeypatch.setattr(backend.plan_kernel.tl, "debug_barrier", lambda: None)
    else:
        monkeypatch.setattr(backend.plan_schedule, "Pointer", lambda *fields: pointer(*fields[:3], 0, 0))
    with pytest.raises(AssertionError, match="no barrier" if fault == "barrier" else "stored twice"):
        check(device, "mlp", 3)

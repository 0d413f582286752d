"""The public layers on the Triton backend: on a GPU, or in the interpreter's process."""

import copy
from dataclasses import replace

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import RBF, BSpline, SiLU
from tests.closeness import assert_as_accurate
from tests.kernels.harness import BF16, F16, F32, F64, INTERPRETED, Target, label
from tests.kernels.test_contraction import make

backend = pytest.importorskip("fckan_kernels.backends.triton")
on_gpu = pytest.mark.parametrize("device", ["cuda"] if torch.cuda.is_available() and not INTERPRETED else [])
anywhere = pytest.mark.parametrize("device", ["cpu"]) if INTERPRETED else on_gpu


@anywhere
def test_training_converges_as_it_does_on_the_reference(device, monkeypatch):
    if INTERPRETED:  # which takes as long over a block of 2 rows
        monkeypatch.setattr(backend.plan_schedule, "chain_height", lambda _: 16)
    x = torch.rand(16, 2, device=device) * 2 - 1
    y = torch.sin(3 * x[:, :1]) + x[:, 1:] ** 2
    start, losses = fk.FCKANLayer(2, 1, device=device), {}
    for name in ("triton", "reference"):
        model, losses[name] = copy.deepcopy(start), []
        optimizer = torch.optim.Adam(model.parameters(), lr=0.08, betas=(0.6, 0.99))
        with fk.use_backend(name):
            for _ in range(10):
                optimizer.zero_grad()
                loss = (model(x) - y).square().mean()
                loss.backward()
                optimizer.step()
                losses[name].append(loss.item())
    assert losses["triton"][-1] < losses["triton"][0] / 8
    assert losses["triton"] == pytest.approx(losses["reference"], rel=1e-2)


@anywhere
@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_derivatives_match_finite_differences(device, check):
    layer = fk.FCKANLayer(2, 2, grid_size=2, device=device, dtype=F64)
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), x)

    x = torch.randn(2, 2, device=device, dtype=F64, requires_grad=True)
    with fk.use_backend("triton"):
        assert check(run, (x, *layer.parameters()), fast_mode=True)


@anywhere
@pytest.mark.parametrize(("dtype", "base"), [(F32, True), (BF16, True), (BF16, False)], ids=label)
def test_a_wide_layer_is_expanded_in_bounded_blocks(device, dtype, base, monkeypatch):
    monkeypatch.setattr(backend.expanded, "MAX_ELEMENTS", 400)
    monkeypatch.setattr(backend.tiles, "expands", lambda *_: True)
    heights, mm = [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda a, b, out: heights.append(a.numel()) or mm(a, b, out=out))
    case = make(BSpline() if base else RBF(), (23, 5, 6), dtype)
    (case if base else replace(case, base_weight=None)).check(Target(backend, device))
    assert 0 < max(heights) <= 400


@anywhere
@pytest.mark.parametrize(
    ("size", "derivative", "dtype"), [(5, 0, F32), (5, 1, F16), (40, 1, F32), (300, 0, F32)], ids=label
)
def test_a_gpu_without_our_tensor_cores_gets_the_same_results(device, size, derivative, dtype, monkeypatch):
    monkeypatch.setattr(backend.contraction, "has_tensor_cores", lambda _: False)
    case = make(BSpline(size), (9, 2, 3), dtype)
    factor = torch.randn_like(case.x) if derivative else None
    replace(case, factor=factor, derivative=derivative).check(Target(backend, device))


@anywhere
def test_tf32_operands_are_rounded_and_not_cut(device, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    # SiLU is the identity at 64. TF32 keeps 10 bits, and a GPU's own NaN has all its bits set.
    x = torch.tensor([[64], [64 * (1 + 0.75 / 1024)], [0]], device=device)
    x[2].view(torch.int32).fill_(0x7FFFFFFF)
    weight = torch.tensor([[1, 1 + 0.75 / 1024, -1 - 0.25 / 1024, 0]], device=device)
    weight[0, 3] = x[2, 0]
    y = backend.contraction.forward(x, None, None, weight, None, None, SiLU(), 0, F32).cpu()
    up = 1 + 1 / 1024
    assert y[:2, :3].tolist() == [[64, 64 * up, -64], [64 * up, 64 * up * up, -64 * up]]
    assert y[2].isnan().all() and y[:, 3].isnan().all()


@on_gpu
@pytest.mark.parametrize("outputs", [64, 1024])
def test_float32_products_are_tf32_only_when_asked(device, outputs):
    layer, x = fk.KANLayer(256, outputs, device=device), torch.randn(512, 256, device=device)
    exact, errors = copy.deepcopy(layer).double()(x.double()), {}
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        errors[precision] = (layer(x) - exact).abs().max() / exact.abs().max()
    assert errors["highest"] < 2e-6 < 2e-5 < errors["high"] < 2e-3


@on_gpu
@pytest.mark.parametrize(("rows", "outputs", "grid_size"), [(64, 64, 5), (512, 512, 5), (300, 20, 1000)])
def test_a_cuda_graph_replays_both_passes(device, rows, outputs, grid_size):
    layer = fk.FCKANLayer(48, outputs, grid_size=grid_size, device=device)
    x = torch.randn(rows, 48, device=device, requires_grad=True)

    def step():
        return torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()])

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    x.detach().normal_()
    graph.replay()
    assert all(map(torch.equal, replayed, step()))


@on_gpu
@pytest.mark.slow
def test_tensors_past_32_bit_offsets_work(device):
    layer = fk.FCKANLayer(16, 16, device=device, dtype=BF16)
    x = torch.zeros(2**27 + 50, 16, device=device, dtype=BF16)
    grad_output = torch.zeros_like(x)
    x[-64:].normal_()
    grad_output[-64:].normal_()

    def run(layer, x, grad_output):
        y = layer(x.requires_grad_())
        grad_x, *grads = torch.autograd.grad(y, [x, *layer.parameters()], grad_output)
        return [y[-64:].clone(), grad_x[-64:].clone(), *grads]

    tail = (x[-64:].clone(), grad_output[-64:])
    with fk.use_backend("reference"):
        exact = run(copy.deepcopy(layer).double(), *(tensor.double() for tensor in tail))
        plain = run(layer, *tail)
    for results in zip(run(layer, x, grad_output), plain, exact, strict=True):
        assert_as_accurate(*results)

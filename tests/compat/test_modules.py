"""Rows of the matrix: what PyTorch does to modules."""

import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

import fckan_kernels as fk

from .layers import assert_identical, assert_near, cpu_only, exact, outputs_and_gradients

HALVES = [torch.bfloat16, torch.float16]


def assert_near_in_half(actual, expected, dtype):
    """Errors add up over a few layers, and a gradient's are measured against the largest gradient."""
    share = 8 * torch.finfo(dtype).eps
    assert_near(actual[0], expected[0], share)
    assert_near(
        *(torch.cat([t.double().flatten() for t in each[1:]]) for each in (actual, expected)), 2 * share
    )


@pytest.mark.parametrize("dtype", HALVES)
def test_autocast(case, dtype):
    """Autocast in bfloat16 and float16"""
    layer, x = case.layer(torch.float32), case.input(32, dtype)
    for given in (x, x.float()):
        found = outputs_and_gradients(layer, given, torch.autocast(case.device, dtype)(layer.forward))
        result = given.dtype if case.name in ("KANActivation", "rational") else dtype  # as `nn.GELU`
        assert [each.dtype for each in found] == [result, given.dtype] + [torch.float32] * (len(found) - 2)
        assert_near_in_half(found, exact(outputs_and_gradients, layer, x), dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_casting(case, dtype):
    """`.to(dtype)`, and building in any dtype"""
    for layer in (case.layer(torch.float32).to(dtype), case.layer(dtype)):
        x = case.input(32, dtype)
        found = outputs_and_gradients(layer, x)
        assert {each.dtype for each in found} == {dtype}
        assert_near_in_half(found, exact(outputs_and_gradients, layer, x), dtype)


def test_meta_device(case):
    """Building on `meta`, then `to_empty` or `assign=True`"""
    layer, x = case.layer(torch.float32), case.input(dtype=torch.float32)
    with torch.device("meta"):
        filled = case.build()
    assigned = case.build(device="meta")
    assert all(tensor.is_meta for tensor in [*filled.parameters(), *filled.buffers()])
    assert filled(x.to("meta")).shape == layer(x).shape
    filled.to_empty(device=case.device).load_state_dict(layer.state_dict())
    assigned.load_state_dict(layer.state_dict(), assign=True)
    assert_identical([filled(x), assigned(x)], [layer(x)] * 2)


@pytest.mark.parametrize("each_module", [False, True])
def test_reset_parameters(case, each_module):
    """`reset_parameters`, on the layer or module by module"""
    layer, fresh = case.build(device="meta").to_empty(device=case.device), case.build(device=case.device)
    with torch.no_grad():
        for tensor in [*layer.parameters(), *layer.buffers()]:
            tensor.fill_(torch.nan)
    for module in layer.modules() if each_module else [layer]:
        if not each_module or [*module.parameters(False), *module.buffers(False)]:
            module.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in layer.parameters())
    assert_identical(list(layer.buffers()), list(fresh.buffers()))


def test_copies(case):
    """`deepcopy`, pickling and `torch.save`"""
    layer, x, file, loaded = case.layer(), case.input(), io.BytesIO(), case.layer()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    loaded.load_state_dict(torch.load(file, weights_only=True))
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded]
    expected = outputs_and_gradients(layer, x)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    for each in copies:
        assert_identical(outputs_and_gradients(each, x), expected)


def test_averaging(case):
    """`AveragedModel`, and averaging state dicts"""
    first, second, mean, x = case.layer(), case.layer(), case.layer(), case.input()
    averaged = AveragedModel(first, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    averaged.update_parameters(first)
    averaged.update_parameters(second)
    other = second.state_dict()
    mean.load_state_dict({key: (value + other[key]) / 2 for key, value in first.state_dict().items()})
    assert_near(averaged(x), mean(x))


def test_frozen_parameters(case):
    """Frozen parameters"""
    layer, x = case.layer(), case.input()
    y, grad_x, *expected = outputs_and_gradients(layer, x)
    for parameter, gradient in zip(layer.parameters(), expected, strict=True):
        layer.requires_grad_(False)
        parameter.requires_grad_()
        assert_near(torch.autograd.grad(layer(x).sin().sum(), parameter)[0], gradient)
    assert_near(outputs_and_gradients(layer.requires_grad_(False), x), [y, grad_x])


def test_fused_optimizer(case):
    """Fused optimizers"""

    def train(layer, x, fused=False):
        optimizer = torch.optim.AdamW(layer.parameters(), lr=0.01, eps=1e-4, fused=fused)
        for _ in range(3):
            optimizer.zero_grad()
            layer(x).square().mean().backward()
            optimizer.step()
        return layer(x)

    layer, x = case.layer(), case.input()
    expected = exact(train, layer, x)
    assert_near(train(layer, x, fused=True), expected, 1e-7)


def test_reparametrized_weights(case):
    """`parametrize` and `torch.nn.utils.prune` on any parameter"""
    layer, x = case.layer(), case.input()
    plain, pruned = copy.deepcopy(layer), copy.deepcopy(layer)
    for name, parameter in plain.named_parameters():
        path, _, leaf = name.rpartition(".")
        parametrize.register_parametrization(layer.get_submodule(path), leaf, nn.Tanh())
        prune.identity(pruned.get_submodule(path), leaf)
        parameter.data.tanh_()
        pruned.get_parameter(f"{name}_orig").data.tanh_()
    assert_near(layer(x), plain(x))
    assert_near(pruned(x), plain(x))


def test_inference_mode(case):
    """`inference_mode`, and training afterwards"""
    layer, x = case.layer(), case.input()
    with torch.inference_mode():
        y, built_inside = layer(x), copy.deepcopy(layer)
        assert_identical(built_inside(x.clone()), y)
    assert not y.requires_grad
    assert_near(outputs_and_gradients(layer, x), exact(outputs_and_gradients, layer, x))
    assert_near(y, layer(x))


def test_threads(case):
    """Calls from several threads"""
    layer, inputs = case.layer(), [case.input(rows) for rows in (3, 40, 17, 9) * 2]

    def run(x):
        with fk.use_backend(case.backend):
            return outputs_and_gradients(layer, x)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, inputs))
    for each, x in zip(found, inputs, strict=True):
        assert_near(each, run(x))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@cpu_only
def test_forked_workers(case):
    """Forked `DataLoader` workers"""
    layer, x, threads = (
        case.layer().requires_grad_(False),
        case.input(20_000 if len(case.sample) == 1 else 8),
        torch.get_num_threads(),
    )
    torch.set_num_threads(2)  # a child hangs if it enters the thread pool that its parent started
    try:
        expected = layer(x)
        loader = DataLoader(
            [x], None, collate_fn=layer, num_workers=1, multiprocessing_context="fork", timeout=60
        )
        assert_near(list(loader), [expected])
    finally:
        torch.set_num_threads(threads)

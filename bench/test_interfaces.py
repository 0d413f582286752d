"""The other interfaces, small and large, and how time grows with work and threads."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fckan_kernels as fk
from fckan_kernels.functions import BSpline

from .measure import race
from .rivals import PlainFCKANLayer
from .workloads import Workload, both_passes


@pytest.fixture
def timed(benchmark, report):
    """Time `ours`, in a race with `other` if there is one."""

    def run(name, ours, beside="", other=None, rounds=11):
        steps = {"ours": ours} | ({"other": other} if other else {})
        report("interfaces", {"name": name, "beside": beside, "seconds": race(steps, rounds)})
        benchmark.pedantic(ours, rounds=1)

    return run


def step_of(workload):
    return workload.step(workload.ours())


def with_threads(count, step):
    def run():
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        for _ in range(10):
            step()
        torch.set_num_threads(before)

    return run


@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(32, 16, 16), (512, 200, 100)])
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_default_layer(timed, batch, inputs, outputs, compiled):
    x, ours = torch.randn(batch, inputs), fk.FCKANLayer(inputs, outputs)
    rival = torch.compile(PlainFCKANLayer(inputs, outputs), dynamic=False)
    name = f"FCKANLayer {batch}x{inputs}x{outputs}" + ", compiled" * compiled
    ours = torch.compile(ours, fullgraph=True) if compiled else ours
    timed(name, both_passes(ours, x), "the rival", both_passes(rival, x))


@pytest.mark.parametrize(("batch", "channels", "side"), [(4, 8, 16), (8, 32, 28)])
def test_convolution(timed, batch, channels, side):
    x, layer = torch.randn(batch, channels, side, side), PlainFCKANLayer(9 * channels, channels)

    class Unfolded(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(F.unfold(x, 3, padding=1).mT)

    ours, rival = (
        fk.FCKANConv2d(channels, channels, 3, padding=1),
        torch.compile(Unfolded(layer), dynamic=False),
    )
    name = f"FCKANConv2d 3x3 on {batch}x{channels}x{side}x{side}"
    timed(name, both_passes(ours, x), "the rival on patches", both_passes(rival, x), rounds=5)


def test_fine_grid(timed):
    fine, coarse = (step_of(Workload(1024, (64, 64), BSpline(size), True)) for size in (100, 5))
    timed("bs+base 1024x64x64, grid 5", coarse, "grid 100", fine)


@pytest.mark.parametrize("function", ["dog", "rbf", "rswaf"])
def test_tails_that_would_be_denormal(timed, function):
    layer, x = fk.KANLayer(200, 100, function), torch.randn(256, 200)
    timed(
        f"{function} 256x200x100, inputs far in the tails",
        both_passes(layer, 20 * x),
        "of order 1",
        both_passes(layer, x),
    )


@pytest.mark.parametrize("function", ["dog", "bs", "rbf"])
@pytest.mark.parametrize("grown", [(2560, (100, 100)), (256, (1000, 100)), (256, (100, 1000))], ids=str)
def test_ten_times_the_work(timed, function, grown):
    small, large = Workload(256, (100, 100), function), Workload(*grown, function)
    timed(small.name, step_of(small), large.name, step_of(large))


@pytest.mark.parametrize("function", ["dog", "bs", "rbf"])
@pytest.mark.parametrize("shape", [(8, (16, 16)), (64, (64, 32)), (1024, (256, 256))], ids=str)
def test_two_threads(timed, function, shape):
    workload = Workload(*shape, function)
    step = step_of(workload)
    timed(f"{workload.name}, 10 steps on two threads", with_threads(2, step), "one", with_threads(1, step))


@pytest.mark.parametrize("widths", [[4, 8, 1], [784, 64, 10], [1024, 1024, 1024]], ids=str)
def test_load(timed, tmp_path, widths):
    path = tmp_path / "model.safetensors"
    fk.save(fk.FCKAN(widths), path)
    timed(f"load, FCKAN {widths}", lambda: fk.load(path), rounds=5)


@pytest.mark.parametrize("rows", [1000, 20000])
def test_formula(timed, rows):
    model, x = fk.KAN([2, 1, 1]), torch.rand(rows, 2) * 2 - 1
    fk.fit(model, x[:1000], torch.exp(torch.sin(torch.pi * x[:1000, :1]) + x[:1000, 1:] ** 2))
    timed(f"formula, KAN [2, 1, 1], {rows} rows", lambda: fk.formula(model, x), rounds=1)


@pytest.mark.parametrize(("rows", "columns"), [(500, 8), (10000, 30)])
def test_estimator(timed, rows, columns):
    from sklearn.neural_network import MLPRegressor

    from fckan_kernels.estimators import FCKANRegressor

    x = np.random.default_rng(0).normal(size=(rows, columns))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
    ours, mlp = FCKANRegressor(random_state=0), MLPRegressor(early_stopping=True, random_state=0)
    timed(
        f"FCKANRegressor.fit {rows}x{columns}",
        lambda: ours.fit(x, y),
        "MLPRegressor",
        lambda: mlp.fit(x, y),
        rounds=1,
    )


def test_import(timed):
    ours, bare = (
        functools.partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("fckan_kernels", "torch")
    )
    timed("import fckan_kernels", ours, "import torch", bare, rounds=3)

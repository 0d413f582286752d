"""Rows of the matrix: two processes on loopback against one."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from fckan_kernels.nn.stage import Stage

from .layers import LAYERS, Case, assert_near, cpu_only

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
WHOLE = StateDictOptions(full_state_dict=True)


def start(case, dtype=torch.float64):
    torch.manual_seed(0)
    return case.layer(dtype), case.input(8, dtype)


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):  # DDP notices an unused parameter on the second step
        optimizer.zero_grad()
        model(x).sin().mean().backward()
        optimizer.step()
    return model


def shard(layer, mesh, **options):
    for module in [*(each for each in layer.modules() if isinstance(each, Stage)), layer]:
        fully_shard(module, mesh=mesh, **options)
    return layer


def work(rank, folder):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    mesh, results = init_device_mesh("cpu", (2,)), {}
    for name in LAYERS:
        for backend in ("native", "reference"):
            found = {}
            with Case(name, backend).active() as case:
                layer, x = start(case)
                found["ddp"] = train(DistributedDataParallel(layer), x.chunk(2)[rank]).module.state_dict()

                sharded = shard(case.build(device="meta", dtype=torch.float64), mesh).to_empty(device="cpu")
                for module in sharded.modules():
                    if hasattr(module, "reset_parameters"):
                        module.reset_parameters()
                set_model_state_dict(sharded, start(case)[0].state_dict(), options=WHOLE)
                found["fsdp"] = get_model_state_dict(train(sharded, x.chunk(2)[rank]), options=WHOLE)

                layer, x = start(case, torch.float32)
                y = shard(layer, mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))(x)
                y.sum().backward()
                found["mixed"] = y.detach()
            results[name, backend] = found
    if rank == 0:
        torch.save(results, folder / "results")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return torch.load(folder / "results")


@pytest.fixture
def found(case, results):
    return results[case.name, case.backend]


def assert_trained_alike(case, state):
    expected = train(*start(case)).state_dict()
    assert_near([state[key] for key in expected], list(expected.values()))


@cpu_only
def test_ddp(case, found):
    """DDP, with no unused parameters"""
    assert_trained_alike(case, found["ddp"])


@cpu_only
def test_fsdp(case, found):
    """FSDP2: built on `meta`, loaded, trained and gathered"""
    assert_trained_alike(case, found["fsdp"])


@cpu_only
def test_fsdp_mixed_precision(case, found):
    """FSDP2 with mixed precision"""
    layer, x = start(case, torch.float32)
    torch.testing.assert_close(found["mixed"], layer.bfloat16()(x.bfloat16()))


@pytest.mark.parametrize("flags", [["--fsdp"], pytest.param([], marks=pytest.mark.slow)])
def test_the_torchrun_example_learns(flags):
    example = Path(__file__).parents[2] / "examples" / "distributed.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", example, "--device", "cpu", "--steps", "150", *flags]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("RMSE")[1]) < 0.15  # the target's own spread is 1.4

"""Rows of the matrix: two processes on loopback against one."""

import copy
import os
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from filelock import FileLock
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision, MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from fckan_kernels.nn.stage import Stage

from .layers import LAYERS, Case, assert_near, costly, cpu_only

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
WHOLE = StateDictOptions(full_state_dict=True)


def row(test):
    return cpu_only(costly(*LAYERS, reference=["Linear", "FCKANLayer"])(test))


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


def inner_units(layer):
    """A convolution that skips its padding can only be sharded as a whole."""
    skips = getattr(layer, "padding_mode", "") == "skip"
    return [each for each in layer.modules() if isinstance(each, Stage) and not skips]


def shard(layer, mesh, **options):
    for module in [*inner_units(layer), layer]:
        fully_shard(module, mesh=mesh, **options)
    return layer


def two_passes(model, x):
    """The gradients of a loss on two forward passes, as in contrastive learning."""
    (model(x) * model(x.flip(-1))).mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def flatten(layer, **options):
    return FullyShardedDataParallel(layer, device_id=torch.device("cpu"), **options)


def under_fsdp1(case, rank):
    layer, x = start(case)
    found = {"fsdp1": copy.deepcopy(train(flatten(layer), x.chunk(2)[rank]).state_dict())}
    layer, x = start(case, torch.float32)
    halved = flatten(layer, mixed_precision=MixedPrecision(torch.bfloat16, buffer_dtype=torch.bfloat16))
    found["fsdp1 mixed"] = halved(x).detach(), copy.deepcopy(halved.state_dict())
    return found


def under_ddp(case, rank):
    layer, x = start(case)
    found = {"two passes": two_passes(DistributedDataParallel(layer), x.chunk(2)[rank])}
    found["ddp"] = train(DistributedDataParallel(start(case)[0]), x.chunk(2)[rank]).module.state_dict()
    return found


def under_fsdp2(case, rank, mesh):
    layer, x = start(case)
    sharded = shard(case.build(device="meta", dtype=torch.float64), mesh).to_empty(device="cpu")
    for module in sharded.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    set_model_state_dict(sharded, layer.state_dict(), options=WHOLE)
    found = {"fsdp": get_model_state_dict(train(sharded, x.chunk(2)[rank]), options=WHOLE)}
    layer, x = start(case, torch.float32)
    y = shard(layer, mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))(x)
    y.sum().backward()
    return found | {"mixed": y.detach()}


def work(rank, folder, cells):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)  # FSDP1 is deprecated
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    mesh, results = init_device_mesh("cpu", (2,)), {}
    for cell in cells:
        with Case(*cell).active() as case:
            results[cell] = under_ddp(case, rank) | under_fsdp1(case, rank) | under_fsdp2(case, rank, mesh)
    if rank == 0:
        torch.save(results, folder / "results")
    dist.barrier()
    # Wrappers keep gloo's threads alive, and one that frees a tensor while Python shuts down aborts it.
    os._exit(0)


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """One pair of processes serves every selected cell, for all of xdist's workers."""
    items = [
        item for item in request.session.items if "found" in item.fixturenames and item.path == request.path
    ]
    cells = sorted({item.callspec.params["case"] for item in items})
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(shared / "distributed.lock"):
        if not (shared / "distributed").exists():
            folder = tmp_path_factory.mktemp("processes")
            torch.multiprocessing.spawn(work, (folder, cells), nprocs=2)
            (folder / "results").rename(shared / "distributed")
    return torch.load(shared / "distributed")


@pytest.fixture
def found(case, results):
    return results[case.name, case.backend]


def in_bfloat16(layer, x):
    return layer.bfloat16()(x.bfloat16())


def assert_trained_alike(case, state):
    expected = train(*start(case)).state_dict()
    assert_near([state[key] for key in expected], list(expected.values()))


@row
def test_ddp(case, found):
    """DDP, with no unused parameters"""
    assert_trained_alike(case, found["ddp"])


@row
def test_two_ddp_passes(case, found):
    """DDP, with two forward passes before one backward pass"""
    assert_near(found["two passes"], two_passes(*start(case)))


@row
def test_fsdp1(case, found):
    """FSDP1: trained and gathered"""
    assert_trained_alike(case, found["fsdp1"])


@row
def test_fsdp1_mixed_precision(case, found):
    """FSDP1 with parameters and buffers in bfloat16"""
    (layer, x), (y, state) = start(case, torch.float32), found["fsdp1 mixed"]
    torch.testing.assert_close(state, layer.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(y, in_bfloat16(layer, x))


@row
def test_fsdp(case, found):
    """FSDP2: built on `meta`, loaded, trained and gathered"""
    assert_trained_alike(case, found["fsdp"])


@row
def test_fsdp_mixed_precision(case, found):
    """FSDP2 with mixed precision"""
    layer, x = start(case, torch.float32)
    for stage in inner_units(layer):  # FSDP2 casts each unit's input
        stage.register_forward_pre_hook(lambda _, arguments: (arguments[0].bfloat16(), *arguments[1:]))
    torch.testing.assert_close(found["mixed"], in_bfloat16(layer, x))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--fsdp"], []])
def test_the_torchrun_example_learns(flags):
    example = Path(__file__).parents[2] / "examples" / "distributed.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", example, "--device", "cpu", "--steps", "150", *flags]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("RMSE")[1]) < 0.15  # the target's own spread is 1.4

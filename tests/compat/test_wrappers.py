"""Rows of the matrix: what wraps, loads or measures a model."""

import copy
import importlib

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

import fckan_kernels as fk

from .layers import LAYERS, assert_identical, assert_near, costly, outputs_and_gradients


def test_data_parallel_replicas(case, monkeypatch):
    """`DataParallel`'s replicas, made on one device"""

    def doubled(tensors, devices, detach=False):
        """Other values than the original's show a replica that reads the original."""
        return [[2 * each if isinstance(each, nn.Parameter) else each.clone() for each in tensors]]

    replicating = importlib.import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(replicating, "_broadcast_coalesced_reshape", doubled)
    monkeypatch.setattr(replicating, "_get_device_index", lambda *_: 0)
    layer, x = case.layer(), case.input()
    twice = copy.deepcopy(layer)
    for parameter in twice.parameters():
        parameter.data *= 2
    layer(x)  # whatever a call caches is copied too
    found = outputs_and_gradients(layer, x, replicating.replicate(layer, [0])[0])
    y, grad_x, *others = outputs_and_gradients(twice, x)
    assert_near(found, [y, grad_x, *(2 * each for each in others)])


def test_rewritten_buffers(case, monkeypatch):
    """Buffers written anew between the two passes, as DDP does"""
    if case.backend == "triton":  # there the layers only allow for it in a process group
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    layer, x = case.layer(), case.input()

    def run(x):
        y = layer(x)
        for buffer in layer.buffers():
            buffer.copy_(buffer.clone())
        return y

    assert_identical(outputs_and_gradients(layer, x, run), outputs_and_gradients(layer, x))


def test_casting_after_pruning(case):
    """Casting and moving after `torch.nn.utils.prune`"""
    layer, x = case.layer(torch.float32), case.input()
    plain = copy.deepcopy(layer).double()
    for name, parameter in plain.named_parameters():
        path, _, leaf = name.rpartition(".")
        mask = torch.rand_like(parameter) < 0.8
        prune.custom_from_mask(layer.get_submodule(path), leaf, mask)
        parameter.data *= mask
    for _ in range(2):  # the second pass must not run into the graph of the first
        assert_near(outputs_and_gradients(layer.double(), x)[:2], outputs_and_gradients(plain, x)[:2])
    assert layer.to("meta")(x.to("meta")).is_meta


def regridded(model, x):
    if any(isinstance(module, fk.Network) for module in model.modules()):
        try:
            fk.fit_grid(model, x, tolerance=None)
            fk.refine(model, x, grid_size=9, tolerance=None)
        except ValueError as error:
            assert "another basis shares" in str(error)
    return model


@costly(*LAYERS, reference=["Linear", "FCKANLayer"])
def test_loading_other_grids(case):
    """Loading a state after `fit_grid` and `refine`, inside another module"""
    x = 3 * case.input(12) + 20
    source, target = (
        regridded(nn.Sequential(nn.Identity(), case.layer()), x),
        nn.Sequential(nn.Identity(), case.layer()),
    )
    before, parameters, earlier = copy.deepcopy(target), list(target.parameters()), target(x)
    for model in (source, before):
        target.load_state_dict(model.state_dict())
        assert_identical(outputs_and_gradients(target, x), outputs_and_gradients(model, x))
        target(x).sum().backward()
    assert earlier.requires_grad and all(a is b for a, b in zip(parameters, target.parameters(), strict=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@costly(*LAYERS, reference=["Linear"])
def test_a_state_in_half_precision(case, dtype):
    """A state cast to half precision, with its knots unrounded"""
    x = case.input(12, torch.float32) + 0.3
    source, target = regridded(case.layer(torch.float32), x), case.layer(torch.float32)
    target.load_state_dict({key: value.to(dtype) for key, value in source.state_dict().items()})
    assert_identical(target(x), source.to(dtype).float()(x))


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def with_head(transformers, build):
    class Model(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.body, self.head = nn.Linear(2, 2), build()
            self.post_init()

    return Model


@costly(*LAYERS, reference=["Linear"])
def test_from_pretrained(case, transformers, tmp_path):
    """Hugging Face's `from_pretrained`, on a checkpoint with all, part or none of the layer"""
    model_class, x = with_head(transformers, case.build), case.input(dtype=torch.float32)
    saved = model_class(transformers.PretrainedConfig())
    saved.head = case.layer(torch.float32).cpu()
    state, first = saved.state_dict(), "head." + next(saved.head.named_parameters())[0]
    for missing in ([], [first], [key for key in state if key.startswith("head.")]):
        saved.save_pretrained(tmp_path, state_dict={key: state[key] for key in state if key not in missing})
        torch.use_deterministic_algorithms(True)  # which fills raw memory with NaN
        try:
            loaded = model_class.from_pretrained(tmp_path)
        finally:
            torch.use_deterministic_algorithms(False)
        fresh = [name for name, _ in loaded.named_parameters() if name in missing]
        found = loaded.state_dict()
        assert_identical(*({key: each[key] for key in state if key not in fresh} for each in (found, state)))
        assert not any(found[key].equal(state[key]) for key in fresh)
        assert 0 < loaded.head.to(case.device)(x).std() < 10


def edit_edges(layer, x):
    fk.edge(layer, 0, 0, 1).remove()
    fk.edge(layer, 0, 1, 0).fix("square", x)
    fk.edge(layer, 0, 2, 0).fix("identity", x)


CHANGES = {
    "fit_grid": lambda layer, x: fk.fit_grid(layer, x, tolerance=None),
    "refine": lambda layer, x: fk.refine(layer, x, grid_size=[10, 5, 20], tolerance=None),
    "fit": lambda layer, x: fk.fit(layer, x, 1e4 * x[:, :2], steps=3),
    "edits": edit_edges,
}


@pytest.mark.parametrize("names", [*([name] for name in CHANGES), list(CHANGES)], ids="+".join)
@pytest.mark.parametrize("options", [{}, {"max_shard_size": 400}], ids=["whole", "shards"])
def test_from_pretrained_reopens_a_changed_layer(transformers, tmp_path, names, options):
    model_class = with_head(transformers, lambda: fk.FCKANLayer(3, 2, ("bs", "rbf"), "product"))
    saved, x = model_class(transformers.PretrainedConfig()), 300 + 10 * torch.randn(20, 3)
    for name in names:
        CHANGES[name](saved.head, x)
    saved.save_pretrained(tmp_path, **options)
    loaded, report = model_class.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_identical(loaded.state_dict(), saved.state_dict())
    assert_identical(outputs_and_gradients(loaded.head, x), outputs_and_gradients(saved.head, x))


def test_from_pretrained_follows_a_base_models_prefix_and_refuses_other_names(transformers, tmp_path):
    base_class, x = with_head(transformers, lambda: fk.KANLayer(3, 2)), torch.randn(20, 3)
    base_class.base_model_prefix = "base"

    class Task(base_class):
        def __init__(self, config):
            transformers.PreTrainedModel.__init__(self, config)
            self.base = base_class(config)
            self.post_init()

    saved = base_class(transformers.PretrainedConfig())
    edit_edges(saved.head, x)
    saved.save_pretrained(tmp_path)
    task = Task.from_pretrained(tmp_path)
    task.save_pretrained(tmp_path / "task")
    for layer in (task.base.head, base_class.from_pretrained(tmp_path / "task").head):
        assert_identical(layer(x), saved.head(x))
    renamed = {key.replace("head.", "top."): value for key, value in saved.state_dict().items()}
    saved.save_pretrained(tmp_path / "renamed", state_dict=renamed)
    with pytest.raises(RuntimeError, match=r"left out head.*another name"):
        base_class.from_pretrained(tmp_path / "renamed", key_mapping={"^top": "head"})


def test_building_a_hugging_face_model_keeps_a_trained_layer(transformers):
    layer = fk.FCKANLayer(3, 2)
    before = copy.deepcopy(layer.state_dict())
    with_head(transformers, lambda: layer)(transformers.PretrainedConfig())
    assert_identical(layer.state_dict(), before)


@pytest.mark.parametrize("buffers", [False, True])
def test_cpu_offload(case, buffers):
    """`accelerate.cpu_offload`"""
    model, x = nn.Sequential(case.layer()), case.input()
    expected = model(x)
    pytest.importorskip("accelerate").cpu_offload(model, torch.device(case.device), offload_buffers=buffers)
    for _ in range(2):
        with torch.no_grad():
            assert_near(model(x), expected)
        assert all(parameter.is_meta for parameter in model.parameters())


def test_counting_operations(case):
    """`FlopCounterMode` counts both passes"""
    layer, x = case.layer(), case.input().requires_grad_()
    with FlopCounterMode(display=False) as counter:
        y = layer(x)
        forward = counter.get_total_flops()
        y.sum().backward()
    if case.name in ("KANActivation", "rational"):  # PyTorch counts no element-wise work
        assert counter.get_total_flops() == 0
    else:
        assert 2 * y.numel() <= forward < counter.get_total_flops()


def test_the_profiler(case):
    """The profiler sees a call under `no_grad`"""
    layer, x = case.layer(), case.input()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile, torch.no_grad():
        layer(x)
    names = {event.name for event in profile.events()}
    if case.backend == "reference" or case.name == "own-function":
        products = {"aten::mm", "aten::addmm", "aten::bmm", "aten::sum"}
        assert names & ({"aten::div"} if case.name == "rational" else products)
    else:
        assert any(name.startswith("fckan::") for name in names)

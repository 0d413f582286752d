import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from safetensors import safe_open
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import BSpline, Wavelet
from fckan_kernels.models.files import FORMAT_VERSION

from ..own_functions import Cauchy, Steps

MODELS = {
    "layer": lambda: fk.FCKANLayer(3, 2, combine="concat_linear", dtype=torch.float64),
    "one function": lambda: fk.KANLayer(3, 2, "fourier", dtype=torch.float16),
    "network": lambda: fk.FCKAN([3, 4, 2], combine_at="every_layer", norm="layer", dropout=0.5),
    "grids": lambda: fk.KAN([3, (2, 1), 1], grid_size=[2, 9, 4], grid_range=[(0, 1)] * 3, learn_grid=True),
    "bfloat16": lambda: fk.KAN([3, 2], BSpline(50, uneven=True)).bfloat16(),
    **{name: lambda name=name: fk.preset(name, [3, 4, 2]) for name in fk.models.PRESETS},
}


@pytest.fixture
def path(tmp_path):
    fk.save(fk.FCKAN([3, 4, 2], ("dog", BSpline(uneven=True))), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, edit):
    """Edit the file as one of format 1, which has no checksum to give the change away."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    metadata = {key: value for key, value in metadata.items() if "sha256" not in key} | {
        "format_version": "1"
    }
    edit(metadata, tensors)
    safetensors.torch.save_file(tensors, path, metadata)


def in_spec(old, new):
    return lambda metadata, _: metadata.update(spec=metadata["spec"].replace(old, new))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_saved_one(name, path):
    model = MODELS[name]().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    fk.save(model, path)
    loaded = fk.load(str(path))
    assert (type(loaded), loaded.spec, loaded.training) == (type(model), model.spec, False)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    x = torch.randn(5, 3).to(next(model.parameters()).dtype)
    assert torch.equal(loaded(x), model(x))
    assert all(parameter.requires_grad for parameter in loaded.parameters())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_each_format_version_still_loads(version):
    path = Path(__file__).with_name(f"format{version}.safetensors")
    recorded = fk.load_extras(path)
    torch.testing.assert_close(fk.load(path)(torch.tensor(recorded["x"])), torch.tensor(recorded["y"]))


def test_frozen_parameters_the_mode_and_extras_are_kept(path):
    model = fk.KANLayer(3, 2)
    next(model.blocks()).bias.requires_grad_(False)
    fk.save(model, path, extras={"classes": ["cat", "$dög"]})
    loaded = fk.load(path)
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in model.parameters()]
    assert loaded.training and fk.load_extras(path) == {"classes": ["cat", "$dög"]}


def test_load_takes_a_device_and_a_dtype(path):
    assert fk.load(path, dtype=torch.float64)(torch.zeros(3, dtype=torch.float64)).dtype == torch.float64
    assert all(parameter.is_meta for parameter in fk.load(path, device="meta").parameters())


def test_loading_draws_no_random_numbers_and_lets_go_of_the_file(path):
    before = torch.get_rng_state()
    model = fk.load(path)
    assert torch.equal(torch.get_rng_state(), before)
    y = model(torch.ones(3))
    path.write_bytes(bytes(path.stat().st_size))
    assert torch.equal(model(torch.ones(3)), y)


def test_own_functions_are_handed_back_by_name(path):
    model, x = fk.FCKAN([3, 4, 2], (Steps(7), Cauchy())), torch.randn(5, 3)
    fk.save(model, path)
    for own in ([Steps, Cauchy], [Cauchy(), Steps()]):
        assert torch.equal(fk.load(path, functions=own)(x), model(x))
    with pytest.raises(ValueError, match=r"model.safetensors.*'Cauchy'.*functions="):
        fk.load(path, functions=[Steps])


def sine(phase):
    class Sine(Wavelet):
        def __init__(self, frequency, shape=torch.sin):  # and no settings()
            self.frequency, self.shape = frequency, shape

        def formula(self, u):
            return self.shape(self.frequency * u + phase)

    return Sine


def test_a_constructors_arguments_are_kept_without_settings(path):
    Sine, x = sine(0), torch.randn(5, 3)
    model = fk.FCKANLayer(3, 2, [Sine(2), Sine(frequency=3)])
    fk.save(model, path)
    for own in (Sine, Sine(7)):
        assert torch.equal(fk.load(path, functions=[own])(x), model(x))


def test_an_own_function_that_computes_something_else_is_refused(path):
    Sine = sine(0)
    fk.save(fk.KANLayer(3, 2, Sine(2, torch.tanh)), path)
    assert fk.load(path, functions=[Sine(2, torch.tanh)]).in_features == 3
    for other in (Sine, Sine(2), sine(1)(2, torch.tanh)):
        with pytest.raises(ValueError, match=r"Sine.*other values"):
            fk.load(path, functions=[other])
    with pytest.raises(ValueError, match=r"two different functions.*Sine"):
        fk.save(fk.FCKANLayer(3, 2, [Sine(2), Sine(2, torch.tanh)]), path)


@pytest.mark.parametrize(
    "build",
    [
        lambda: fk.FCKANConv1d(4, 6, 3, 2, 1, groups=2, padding_mode="circular", grid_size=[2, 3, 4, 5]),
        lambda: fk.FCKANConv2d(4, 2, (2, 3), padding="same", dilation=2, bias=False, combine="concat"),
        lambda: fk.FCKANConv3d(4, 2, 2, (1, 2, 3), 1, padding_mode="skip", functions="bs", base="gelu"),
    ],
)
def test_a_convolution_is_saved_with_its_refined_grids(build, path):
    conv = build().eval()
    x = 2 * torch.randn(3, 4, *[7] * len(conv.AXES))
    fk.refine(conv, x, grid_size=7, tolerance=None)
    fk.save(conv, path)
    loaded = fk.load(path)
    assert type(loaded) is type(conv) and repr(loaded) == repr(conv) and torch.equal(loaded(x), conv(x))
    assert not any(module.training for module in loaded.modules())


def test_any_damaged_byte_is_noticed(path):
    content = path.read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    for place in [*range(0, header, 97), *range(header, len(content), 61), len(content) - 1]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(ValueError, match="damaged" if place >= header else "cannot load"):
            fk.load(path)


def test_wrappers_are_taken_off(path):
    model = fk.KAN([3, 2])
    fk.save(torch.compile(nn.DataParallel(model), backend="eager"), path)
    torch.testing.assert_close(fk.load(path).state_dict(), model.cpu().state_dict())


def test_what_a_file_cannot_describe_is_refused_and_the_earlier_file_stays(path):
    class Doubled(fk.KAN):
        def forward(self, x):
            return 2 * super().forward(x)

    before, extended = path.read_bytes(), fk.KAN([3, 2])
    extended.head = nn.Linear(2, 2)
    for model in (nn.Sequential(fk.KANLayer(3, 2)), Doubled([3, 2])):
        with pytest.raises(TypeError, match=rf"{type(model).__name__}.*state_dict\(\)"):
            fk.save(model, path)
    with pytest.raises(ValueError, match=r"head\.weight"):
        fk.save(extended, path)
    with pytest.raises(ValueError, match="meta"):
        fk.save(fk.KAN([3, 2], device="meta"), path)
    with pytest.raises(TypeError, match="JSON"):
        fk.save(fk.KAN([3, 2]), path, extras={"model": extended})
    assert path.read_bytes() == before


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors'"):
        fk.save(fk.KAN([3, 2]), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_save_that_is_killed_while_writing_leaves_the_earlier_file(path):
    before = path.read_bytes()
    script = """if True:
        import resource, signal, sys, fckan_kernels as fk
        model = fk.KAN([100, 100])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        fk.save(model, sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_files_mode(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o640)
    fk.save(fk.KAN([7, 2]), link)
    assert link.is_symlink() and fk.load(path).in_features == 7 and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_cut_file_is_refused_by_name(path, length):
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"model\.safetensors.*cut short"):
        fk.load(path)


def test_foreign_and_absent_files_are_refused_by_name(path):
    safetensors.torch.save_file(nn.Linear(2, 2).state_dict(), path)
    with pytest.raises(ValueError, match=r"model\.safetensors.*from_state_dict"):
        fk.load(path)
    torch.save(nn.Linear(2, 2), path)
    with pytest.raises(ValueError, match=r"model\.safetensors.*not a safetensors file"):
        fk.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        fk.load(path.with_name("absent"))


WEIGHT, POINTS = "stages.0.branches.0.0.terms.0.weight", "stages.0.branches.1.0.terms.0.grid.points"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda metadata, _: metadata.update(format_version=str(FORMAT_VERSION + 1)), "newer"),
        (lambda metadata, _: metadata.pop("spec"), "inconsistent"),
        (lambda metadata, _: metadata.update(spec="[" * 100_000), "inconsistent"),
        (lambda metadata, _: metadata.update(spec=json.dumps({"stages": 3})), "inconsistent"),
        (lambda _, tensors: tensors.pop(WEIGHT), f"missing tensors {WEIGHT}"),
        (lambda _, tensors: tensors.update(stray=torch.ones(1)), "unknown tensors stray"),
        (lambda _, tensors: tensors.update({WEIGHT: torch.ones(4, 3)}), "of shape [3, 4], got [4, 3]"),
        (lambda _, tensors: tensors.update({WEIGHT: tensors[WEIGHT].double()}), "dtype"),
        (lambda _, tensors: tensors[POINTS].neg_(), "ascending"),
        (in_spec('"dog"', '"haar"'), "'haar'"),
        (in_spec('"dog"', '"morlet"'), ""),
        (in_spec('"mask": false', '"mask": true'), "missing tensors"),
        (in_spec('"FCKAN"', '"Module"'), "'Module'"),
        (in_spec('"in_features": 3', f'"in_features": {10**12}'), "of shape [1000000000000, "),
        (in_spec('"in_features": 3', f'"in_features": {10**30}'), ""),
        (in_spec('"grid_size": 5', f'"grid_size": {10**9}'), "grid_size"),
    ],
)
def test_a_newer_inconsistent_or_absurd_file_is_refused_by_name(path, edit, message):
    rewrite(path, edit)
    with pytest.raises(ValueError, match=rf"model\.safetensors.*{re.escape(message)}"):
        fk.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda stage, block: block.steps.update({"squash": nn.Tanh()}),
        lambda stage, block: block.steps.update({"activation": nn.ReLU()}),
        lambda stage, block: setattr(block.norm, "eps", 0.1),
        lambda stage, block: setattr(block.terms[0], "function", fk.functions.Morlet()),
        lambda stage, block: setattr(stage, "combine", "sum"),
    ],
)
def test_an_edit_that_adds_no_tensor_is_not_silently_dropped(edit, path):
    model = fk.FCKAN([3, 4, 2], combine="quadratic", norm="layer")
    edit(model.stages[0], next(model.blocks()))
    with pytest.raises(ValueError, match="a file cannot describe"):
        fk.save(model, path)
    with pytest.raises(ValueError, match="changed by hand"):
        fk.prune(model, torch.rand(20, 3))

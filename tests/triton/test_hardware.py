"""Machines that cannot run the kernels, and versions of Triton that launch them differently."""

import warnings
from unittest import mock

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.ops import backend, backend_name

compiler = pytest.importorskip("tests.triton.compiler")
internals = compiler.backend.internals


@pytest.fixture(autouse=True)
def choosing_afresh():
    with mock.patch.object(backend, "_choose", backend.functools.cache(backend._choose.__wrapped__)):
        yield


def assert_falls_back(reason):
    with pytest.warns(UserWarning, match=f"{reason}.*slower reference") as caught:
        assert [backend_name("cuda"), backend_name("cuda")] == ["reference", "reference"]
    assert len(caught) == 1
    with pytest.raises(RuntimeError, match=reason), fk.use_backend("triton"):
        backend_name("cuda")


@pytest.mark.parametrize("named", [None, "no-such-compiler"])
def test_with_no_c_compiler_the_reference_serves_and_says_so_once(named, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", named) if named else monkeypatch.delenv("CC", raising=False)
    assert_falls_back("needs a C compiler")


def test_a_driver_that_cannot_be_built_leaves_the_reference(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(internals, "driver", mock.Mock(side_effect=AssertionError("libcuda.so not found")))
    assert_falls_back("libcuda.so not found")


def test_a_gpu_older_than_turing_leaves_the_reference():
    with compiler.compiling_for(70):
        assert_falls_back("this GPU has 7.0")


@pytest.mark.parametrize("architecture", [75, 90, "gfx90a", "gfx1100"])
def test_other_gpus_take_the_kernels_without_a_word(architecture):
    with compiler.compiling_for(architecture), warnings.catch_warnings(action="error"):
        assert backend_name("cuda") == "triton"


@pytest.mark.parametrize("architecture", [75, "gfx90a"])
def test_grouped_bases_take_the_reference_on_turing_and_amd_and_say_so_once(architecture):
    serves = compiler.backend.serves
    compiler.backend.hardware._warn_of_groups.cache_clear()
    with compiler.compiling_for(architecture), pytest.warns(UserWarning, match="slower reference") as caught:
        assert [serves(name, None, 0, True) for name in ["contraction", "edge_sum"] * 2] == [False, True] * 2
    assert len(caught) == 1
    with compiler.compiling_for(80):
        assert serves("contraction", None, 0, True)


@pytest.mark.parametrize(
    ("version", "architecture", "examined", "documented"),
    [("3.6", 90, 1, 0), ("3.8", 90, 1, 1), ("3.9", 90, 3, 0), ("3.6", "gfx90a", 3, 0)],
)
def test_shortcuts_to_a_launch_are_taken_only_where_they_were_tested(
    version, architecture, examined, documented, monkeypatch
):
    monkeypatch.setattr(internals, "VERSION", tuple(version.split(".")))
    branches, triton = [torch.empty(1, 1, device="meta")], internals.triton

    def spy(owner, name):
        return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    with (
        compiler.compiling_for(architecture) as driver,
        spy(triton.JITFunction, "run") as examine,
        spy(triton.compiler.CompiledKernel, "__getitem__") as bind,
    ):
        for _ in range(3):
            compiler.backend.combine.forward(branches, None, None, "sum")
    assert driver.launched == ["combine._forward"] * 3
    assert (examine.call_count, bind.call_count) == (examined, documented)


@pytest.mark.parametrize(("architecture", "stages"), [(90, 3), (100, 1), (103, 1), (120, 3), ("gfx90a", 3)])
def test_only_gpus_with_tcgen05_lose_their_pipelining(architecture, stages):
    with compiler.compiling_for(architecture):
        assert compiler.backend.hardware.safe_stages(3) == stages

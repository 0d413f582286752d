"""Every test here runs once on each target: a backend, on one device or instruction set."""

import contextlib
import importlib.util

import pytest
import torch

from fckan_kernels.ops.backend import load

from .harness import INTERPRETED, Target


def target_names():
    if INTERPRETED:  # in a process of its own, which tests/triton starts
        return ["triton-cpu"]
    names = ["triton-cuda"] if torch.cuda.is_available() and importlib.util.find_spec("triton") else []
    with contextlib.suppress(RuntimeError):  # installed with no compiler
        names += [f"native-{name}" for name in load("native").instruction_sets()]
    return names


@pytest.fixture(params=target_names())
def target(request):
    backend, variant = request.param.split("-", 1)
    if backend == "triton":
        yield Target(load(backend), variant)
    else:
        with load(backend).use_instruction_set(variant):
            yield Target(load(backend), "cpu")

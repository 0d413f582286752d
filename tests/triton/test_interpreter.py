"""Runs the kernel tests in Triton's interpreter, which has to be chosen before Triton is imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

OPERATORS = (
    "contraction",
    "edge_sum",
    "combine",
    "derivatives",
    "groups",
    "activation",
    "rational",
    "convolution",
)
PATHS = [*(f"kernels/test_{name}.py" for name in OPERATORS), "triton/test_layers.py", "triton/test_plans.py"]


@pytest.mark.parametrize(
    ("paths", "marks"),
    [
        pytest.param(PATHS, "not slow", id="default"),
        *(pytest.param([path], "slow", id=path, marks=pytest.mark.slow) for path in PATHS),
    ],
)
def test_the_kernels_are_right_in_the_interpreter(paths, marks):
    command = [sys.executable, "-m", "pytest", "-q", "-m", marks, *(f"tests/{path}" for path in paths)]
    command += ["-p", "tests.triton.quick_interpreter", "-p", "tests.triton.selection"]
    # numpy warns of the overflows and divisions by zero that the formulas select away.
    command += ["-W", "ignore::RuntimeWarning"]
    environment = {**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

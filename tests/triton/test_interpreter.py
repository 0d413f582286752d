"""Runs the kernel tests in Triton's interpreter, which has to be chosen before Triton is imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "path",
    [
        "kernels/test_contraction.py",
        "kernels/test_edge_sum.py",
        "kernels/test_combine.py",
        "triton/test_layers.py",
        "triton/test_plans.py",
    ],
)
def test_the_kernels_are_right_in_the_interpreter(path, marks):
    # numpy warns of the overflows and divisions by zero that the formulas select away.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "tests.triton.quick_interpreter",
        "-m",
        marks,
        "-W",
        "ignore::RuntimeWarning",
        f"tests/{path}",
    ]
    environment = {**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

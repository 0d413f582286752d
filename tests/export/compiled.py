"""Compile exported C, and call it."""

import ctypes
import re
import shutil
import subprocess

import pytest
import torch

import fckan_kernels as fk

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]


def compile_with(compiler, *arguments):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    done = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr[:2000]


def defined(source):
    """The header's numbers, such as `INPUTS` and `STACK_BYTES`."""
    found = re.findall(
        r"#define \w+_(INPUTS|OUTPUTS|\w{5}_BYTES) (\d+)", source.with_suffix(".h").read_text()
    )
    return {name: int(value) for name, value in found}


def call(source, x, name="net", level="-O2"):
    library = source.with_suffix(".so")
    compile_with("cc", "-std=c99", level, *STRICT, "-shared", "-fPIC", source, "-o", library, "-lm")
    function, sizes = getattr(ctypes.CDLL(library), name), defined(source)
    x = torch.as_tensor(x).float().contiguous()
    assert x.shape[1] == sizes["INPUTS"]
    y = torch.full((len(x), sizes["OUTPUTS"]), 12345.0)
    for row, out in zip(x, y, strict=True):
        function(ctypes.c_void_p(row.data_ptr()), ctypes.c_void_p(out.data_ptr()))
    return y


def in_c(model, x, folder, **options):
    fk.export_c(model, folder / "net.c")
    return call(folder / "net.c", x, **options)

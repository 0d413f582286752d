"""Compile a network ahead of time with AOTInductor, and run it from C++ with libtorch and no Python."""

import subprocess
from pathlib import Path

import torch
from torch.utils.cpp_extension import include_paths, library_paths

import fckan_kernels as fk

MAIN = r"""
#include <ATen/ops/linspace.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>

int main() {
  torch::inductor::AOTIModelPackageLoader model("model.pt2");
  const at::Tensor y = model.run({at::linspace(-2, 2, 15).reshape({5, 3})})[0].contiguous();
  for (int k = 0; k < y.numel(); k++) std::printf("%.9g\n", y.data_ptr<float>()[k]);
}
"""

model = fk.FCKAN([3, 8, 2]).eval()
program = torch.export.export(model, (torch.rand(4, 3),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
torch._inductor.aoti_compile_and_package(program, package_path="model.pt2")

Path("main.cpp").write_text(MAIN)
flags = [f"-I{path}" for path in include_paths()]
flags += [flag for path in library_paths() for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
libraries = ["-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
subprocess.run(["c++", "-std=c++20", "main.cpp", *flags, *libraries, "-o", "main"], check=True)

from_cpp = torch.tensor([float(line) for line in subprocess.check_output(["./main"]).split()]).view(5, 2)
expected = model(torch.linspace(-2, 2, 15).view(5, 3))
print(f"C++ is within {(from_cpp - expected).abs().max():.1e} of PyTorch")

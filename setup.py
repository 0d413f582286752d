"""Builds the native kernels with CMake and ninja. Everything else is in pyproject.toml."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        destination = Path(self.get_ext_fullpath(extension.name)).resolve().parent
        settings = [
            "-GNinja",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={destination}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        # A fresh folder, because CMake caches the paths of tools that pip installs anew for each build.
        with tempfile.TemporaryDirectory() as folder:
            try:
                subprocess.run(["cmake", "-S", Path(__file__).parent, "-B", folder, *settings], check=True)
                subprocess.run(["cmake", "--build", folder], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise CompileError(str(error)) from error


setup(
    # Optional: with no compiler the install succeeds, and the package runs on the reference backend.
    ext_modules=[Extension("fckan_kernels.backends.native._kernels", sources=[], optional=True)],
    cmdclass={"build_ext": CMakeBuild},
)

"""Compiles the kernels for a GPU that is not there, through the backend's own launchers."""

import contextlib
import inspect
import itertools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from fckan_kernels.backends import triton as backend
from fckan_kernels.backends.triton import launch

SHARED_MEMORY = {80: 166_912, 89: 101_376, 90: 232_448, 100: 232_448}
_devices = itertools.count(100)  # Triton keeps its compiled kernels by device


def _name(kernel):
    return f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"


def kernel_names():
    """Every kernel of the backend, as `module.name`. Helpers differ by having no run-time sizes."""
    modules = [module for module in vars(backend).values() if inspect.ismodule(module)]
    functions = [f for module in modules for f in vars(module).values() if isinstance(f, triton.JITFunction)]
    return {_name(function) for function in functions if function.do_not_specialize}


@dataclass
class Binary:
    name: str
    cubin: bytes
    shared: int

    def dump(self, option):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def usage(self):
        """Among others, `REG`, and `STACK`, which is the bytes that a thread spills."""
        return {name: int(count) for name, count in re.findall(r"([A-Z]+):(\d+)", self.dump("-res-usage"))}

    def uses_tensor_cores(self):
        return re.search(r"\b(HMMA|HGMMA|UTCHMMA|DMMA)", self.dump("-sass")) is not None


class StandInDriver:
    """Answers what Triton asks of a driver, keeps the binaries that it is given, and launches nothing."""

    def __init__(self, architecture):
        self.architecture, self.device, self.binaries, self.utils = architecture, next(_devices), [], self

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        self.name = _name(source.fn)
        return lambda *arguments: None

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_MEMORY[self.architecture]}

    def load_binary(self, name, cubin, shared, device):
        self.binaries.append(Binary(self.name, cubin, shared))
        return mock.MagicMock(), None, 0, 0, 1024

    def unload_module(self, module):
        pass


@contextlib.contextmanager
def compiling_for(architecture):
    """Yields a list that receives each kernel that the backend launches on meta tensors."""
    driver, specialization = StandInDriver(architecture), launch._specialization
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(launch, "_specialization", lambda tensors: (driver, specialization(tensors))),
    ):
        yield driver.binaries

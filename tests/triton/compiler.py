"""Compiles the kernels for a GPU that is not there, through the backend's own launchers."""

import contextlib
import functools
import inspect
import itertools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from fckan_kernels.backends import triton as backend
from fckan_kernels.backends.triton import bases, launch, wavelets
from fckan_kernels.ops import backend as choice

SHARED_MEMORY = {
    70: 98_304,
    75: 65_536,
    80: 166_912,
    89: 101_376,
    90: 232_448,
    100: 232_448,
    103: 232_448,
    "gfx90a": 65_536,
    "gfx1100": 65_536,
}
# A kernel that has registers to spare may still have a few words of stack: CUDA's sine keeps a table there,
# and ptxas sometimes trades a register for occupancy. One that ran out of registers may have none.
MOST_REGISTERS, SMALL_STACK = 255, 32
# PyTorch's operators that only allocate, make a view, or leave any work to another operator.
_NO_WORK = (
    "empty",
    "new_empty",
    "view",
    "as_strided",
    "detach",
    "alias",
    "expand",
    "select",
    "to",
    "resize_",
)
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
    code: bytes
    shared: int
    amd: bool
    stages: int

    def dump(self, option):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.code)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def usage(self):
        """Among others, `REG`, and `STACK`, which is the bytes that a thread spills."""
        return {name: int(count) for name, count in re.findall(r"([A-Z]+):(\d+)", self.dump("-res-usage"))}

    def spills(self):
        if self.amd:  # its notes are MessagePack, where 0 is one byte
            return b".private_segment_fixed_size\x00" not in self.code
        registers, stack = map(self.usage().get, ("REG", "STACK"))
        return stack > (SMALL_STACK if registers < MOST_REGISTERS else 0)

    def uses_tensor_cores(self):
        return re.search(r"\b(HMMA|HGMMA|UTCHMMA|DMMA)", self.dump("-sass")) is not None


class StandInDriver:
    """Answers what Triton asks of a driver, and keeps the binaries and the names of what it would launch."""

    def __init__(self, architecture):
        self.architecture, self.device, self.utils = architecture, next(_devices), self
        self.amd, self.binaries, self.launched = isinstance(architecture, str), [], []

    def get_current_target(self):
        threads = 64 if self.architecture == "gfx90a" else 32
        return GPUTarget("hip" if self.amd else "cuda", self.architecture, threads)

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        self.name, self.stages = _name(source.fn), metadata.num_stages
        return functools.partial(self._launch, self.name, len(source.fn.arg_names))

    def _launch(self, name, count, x, y, z, stream, function, metadata, details, enter, leave, *arguments):
        assert len(arguments) == count and 0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16
        self.launched.append(name)

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_MEMORY[self.architecture]}

    def load_binary(self, name, code, shared, device):
        self.binaries.append(Binary(self.name, code, shared, self.amd, self.stages))
        return object(), None, 0, 0, 1024

    def unload_module(self, module):
        pass


@triton.jit
def _every_formula(data, curves, waves, STEP: tl.constexpr):
    x, g = tl.load(data + tl.arange(0, 32)), tl.arange(0, 32)
    for n in tl.static_range(0, 6, STEP):
        for k in tl.static_range(len(curves)):
            x += curves[k](x, g, data, 3, n)
        for k in tl.static_range(len(waves)):
            x += waves[k](x, n)
    tl.store(data + g, x)


def launch_every_formula(dtype, step):
    """At every `step`-th order, in one small kernel, which compiles much sooner than their own kernels."""
    curves = (*bases._CURVES.values(), *itertools.chain(*bases._LOCAL_CURVES.values()))
    data = torch.empty(64, dtype=dtype, device="meta")
    _every_formula[(1,)](data, curves, tuple(wavelets.FORMULAS.values()), step, num_warps=1)


@contextlib.contextmanager
def compiling_for(architecture):
    """Yields the driver that receives each kernel that the backend launches on meta or CPU tensors."""
    driver, specialization = StandInDriver(architecture), launch._specialization
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(launch, "_specialization", lambda tensors: (driver, specialization(tensors))),
    ):
        yield driver


@contextlib.contextmanager
def pretending(architecture):
    """As `compiling_for`, and layers on the CPU take the GPU's route. Their results are arbitrary."""
    try:
        with (
            compiling_for(architecture) as driver,
            mock.patch.object(backend, "DEVICE_TYPES", ("cuda", "cpu")),
            choice.use_backend("triton"),
        ):
            yield driver
    finally:
        choice._choose.cache_clear()
        choice.resolve.cache_clear()


def launches(driver, step):
    """The names of our kernels that `step` launches, and of PyTorch's operators that would launch one."""
    driver.launched.clear()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step()

    def computes(event):
        name = event.name.removeprefix("aten::")
        return name != event.name and not name.startswith(_NO_WORK)

    def outermost(event):
        return event is None or (not computes(event) and outermost(event.cpu_parent))

    theirs = [event.name for event in profile.events() if computes(event) and outermost(event.cpu_parent)]
    return [*driver.launched, *theirs]

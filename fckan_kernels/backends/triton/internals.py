"""Every name of Triton's that we use and that is not its documented language, and why.

None is needed to import the backend. Without the driver, the reference backend runs instead. Without the
others, launches take longer.
"""

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import triton

VERSION = tuple(triton.__version__.split(".")[:2])
# These versions choose a compiled kernel for an NVIDIA GPU by each tensor's dtype and alignment, and by
# nothing else.
KNOWN_SPECIALIZATION = (("3", "6"), ("3", "8"))
# The order of `compiled.run`'s arguments changes between versions, so it is called directly only in versions
# that have been tested on a GPU.
TESTED_RUN = (("3", "6"),)


def _nothing() -> None:
    pass


# `triton.jit` makes another kind of function under `TRITON_INTERPRET=1`.
INTERPRETED = not isinstance(triton.jit(_nothing), triton.JITFunction)


def driver() -> Any:
    """Triton's driver for the GPU. The first call builds it with the system's C compiler."""
    return triton.runtime.driver.active


def architecture() -> tuple[str, int | str]:
    """The current device's vendor and architecture: `("cuda", 90)`, `("hip", "gfx90a")` and so on."""
    target = driver().get_current_target()
    return target.backend, target.arch


def lacks_c_compiler() -> bool:
    """Whether Triton would find no C compiler.

    Triton compiles a launcher for each new kernel, so a driver that loads from its cache proves nothing.
    """
    builder = getattr(getattr(getattr(triton, "knobs", None), "build", None), "impl", None)
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return sys.platform == "linux" and builder is None and not any(map(shutil.which, names))


def source_hash(function: Any) -> str:
    """A hash of a `triton.jit` function and all that it calls.

    Triton's own cache key misses a function that is passed inside a constant.
    """
    return getattr(function, "cache_key", None) or function.fn.__qualname__ + os.urandom(8).hex()


def relauncher(compiled: Any, grid: tuple[int, int, int], device: int) -> Callable[..., None] | None:
    """A function that launches `compiled` without examining its arguments, or `None` if Triton must do that.

    Triton must on AMD's GPUs, where it also specialises a kernel on whether each tensor is smaller than 2 GB.
    """
    if compiled is None or VERSION not in KNOWN_SPECIALIZATION or architecture()[0] != "cuda":
        return None
    if VERSION not in TESTED_RUN:
        return compiled[grid]
    run, stream, handles = (
        compiled.run,
        driver().get_current_stream,
        (compiled.function, compiled.packed_metadata),
    )

    def launch(*arguments: Any) -> None:
        # Like Inductor, this skips the profiler's launch hooks, which would cost more than the launch itself.
        run(*grid, stream(device), *handles, None, None, None, *arguments)

    return launch

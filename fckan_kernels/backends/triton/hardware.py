"""What the GPU at hand can run."""

import functools
import warnings
from typing import Any

import torch

from . import internals
from .internals import INTERPRETED

DEVICE_TYPES = ("cuda", "cpu") if INTERPRETED else ("cuda",)
OLDEST, AMPERE = 75, 80  # compute capabilities
# The compute capabilities, such as the B200's and B300's, whose products Triton compiles to `tcgen05`.
TCGEN05 = range(100, 120)


def obstacle() -> str | None:
    """Why the kernels cannot run on this machine's GPU, if they cannot."""
    if INTERPRETED:
        return None
    if internals.lacks_c_compiler():
        return "Triton needs a C compiler; install gcc or clang, or name one in CC"
    try:
        vendor, version = internals.architecture()
    except Exception as error:  # the compiler, the linker and the GPU's driver raise different types
        # Without a GPU the model is only being traced, for a machine that may well run the kernels.
        return f"Triton cannot start ({error})" if torch.cuda.is_available() else None
    if vendor == "cuda" and int(version) < OLDEST:
        return f"it needs compute capability {OLDEST / 10} or later, and this GPU has {int(version) / 10}"
    return None


def safe_stages(stages: int) -> int:
    """How many of these pipeline `stages` a kernel may have on the current device.

    Triton can give wrong results, with no error, when it pipelines `tcgen05` products
    (triton-lang/triton issues 9871, 10590 and 10821).
    """
    if INTERPRETED:
        return stages
    vendor, version = internals.architecture()
    return 1 if vendor == "cuda" and int(version) in TCGEN05 else stages


@functools.cache
def _is_ampere_or_later(driver: Any, device: int) -> bool:
    with torch.cuda.device(device):
        vendor, version = internals.architecture()
    return vendor == "cuda" and int(version) >= AMPERE


def has_tensor_cores(tensor: torch.Tensor) -> bool:
    """Whether `tensor`'s device has the tensor cores that our matrix products were written for.

    Triton does not use Turing's tensor cores, and AMD's have no TF32. There the vendor's BLAS does the
    products.
    """
    return INTERPRETED or _is_ampere_or_later(internals.driver(), tensor.get_device())


@functools.cache
def _all_are_ampere_or_later(driver: Any) -> bool:
    vendor, version = internals.architecture()
    # PyTorch is asked about the other GPUs, because asking Triton would open a CUDA context on each.
    majors = [torch.cuda.get_device_capability(k)[0] for k in range(torch.cuda.device_count())]
    return vendor == "cuda" and int(version) >= AMPERE and all(10 * major >= AMPERE for major in majors)


def all_have_tensor_cores() -> bool:
    """`has_tensor_cores` for every GPU of this machine, where there is no tensor to ask about."""
    try:
        return INTERPRETED or _all_are_ampere_or_later(internals.driver())
    except RuntimeError:  # there is no GPU, and a model is only being traced
        return False


@functools.cache
def _warn_of_groups() -> None:
    warnings.warn("on this GPU a basis with groups takes the slower reference backend", stacklevel=2)


def serves(operator: str, function: object, derivative: int, grouped: bool) -> bool:
    """Whether the kernels take a call that has a derivative or groups. The BLAS route has no groups."""
    if grouped and operator == "contraction" and not all_have_tensor_cores():
        _warn_of_groups()
        return False
    return True

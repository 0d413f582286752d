"""The operators in threaded SIMD C++ (`csrc/`), the default on a CPU."""

from . import combine, contraction, edge_sum, plan
from ._kernels import current_tensors
from .launch import instruction_sets, use_instruction_set
from .optimizer import adamw

DEVICE_TYPES = ("cpu",)

__all__ = [
    "DEVICE_TYPES",
    "adamw",
    "combine",
    "contraction",
    "current_tensors",
    "edge_sum",
    "instruction_sets",
    "plan",
    "use_instruction_set",
]

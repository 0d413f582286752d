"""The operators in threaded SIMD C++ (`csrc/`), the default on a CPU."""

from . import combine, contraction, edge_sum
from .launch import instruction_sets, use_instruction_set

DEVICE_TYPES = ("cpu",)

__all__ = ["DEVICE_TYPES", "combine", "contraction", "edge_sum", "instruction_sets", "use_instruction_set"]

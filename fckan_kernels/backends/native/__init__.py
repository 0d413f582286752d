"""The operators in threaded SIMD C++ (`csrc/`), the default on a CPU."""

from . import activation, combine, contraction, convolution, edge_sum, plan, rational
from ._kernels import current_tensors
from .launch import instruction_sets, use_instruction_set
from .optimizer import adamw, train

DEVICE_TYPES = ("cpu",)


def serves(operator: str, function: object, derivative: int, grouped: bool) -> bool:
    return True


__all__ = [
    "DEVICE_TYPES",
    "activation",
    "adamw",
    "combine",
    "contraction",
    "convolution",
    "current_tensors",
    "edge_sum",
    "instruction_sets",
    "plan",
    "rational",
    "serves",
    "train",
    "use_instruction_set",
]

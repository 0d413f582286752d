"""The operators as Triton kernels. Every element has one writer, so results repeat bit for bit."""

from . import activation, combine, contraction, edge_sum, plan
from .hardware import DEVICE_TYPES, all_have_tensor_cores, obstacle


def serves(operator: str, function: object, derivative: int, grouped: bool) -> bool:
    """Whether the kernels take a call that has a derivative or groups. A BLAS gets one group at a time."""
    return not (grouped and operator == "contraction") or all_have_tensor_cores()


__all__ = ["DEVICE_TYPES", "activation", "combine", "contraction", "edge_sum", "obstacle", "plan", "serves"]

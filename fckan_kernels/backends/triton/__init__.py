"""The operators as Triton kernels. Every element has one writer, so results repeat bit for bit."""

from . import combine, contraction, edge_sum
from .hardware import DEVICE_TYPES, obstacle

__all__ = ["DEVICE_TYPES", "combine", "contraction", "edge_sum", "obstacle"]

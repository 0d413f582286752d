"""The operators as Triton kernels. Every element has one writer, so results repeat bit for bit."""

from . import activation, combine, contraction, convolution, edge_sum, plan, rational
from .hardware import DEVICE_TYPES, obstacle, serves

__all__ = [
    "DEVICE_TYPES",
    "activation",
    "combine",
    "contraction",
    "convolution",
    "edge_sum",
    "obstacle",
    "plan",
    "rational",
    "serves",
]

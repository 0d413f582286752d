"""Kolmogorov-Arnold network layers for PyTorch, on fused CPU and GPU kernels."""

from . import functions
from .nn import FCKAN, KAN, FCKANLayer, KANLayer, Network
from .ops import use_backend

__all__ = ["FCKAN", "KAN", "FCKANLayer", "KANLayer", "Network", "functions", "use_backend"]

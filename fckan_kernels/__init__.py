"""Kolmogorov-Arnold network layers for PyTorch, on fused CPU and GPU kernels."""

from . import functions
from .models import load, load_extras, preset, save
from .nn import FCKAN, KAN, FCKANConv1d, FCKANConv2d, FCKANLayer, KANLayer, Network
from .ops import use_backend

__all__ = [
    "FCKAN",
    "KAN",
    "FCKANConv1d",
    "FCKANConv2d",
    "FCKANLayer",
    "KANLayer",
    "Network",
    "functions",
    "load",
    "load_extras",
    "preset",
    "save",
    "use_backend",
]

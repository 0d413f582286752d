"""Kolmogorov-Arnold network layers for PyTorch, on fused CPU and GPU kernels."""

# ruff: noqa: F403
from . import functions  # noqa: F401
from .analysis import *
from .models import *
from .nn import *
from .ops import use_backend  # noqa: F401
from .symbolic import *
from .training import *

"""The operators in plain PyTorch: the specification of the kernels, differentiable to any order."""

from . import combine, contraction, edge_sum

__all__ = ["combine", "contraction", "edge_sum"]

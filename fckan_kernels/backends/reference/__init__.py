"""The operators in plain PyTorch: the specification of the kernels, differentiable to any order."""

from . import activation, combine, contraction, edge_sum, rational

__all__ = ["activation", "combine", "contraction", "edge_sum", "rational"]

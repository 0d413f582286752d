"""The operators in plain PyTorch: the specification of the kernels, differentiable to any order."""

from . import activation, combine, contraction, convolution, edge_sum, rational

__all__ = ["activation", "combine", "contraction", "convolution", "edge_sum", "rational"]

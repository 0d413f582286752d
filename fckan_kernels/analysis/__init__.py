"""Seeing inside a model and reshaping it: edges, grids, pruning and plots."""

from .grids import fit_grid, refine
from .plot import plot
from .pruning import prune
from .sparsity import regularization

__all__ = ["fit_grid", "plot", "prune", "refine", "regularization"]

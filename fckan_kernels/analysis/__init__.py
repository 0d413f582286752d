"""Seeing inside a model and reshaping it: edges, grids, pruning and plots."""

from .grids import fit_grid, refine
from .input_importance import importance
from .plot import plot
from .pruning import prune
from .sparsity import regularization, sparsity_penalty
from .steering import edge

__all__ = ["edge", "fit_grid", "importance", "plot", "prune", "refine", "regularization", "sparsity_penalty"]

"""Seeing inside a model and reshaping it: grids, pruning, plots and formulas."""

from .formulas import Formulas, FormulaWarning, formula
from .grids import fit_grid, refine
from .plotting import plot
from .pruning import prune
from .sparsity import regularization

__all__ = ["FormulaWarning", "Formulas", "fit_grid", "formula", "plot", "prune", "refine", "regularization"]

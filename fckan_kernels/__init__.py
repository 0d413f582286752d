"""Kolmogorov-Arnold network layers for PyTorch, on fused CPU and GPU kernels."""

from . import functions
from .analysis import fit_grid, plot, prune, refine, regularization
from .models import from_state_dict, load, load_extras, preset, save
from .nn import FCKAN, KAN, FCKANConv1d, FCKANConv2d, FCKANLayer, KANLayer, Network
from .ops import use_backend
from .symbolic import Formulas, FormulaWarning, discover, formula
from .training import fit

__all__ = [
    "FCKAN",
    "KAN",
    "FCKANConv1d",
    "FCKANConv2d",
    "FCKANLayer",
    "FormulaWarning",
    "Formulas",
    "KANLayer",
    "Network",
    "discover",
    "fit",
    "fit_grid",
    "formula",
    "from_state_dict",
    "functions",
    "load",
    "load_extras",
    "plot",
    "preset",
    "prune",
    "refine",
    "regularization",
    "save",
    "use_backend",
]

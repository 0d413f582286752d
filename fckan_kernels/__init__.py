"""Kolmogorov-Arnold network layers for PyTorch, on fused CPU and GPU kernels."""

from . import _pickled_paths, functions  # noqa: F401 (importing the first registers its paths)
from .analysis import edge, fit_grid, importance, plot, prune, refine, regularization, sparsity_penalty
from .loading import load
from .models import convert, export_c, from_state_dict, load_extras, preset, save
from .nn import (
    FCKAN,
    KAN,
    FCKANConv1d,
    FCKANConv2d,
    FCKANConv3d,
    FCKANLayer,
    KANActivation,
    KANLayer,
    Network,
    param_groups,
)
from .ops import use_backend
from .symbolic import Formulas, FormulaWarning, discover, formula, from_formula
from .training import fit, solve

__all__ = [
    "FCKAN",
    "KAN",
    "FCKANConv1d",
    "FCKANConv2d",
    "FCKANConv3d",
    "FCKANLayer",
    "FormulaWarning",
    "Formulas",
    "KANActivation",
    "KANLayer",
    "Network",
    "convert",
    "discover",
    "edge",
    "export_c",
    "fit",
    "fit_grid",
    "formula",
    "from_formula",
    "from_state_dict",
    "functions",
    "importance",
    "load",
    "load_extras",
    "param_groups",
    "plot",
    "preset",
    "prune",
    "refine",
    "regularization",
    "save",
    "solve",
    "sparsity_penalty",
    "use_backend",
]

"""From a model or a table to a formula. sympy and scipy load with the first call."""

import sys

from . import result
from .discovery import discover
from .extract import formula
from .result import Formulas, FormulaWarning, Misfit
from .to_network import from_formula

# Pickles written by 0.1.0 name `Formulas` and `Misfit` by this path.
sys.modules["fckan_kernels.analysis.formulas"] = sys.modules[__name__]
sys.modules["fckan_kernels.analysis.formulas.result"] = result

__all__ = ["FormulaWarning", "Formulas", "Misfit", "discover", "formula", "from_formula"]

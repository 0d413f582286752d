"""From a model or a table to a formula. sympy and scipy load with the first call."""

from .discovery import discover
from .from_network.extract import formula
from .result import Formulas, FormulaWarning, Misfit
from .to_network import from_formula

__all__ = ["FormulaWarning", "Formulas", "Misfit", "discover", "formula", "from_formula"]

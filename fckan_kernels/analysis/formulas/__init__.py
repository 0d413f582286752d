"""From a trained model to a formula. sympy and scipy load with the first call."""

from .extract import formula
from .result import Formulas, FormulaWarning, Misfit

__all__ = ["FormulaWarning", "Formulas", "Misfit", "formula"]

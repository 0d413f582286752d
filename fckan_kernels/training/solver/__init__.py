"""Levenberg-Marquardt on residuals that the user writes."""

from .solve import ConvergenceWarning, solve

__all__ = ["ConvergenceWarning", "solve"]

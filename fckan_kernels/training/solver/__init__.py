"""Levenberg-Marquardt on residuals that the user writes."""

from .solve import solve

__all__ = ["solve"]

"""Levenberg-Marquardt for small networks."""

from .fit import Fit, fit

__all__ = ["Fit", "fit"]

"""Levenberg-Marquardt for small networks."""

from .fit import fit
from .result import Fit

__all__ = ["Fit", "fit"]

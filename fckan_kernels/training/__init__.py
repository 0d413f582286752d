"""The training loop, the data sets and the paper's experiments."""

from .discovery import discover
from .least_squares import Fit, fit
from .loop import Trainer, predict, seeded

__all__ = ["Fit", "Trainer", "discover", "fit", "predict", "seeded"]

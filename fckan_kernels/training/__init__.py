"""The `Trainer` and its schedules, and least squares."""

from .least_squares import Fit, fit
from .loop import Trainer, predict, seeded

__all__ = ["Fit", "Trainer", "fit", "predict", "seeded"]

"""The `Trainer` and its schedules, and least squares: `fit` for data, `solve` for equations."""

from .least_squares import Fit, fit
from .loop import Trainer, predict, seeded
from .solver import ConvergenceWarning, solve

__all__ = ["ConvergenceWarning", "Fit", "Trainer", "fit", "predict", "seeded", "solve"]

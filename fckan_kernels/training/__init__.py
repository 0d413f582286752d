"""The `Trainer` and its schedules, and least squares: `fit` for data, `solve` for equations."""

from .least_squares import Fit, fit
from .loop import Trainer, predict, seeded
from .solver import solve

__all__ = ["Fit", "Trainer", "fit", "predict", "seeded", "solve"]

"""The training loop, the data sets and the paper's experiments."""

from .loop import Trainer, predict, seeded

__all__ = ["Trainer", "predict", "seeded"]

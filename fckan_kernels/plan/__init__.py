"""The plan of a module: lowering it to steps, choosing what runs them, and caching both."""

from .lowering import Lowering, Source, stacked, times
from .module import Lowerable, lower, lower_child
from .route import run

__all__ = ["Lowerable", "Lowering", "Source", "lower", "lower_child", "run", "stacked", "times"]

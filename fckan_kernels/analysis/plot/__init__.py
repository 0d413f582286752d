"""Pictures of a network. matplotlib is imported when the first is drawn."""

from .network_plot import plot

__all__ = ["plot"]

"""Pictures of a network. matplotlib loads with the first one."""

from .network_plot import plot

__all__ = ["plot"]

"""Removing the nodes that a network can do without."""

from .selection import prune

__all__ = ["prune"]

"""Other libraries' checkpoints, and their layers inside live models."""

from .checkpoints import from_state_dict
from .in_place import convert
from .sources import SOURCES

__all__ = ["SOURCES", "convert", "from_state_dict"]

"""Other libraries' checkpoints."""

from .convert import from_state_dict
from .sources import SOURCES

__all__ = ["SOURCES", "from_state_dict"]

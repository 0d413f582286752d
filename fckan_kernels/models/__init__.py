"""Published models, other libraries' checkpoints, and model files."""

from . import initializers  # noqa: F401 (it registers them)
from .files import load, load_extras, save
from .foreign import SOURCES, from_state_dict
from .presets import PRESETS, preset, preset_options

__all__ = ["PRESETS", "SOURCES", "from_state_dict", "load", "load_extras", "preset", "preset_options", "save"]

"""Published models, other libraries' checkpoints, and model files."""

from .files import load, load_extras, save
from .presets import PRESETS, preset, preset_options

__all__ = ["PRESETS", "load", "load_extras", "preset", "preset_options", "save"]

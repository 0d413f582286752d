"""Published models, other libraries' checkpoints, and model files."""

from . import initializers  # noqa: F401 (it registers them)
from .export import export_c
from .files import load_extras, save
from .foreign import SOURCES, convert, from_state_dict
from .presets import PRESETS, preset, preset_options

__all__ = [
    "PRESETS",
    "SOURCES",
    "convert",
    "export_c",
    "from_state_dict",
    "load_extras",
    "preset",
    "preset_options",
    "save",
]

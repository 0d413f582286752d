"""The modules that released pickles name, and that have since moved."""

import sys

from . import symbolic
from .backends import window
from .tables import columns

MOVED = {
    "analysis.formulas": symbolic,
    "analysis.formulas.result": symbolic.result,
    "nn.patches": window,
    "training.columns": columns,
}
sys.modules.update({f"{__package__}.{path}": module for path, module in MOVED.items()})

"""The modules that released pickles name, and that have since moved."""

import sys

from . import symbolic
from .nn.conv import patches
from .tables import columns

MOVED = {
    "analysis.formulas": symbolic,
    "analysis.formulas.result": symbolic.result,
    "nn.patches": patches,
    "training.columns": columns,
}
sys.modules.update({f"{__package__}.{path}": module for path, module in MOVED.items()})

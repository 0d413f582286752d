"""The search behind `discover`.

`find` takes one output from its rows to its formula. The `beam` holds the best trees so far. It gets its
first from `sparse` regression, `polynomials` and `waves`, and grows them by `moves`, which a linear `screen`
picks from thousands of `monomials` and `templates`. `schedule` has the order of the work, and `verdict`
judges the result.
"""

import math
from typing import NamedTuple


class Limits(NamedTuple):
    """The arguments of `discover` that bound a search."""

    functions: frozenset[str]
    max_size: int
    tolerance: float
    give_up: float = math.inf
    """The search ends early if its first formulas all leave more than this share of the spread."""

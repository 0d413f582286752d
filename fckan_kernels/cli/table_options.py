"""From `fckan fit`'s options that name columns to the estimator's arguments."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ..tables.cells import cell_error, loosely
from ..tables.columns import Column, listed
from ..tables.targets import Examples
from .table_run import RowRoles


def found_names(option: str, names: Iterable[str], table: pd.DataFrame) -> list[str]:
    """The `names` as `table` spells them."""
    spellings = {loosely(name): name for name in table}
    found = [name if name in table else spellings.get(loosely(name), name) for name in names]
    if absent := [name for name in found if name not in table]:
        raise ValueError(f"expected {option} to name a column among {listed(table, 20)}, got {absent[0]!r}")
    return found


def constraints(
    increasing: Sequence[str], decreasing: Sequence[str], X: pd.DataFrame
) -> dict[str, int] | None:
    rising, falling = found_names("--increasing", increasing, X), found_names("--decreasing", decreasing, X)
    if both := [name for name in rising if name in falling]:
        raise ValueError(f"expected column {both[0]!r} to be --increasing or --decreasing, got both")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1) or None


def with_roles(
    examples: Examples, weight: str | None, groups: str | None, time: str | None, ignore: Sequence[str]
) -> tuple[Examples, RowRoles]:
    """Takes these columns out of the inputs. The time stays one, unless it is among those to `ignore`."""
    X, y, classes = examples
    weight_cells, group_cells, time_cells = (
        None if name is None else X[found_names(option, [name], X)[0]]
        for option, name in (("--weight", weight), ("--groups", groups), ("--time", time))
    )
    weights = np.ones(len(X))
    if weight_cells is not None:
        weights = Column(str(weight_cells.name)).read(weight_cells)
        if (bad := ~(weights >= 0)).any() or not weights.any():
            raise cell_error(
                str(weight_cells.name), weight_cells, bad, "a weight of at least 0, and some above"
            )
    unused = [each.name for each in (weight_cells, group_cells) if each is not None]
    X, kept = X.drop(columns=unused + found_names("--ignore", ignore, X)), weights > 0
    if not X.shape[1]:
        raise ValueError("expected a column to learn from, got only the target, weights and groups")
    return Examples(X[kept], y[kept], classes), RowRoles(weights, group_cells, time_cells).where(kept)

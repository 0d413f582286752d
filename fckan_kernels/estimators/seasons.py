"""Extra training rows that tell the network what to predict past the ends of a column of time.

Where one input is a time and another its place in a cycle, the last time occurs with one day of the year
only. A forecast pairs that time with every other day, and nothing in the table says what the network should
give there. So the rows of the last cycle are repeated with their time set to the end. Those of the first
cycle are repeated likewise.
"""

import numpy as np
from numpy.typing import NDArray

from ..tables.columns import Array

# The search for a time reads this many rows.
SEARCHED_ROWS = 500
# A step between two rows is short if it is below this share of the median step between rows in no order.
SHORT_STEP = 0.4
# An input follows another if this share of its steps is short once the rows are sorted by the other.
# Unrelated inputs give about 0.2, and the month along a monthly series gives 11 in 12.
SHORT_SHARE = 0.75
# Values form a cycle if their correlation with those of one period later is above this, and with those of
# half a period later is negative.
REPEATS = 0.8
# An input with fewer different values than this is no time: it has rows from the whole cycle at each value.
FEWEST_TIMES = 24
# Inputs that are correlated with the time by more than this, such as the year, move to the end with it.
MOVES_WITH = 0.9
# Each end gets at most this share of the table as extra rows, or `FEW_COPIES` if that is more.
COPIED_SHARE, FEW_COPIES = 0.1, 200


def _period(times: Array, values: Array) -> float:
    """The time that `values` take from low to high and back, or 0 unless they repeat after that time."""
    low, high = np.quantile(values, (0.3, 0.7))
    outer = (values <= low) | (values >= high)
    turns = times[outer][1:][np.diff(values[outer] >= high)]
    lengths = turns[2:] - turns[:-2]
    if not len(lengths):
        return 0.0
    period = float(lengths.mean())
    early = times <= times[-1] - period
    lagged = np.array([np.interp(times[early] + lag, times, values) for lag in (0, period / 2, period)])
    if not np.ptp(lagged, axis=1).all():
        return 0.0
    _, half, whole = np.corrcoef(lagged)[0]
    return period if half < 0 and whole > REPEATS else 0.0


def _longest_cycle(z: Array, correlations: Array) -> tuple[float, int]:
    """The longest period with which one input repeats along another, or 0, and that other input."""
    short, found = SHORT_STEP * np.median(abs(np.diff(z, axis=0)), axis=0), [(0.0, 0)]
    for k, column in enumerate(z.T):
        if len(np.unique(column)) >= FEWEST_TIMES:
            ordered = z[column.argsort(kind="stable")]
            follows = (abs(np.diff(ordered, axis=0)) < short).mean(0) >= SHORT_SHARE
            follows &= abs(correlations[k]) <= MOVES_WITH
            found += [(_period(ordered[:, k], each), k) for each in ordered.T[follows]]
    return max(found)


def rows_past_the_ends(
    z: Array, reaches: Array, shuffled: NDArray[np.intp]
) -> tuple[NDArray[np.intp], Array]:
    """Which rows of the network's inputs `z` to repeat, and their new inputs. Most tables have none.

    Args:
        reaches: `[2, inputs]`, the ends of each input.
        shuffled: Some of the rows, in no order.
    """
    # Unrounded, the cosine of the day of the week has hundreds of values, and would pass for a time.
    searched = z[shuffled[:SEARCHED_ROWS]].round(8)
    centred = searched - searched.mean(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    correlations = centred.T @ centred
    period, time = _longest_cycle(searched, correlations) if len(searched) >= FEWEST_TIMES else (0, 0)
    if not period:
        return shuffled[:0], z[:0]
    rows, inputs = [], []
    for direction in (-1, 1):
        times = direction * z[shuffled, time]
        cycle = shuffled[times >= times.max() - period]
        rows.append(cycle[: max(int(COPIED_SHARE * len(z)), FEW_COPIES)])
        ends = np.where(direction * correlations[time] > 0, reaches[1], reaches[0])
        inputs.append(np.where(abs(correlations[time]) > MOVES_WITH, ends, z[rows[-1]]))
    return np.concatenate(rows), np.concatenate(inputs)

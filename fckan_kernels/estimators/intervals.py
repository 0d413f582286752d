"""How far new rows' targets fall from their predictions, for low predictions and for high ones.

The shape comes from the training rows' residuals, of which there are many. Their size comes from the rows
that early stopping held out, since a model fits its training rows better than new ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from ..tables.columns import Array
from .holdout import Codes, Holdout
from .network_training import Trial

# The quantiles of the residuals that are kept, in standard deviations of a normal distribution.
SCORES = np.linspace(-3.5, 3.5, 29)
# Rows are sorted by their prediction and cut into bins of at least this many. Each bin gives one spread.
BIN_ROWS = 40
# A bin's quantiles are those of this many rows around it at least, each divided by its own spread.
SHAPE_ROWS = 500
# The residuals of at most this many rows are measured.
MEASURED_ROWS = 200_000
# The training rows' residuals shrink as training ends. This share of that, on a log scale, is taken to hold
# for new rows too. The rest is overfitting.
REAL_SHARE = 0.7
# Early stopping chose the network that suits the held-out rows, and few of them measure little. So intervals
# widen by this number over the root of their count, in which a group is one row.
CAUTION = 1.2


def _spreads(predicted: Array, sizes: Array, bins: list[Codes]) -> tuple[Array, Array]:
    """Rising predictions, and the mean size of a residual at each. `predicted` is sorted."""
    centres, spreads = (np.array([each[rows].mean() for rows in bins]) for each in (predicted, sizes))
    # The spread often grows with the prediction, so its trend is followed out to the extreme predictions.
    middle, ends = (centres.mean(), spreads.mean()), predicted[[0, -1]]
    runs, outer = centres[[0, -1]] - middle[0], spreads[[0, -1]]
    slopes = np.divide(outer - middle[1], runs, out=np.zeros(2), where=runs != 0)
    first, last = np.maximum(outer + slopes * (ends - centres[[0, -1]]), outer / 2)
    return np.r_[ends[0], centres, ends[1]], np.r_[first, spreads, last] + 1e-9 * sizes.mean() + 1e-300


def _optimism(
    trials: Sequence[Trial], y: Array, final: Array, spreads: Array, predict: Callable[[Array], Array]
) -> Array:
    """For each target, how many times larger its residuals are on new rows than on the training rows.

    The held-out rows' residuals shrank once the model was trained on them. The other rows' residuals show how
    much of that came from a better model.
    """

    def shrinkage(pairs: list[tuple[Codes, Array]]) -> Array:
        rows, outputs = map(np.concatenate, zip(*pairs, strict=True))
        before, after = (
            np.sqrt(abs(y[rows] - each) / spreads[rows]).mean(0) for each in (predict(outputs), final[rows])
        )
        return np.square((before + 1e-9) / (after + 1e-9))

    held = shrinkage([(trial.held, trial.held_outputs) for trial in trials])
    seen = shrinkage([(trial.seen, trial.seen_outputs) for trial in trials])
    return np.maximum(held / seen**REAL_SHARE, 1)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Quantiles of the residuals at some predictions. It holds no row's own residual or target."""

    predictions: Array
    """`[targets, points]`, rising."""
    quantiles: Array
    """`[targets, points, len(SCORES)]`."""

    @classmethod
    def of(
        cls,
        y: Array,
        outputs: Array,
        trials: Sequence[Trial],
        predict: Callable[[Array], Array],
        holdout: Holdout,
    ) -> Self:
        """`predict` takes the training rows' `outputs`, or those of the `trials`, to the units of `y`."""
        final, step = predict(outputs), -(-len(y) // MEASURED_ROWS)
        points, quantiles, spreads = [], [], np.empty_like(y)
        for k in range(y.shape[1]):
            order = final[:, k].argsort(kind="stable")[::step]
            predicted, misses, count = final[order, k], (y - final)[order, k], len(order)
            bins = np.array_split(np.arange(count), max(int(count / max(BIN_ROWS, count ** (2 / 3))), 1))
            places, sizes = _spreads(predicted, abs(misses), bins)
            spreads[:, k] = np.interp(final[:, k], places, sizes)
            scaled, width = misses / spreads[order, k], min(max(SHAPE_ROWS, len(bins[0])), count)
            starts = np.clip(
                [int(rows.mean() - width / 2) for rows in (bins[0], *bins, bins[-1])], 0, count - width
            )
            shapes = [np.quantile(scaled[i : i + width], ndtr(SCORES), method="weibull") for i in starts]
            points.append(places)
            quantiles.append(sizes[:, None] * shapes)
        factors = np.ones(y.shape[1])
        if trials:
            held = np.unique(np.concatenate([trial.held for trial in trials]))
            worth = holdout.where(held).independent_rows(np.ones(len(held)))
            factors = _optimism(trials, y, final, spreads, predict) * (1 + CAUTION / worth**0.5)
        return cls(np.array(points), np.array(quantiles) * factors[:, None, None])

    def _along(self, predicted: Array, values: Array) -> Array:
        """`values` (`[targets, points]`) at the predictions (`[rows, targets]`)."""
        return np.stack(
            [np.interp(*each) for each in zip(predicted.T, self.predictions, values, strict=True)], 1
        )

    def quantile(self, predicted: Array, share: float) -> Array:
        """The value that this `share` of targets stays below, given their predictions `[rows, targets]`."""
        weights = [np.interp(ndtri(share), SCORES, each) for each in np.eye(len(SCORES))]
        return predicted + self._along(predicted, self.quantiles @ weights)

    def deviation(self, predicted: Array) -> Array:
        """The root mean square residual at these predictions."""
        density, unit = np.exp(-(SCORES**2) / 2), abs(self.quantiles).max((1, 2), keepdims=True) + 1e-300
        return self._along(
            predicted, unit[..., 0] * np.sqrt(np.square(self.quantiles / unit) @ density / density.sum())
        )

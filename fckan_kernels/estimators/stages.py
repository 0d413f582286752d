"""The stages of a fit: features, scales, the linear part, and a network for what that leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..models.pipeline import Feature, LinearPath, Scale, scaled_values
from ..nn import Network
from ..tables.columns import Array, Column
from ..training import predict
from . import screening
from .distribution import Distribution
from .features import choose_features
from .fitting import Fitting
from .linear import fit_linear
from .losses import Loss
from .network_training import Problem, train
from .scaling import choose_scale
from .settings import Settings

# The linear part is solved, and features are screened, on a sample of this many rows at most.
SAMPLED_ROWS = 100_000


class TrainingTable(NamedTuple):
    columns: Sequence[Column]
    cells: Array
    y: Array
    """`[rows, outputs]`, of order 1."""
    weights: Array
    strata: NDArray[np.intp]
    """Early stopping holds out the same share of each."""


class Fitted(NamedTuple):
    """The learned fields of a `Pipeline`, and what the estimator reports beside them."""

    network: Network
    features: list[Feature]
    scales: list[Scale]
    linear: LinearPath
    zoom: Array
    """The network and the linear part together predict `y` times this."""
    distribution: Distribution
    history: Fitting
    """Of the network, or of the first in an ensemble."""


def fit_stages(table: TrainingTable, loss: Loss, settings: Settings, random: np.random.RandomState) -> Fitted:
    y, weights = table.y, table.weights
    sample = random.permutation(len(y))[:SAMPLED_ROWS]
    features, r = choose_features(table.columns, table.cells, y, random)
    scales = [choose_scale(column) for column in r.T]
    z = scaled_values(scales, r)

    linear, left_out = fit_linear(r[sample], z[sample], scales, y[sample], weights[sample])
    misses = y[sample] - left_out
    factor, shift, zoom = loss.calibrate(left_out, y[sample], weights[sample])
    linear = linear.times(factor, shift)
    start = linear(r, z)

    # A feature that only acts together with another shows in the size of the misses.
    strengths = screening.evidence(z[sample], y[sample], misses, abs(misses))
    read = screening.for_network(strengths, len(y))
    problem = Problem(
        loss,
        z if read.all() else z[:, read],
        columns=[features[k].column for k in np.flatnonzero(read)],
        targets=loss.network_targets(y * zoom, start),
        weights=weights,
        spreads=zoom,
        doubts=screening.doubts(strengths[read]),
        judges=sample,
        strata=table.strata[sample],
        judged_targets=loss.network_targets(y[sample] * zoom, left_out * factor + shift),
    )
    network, (first, *_) = train(problem, settings, random)

    outputs = start + predict(network, torch.from_numpy(problem.z)).numpy()
    linear = linear.times(1, loss.mean_shift(outputs, y * zoom, weights))
    order = np.argsort(~read, kind="stable")  # the network's inputs come first
    features, scales = [features[k] for k in order], [scales[k] for k in order]
    distribution = Distribution.of(table.cells, sample)
    return Fitted(network, features, scales, linear.reordered(order), zoom, distribution, first)

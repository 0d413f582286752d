"""The stages of a fit: features, scales, the linear part, and a network for what that leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..models.pipeline import Feature, LinearPath, Scale, reaches, scaled_values
from ..nn import Network
from ..tables.columns import Array, Column
from ..training import predict
from . import screening
from .distribution import Distribution
from .features import choose_features, without_shares
from .fitting import Fitting
from .linear import fit_linear
from .losses import Loss
from .network_training import Problem, train
from .scaling import choose_scale
from .seasons import rows_past_the_ends
from .settings import Settings
from .support import credibility, support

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

    counts = support(r[sample])
    linear, left_out = fit_linear(r[sample], z[sample], scales, counts, y[sample], weights[sample])
    misses = y[sample] - left_out
    factor, shift, zoom = loss.calibrate(left_out, y[sample], weights[sample])
    linear = linear.times(factor, shift)
    start = linear(r, z)

    # A feature that only acts together with another shows in the size of the misses.
    strengths = screening.evidence(z[sample], y[sample], misses, abs(misses))
    credible = credibility(counts, len(sample))
    read = screening.for_network(strengths, credible, len(y))
    order, count = np.argsort(~read, kind="stable"), int(read.sum())  # the network's inputs come first
    features, scales = [features[k] for k in order], [scales[k] for k in order]
    inputs = scaled_values(scales[:count], without_shares(features[:count], r[:, read]))
    repeated, moved = rows_past_the_ends(inputs, reaches(scales[:count]), sample)
    rows = np.append(np.arange(len(y)), repeated)
    problem = Problem(
        loss,
        np.concatenate([inputs, moved]),
        columns=[feature.column for feature in features[:count]],
        targets=loss.network_targets(y * zoom, start)[rows],
        weights=weights[rows],
        spreads=zoom,
        doubts=screening.doubts(strengths[read], credible[read]),
        holdable=sample,
        strata=table.strata[sample],
        holdable_targets=loss.network_targets(y[sample] * zoom, left_out * factor + shift),
    )
    network, (first, *_) = train(problem, settings, random)

    outputs = start + predict(network, torch.from_numpy(z[:, read])).numpy()
    linear = linear.times(1, loss.mean_shift(outputs, y * zoom, weights))
    distribution = Distribution.of(table.cells, sample)
    return Fitted(network, features, scales, linear.reordered(order), zoom, distribution, first)

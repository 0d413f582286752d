"""The stages of a fit: features, scales, the linear part, a network for what that leaves, and lookups."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..models.pipeline import (
    Feature,
    LinearPath,
    Pipeline,
    Scale,
    feature_values,
    reaches,
    scaled_values,
    unbounded,
)
from ..nn import Network
from ..tables.columns import Array
from ..training import predict
from . import screening, smooth
from .derived import COMPONENTS, derived_features
from .distribution import Distribution
from .ensemble import part_width
from .features import FOLDS, choose_features, without_shares
from .fitting import Fitting
from .holdout import MIN_HELD_OUT, Codes
from .linear import fit_linear
from .lookups import find_lookups
from .losses import Loss, SquaredError
from .network_training import Problem, Trial, train
from .scaling import choose_scale
from .seasons import rows_past_the_ends
from .settings import Settings
from .support import credibility, support
from .table import TrainingTable

# The linear part is solved, and features are screened, on a sample of this many rows at most.
SAMPLED_ROWS = 100_000
# The share of the rows that `with_forecast` predicts from the earlier ones.
FORECAST_SHARE = 0.2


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
    outputs: Array
    """For the training rows."""
    left_out: Array
    """The outputs of the linear part alone, fitted without each row."""
    trials: list[Trial]
    """Their outputs include the linear part's."""
    further_misses: Array | None = None
    """For networks from `smooth`, which have no `trials`."""


class Encoded(NamedTuple):
    """The training rows as features."""

    features: list[Feature]
    scales: list[Scale]
    r: Array
    z: Array
    counts: Array
    """Each feature's `support` among the sampled rows."""

    @classmethod
    def of(cls, features: list[Feature], r: Array, sample: Codes) -> "Encoded":
        scales = [choose_scale(column) for column in r.T]
        return cls(features, scales, r, scaled_values(scales, r), support(r[sample]))

    def beside(self, more: "Encoded") -> "Encoded":
        r, z, counts = (np.concatenate(pair, axis=-1) for pair in zip(self[2:], more[2:], strict=True))
        return Encoded(self.features + more.features, self.scales + more.scales, r, z, counts)


def _linear_part(
    table: TrainingTable, encoded: Encoded, sample: Codes, loss: Loss
) -> tuple[LinearPath, Array, Array]:
    """The linear part, what it predicts for each sampled row when fitted without it, and their residuals."""
    r, z, outputs = encoded.r[sample], encoded.z[sample], None
    for _ in range(loss.solves):
        y, weights = loss.least_squares(outputs, table.y[sample], table.weights[sample])
        # Under a logarithm, a slope on the raw values of a long tail would explode on its next large value.
        linear, left_out = fit_linear(
            r, z, encoded.scales, encoded.counts, y, weights, raw_tails=loss.link != "exp"
        )
        outputs = linear(r, z)
    return linear, left_out, (y - left_out) * np.sqrt(weights)[:, None]


def _smoothed(
    fitted: Fitted, table: TrainingTable, r: Array, z: Array, random: np.random.RandomState
) -> Fitted | None:
    """`fitted` with the networks of `smooth`, or `None` unless they do better."""
    y, inputs, guesses = table.y * fitted.zoom, fitted.network.in_features, fitted.left_out.copy()
    for trial in reversed(fitted.trials):
        guesses[trial.held] = trial.held_outputs
    held = np.concatenate([trial.held for trial in fitted.trials]) if fitted.trials else slice(None)
    errors, residuals = ((y - each) / fitted.zoom for each in (guesses, fitted.outputs))
    if not smooth.worth_trying(z[:, :inputs], table.y, errors[held], residuals):
        return None
    # A product of columns is simpler than the same less a line, so these networks learn the whole target. The
    # linear part is made constant over the range that they read, and only carries the trend past it.
    linear, units = fitted.linear, np.array([0 if scale.bends else scale.unit for scale in fitted.scales])
    linear = replace(linear, scaled=np.r_[-(linear.raw * units[:, None])[:inputs], linear.scaled[inputs:]])
    start = linear(r, z)
    judged = np.zeros(len(y), dtype=bool)
    judged[fitted.trials[0].held if fitted.trials else random.permutation(len(y))[:MIN_HELD_OUT]] = True
    drawn = scaled_values(fitted.scales, feature_values(fitted.features, fitted.distribution.draw()))
    solved = smooth.solve(
        z[:, :inputs], y - start, table.weights, judged, y - guesses, drawn[:, :inputs], random
    )
    if solved is None:
        return None
    return fitted._replace(
        network=solved.network,
        scales=[replace(scale, reach=None) for scale in fitted.scales],
        linear=linear,
        outputs=start + predict(solved.network, torch.from_numpy(z[:, :inputs])).numpy(),
        trials=[],
        further_misses=solved.further_misses,
    )


def _with_lookups(
    fitted: Fitted,
    table: TrainingTable,
    loss: Loss,
    strengths: Array,
    sample: Codes,
    random: np.random.RandomState,
) -> Fitted:
    """`fitted`, with the features of `find_lookups` in its linear part. `strengths` are its features'."""
    of_columns, some = np.full(len(table.columns), -np.inf), table.where(sample)
    np.maximum.at(of_columns, [each.column for each in fitted.features], strengths)
    nothing, folds = float(np.square(fitted.zoom).min()), some.holdout.folds(FOLDS, random)
    found, unseen = find_lookups(some, fitted.outputs[sample], loss, nothing, of_columns, folds)
    if not found:
        return fitted
    linear, added = fitted.linear.padded(len(found)), np.zeros_like(fitted.outputs)
    for place, (feature, output) in enumerate(found, len(fitted.features)):
        linear.raw[place, output] = 1
        added[:, output] += feature(table.cells)
    shift = loss.mean_shift(fitted.outputs + added, table.y, table.weights)
    # The intervals need residuals like those of new rows, so there a row gets the other folds' effects.
    added[sample] = unseen - fitted.outputs[sample]
    return fitted._replace(
        features=fitted.features + [feature for feature, _ in found],
        scales=fitted.scales + [choose_scale(np.zeros(1))] * len(found),
        linear=linear.times(1, shift),
        outputs=fitted.outputs + added + shift,
        left_out=fitted.left_out + added,
        trials=[trial.plus(added) for trial in fitted.trials],
    )


def fit_stages(table: TrainingTable, loss: Loss, settings: Settings, random: np.random.RandomState) -> Fitted:
    y, weights = table.y, table.weights
    sample = random.permutation(len(y))[:SAMPLED_ROWS]
    encoded = Encoded.of(*choose_features(table, random), sample)
    linear, guesses, misses = _linear_part(table, encoded, sample, loss)
    derived = derived_features(table, sample, misses, random)
    summarised = {k for feature, _ in derived if len(feature.mixture) > COMPONENTS for k in feature.columns}
    if derived:
        more, values = zip(*derived, strict=True)
        encoded = encoded.beside(Encoded.of(list(more), np.transpose(values), sample))
        if summarised:
            linear, guesses, misses = _linear_part(table, encoded, sample, loss)
        else:  # a few columns already span their mixtures, and the network learns the days' effects alone
            linear = linear.padded(len(more))
    features, scales, r, z, counts = encoded

    factor, shift, zoom = loss.calibrate(guesses, y[sample], weights[sample])
    linear = linear.times(factor, shift)
    start = linear(r, z)
    left_out = start.copy()
    left_out[sample] = guesses * factor + shift
    signs = np.array([table.signs[each.column] * (not each.missing) for each in features])
    if signs.any():
        # The network carries the whole effect of a constrained feature, since it could not undo a slope.
        linear = linear.without(signs != 0)
        linear = linear.times(1 / zoom, np.average(start - linear(r, z), axis=0, weights=weights) / zoom)
        left_out = (left_out - start) / zoom + linear(r, z)
        start, zoom = linear(r, z), np.ones_like(zoom)

    # A feature that only acts together with another shows in the size of the misses.
    strengths = screening.evidence(z[sample], y[sample], misses, abs(misses))
    strengths[signs != 0] = np.inf
    credible = credibility(counts, len(sample))
    # The network reads a spectrum's components in place of its columns, and doubts none of them.
    strengths[[len(each.mixture) > COMPONENTS for each in features]] = np.inf
    replaced = [not (each.mixture or each.missing) and each.column in summarised for each in features]
    amounts = np.array([table.columns[each.column].kind != "category" for each in features])
    read = screening.for_network(strengths, np.where(replaced, 0, credible), amounts, len(y))
    order, count = np.argsort(~read, kind="stable"), int(read.sum())  # the network's inputs come first
    features, scales = [features[k] for k in order], [scales[k] for k in order]
    inputs = scaled_values(scales[:count], without_shares(features[:count], r[:, read]))
    ends = reaches(scales[:count])
    repeated, moved = rows_past_the_ends(inputs, ends, sample)
    rows = np.append(np.arange(len(y)), repeated)
    problem = Problem(
        loss,
        np.concatenate([inputs, moved]),
        columns=[feature.column for feature in features[:count]],
        targets=loss.network_targets(y * zoom, start)[rows],
        weights=weights[rows],
        spreads=zoom,
        doubts=screening.doubts(strengths[read], credible[read]),
        signs=signs[read],
        reaches=ends,
        holdout=table.holdout,
        origins=rows,
        held_targets=loss.network_targets(y * zoom, left_out),
    )
    network, history, trials = train(problem, settings, random)

    outputs = start + predict(network, torch.from_numpy(z[:, read])).numpy()
    shift = loss.mean_shift(outputs, y * zoom, weights)
    linear = linear.times(1, shift).reordered(order)
    trials = [
        Trial(held, held_outputs + left_out[held], seen, seen_outputs + start[seen])
        for held, held_outputs, seen, seen_outputs in trials
    ]
    distribution = Distribution.of(table.cells, sample)
    fitted = Fitted(
        network, features, scales, linear, zoom, distribution, history, outputs + shift, left_out, trials
    )
    # The networks of `smooth` take the rows to be independent, and their curves run on past the last time.
    # On a spectrum's components they took 100 times as long, and gained nothing.
    series = len(repeated) or any(column.kind == "date" for column in table.columns)
    independent = not series and table.holdout.groups is table.holdout.times is None
    plain = settings.any_shape and type(loss) is SquaredError and not signs.any()
    may_be_smooth = plain and independent and not summarised and len(y) <= smooth.MAX_ROWS
    if may_be_smooth and (smoothed := _smoothed(fitted, table, r[:, order], z[:, order], random)):
        return smoothed
    return _with_lookups(fitted, table._replace(y=y * zoom), loss, strengths[order], sample, random)


def with_forecast(
    fitted: Fitted, table: TrainingTable, loss: Loss, settings: Settings, random: np.random.RandomState
) -> Fitted:
    """`fitted`, with a trial that forecasts the table's latest rows in place of its own `trials`.

    Every stage is fitted again without those rows, since the linear part and the days' effects know them too.
    """
    training, held = table.holdout.split(FORECAST_SHARE, random)
    early = table.where(training)
    if not (held.any() and np.ptp(early.y, axis=0).all()) or np.isnan(early.cells).all():
        return fitted
    if settings.hidden_layer_sizes is None:  # one network in place of an ensemble saves time
        settings = replace(settings, hidden_layer_sizes=[part_width(len(early.y))])
    past = fit_stages(early, loss, settings, random)
    units = 0 * past.zoom, fitted.zoom / past.zoom, *unbounded(len(past.zoom))
    model = Pipeline(past.network, table.columns, past.features, past.scales, past.linear, *units, (), "")
    rows = np.flatnonzero(held)
    return fitted._replace(trials=[Trial(rows, model(table.cells[rows]), rows, fitted.outputs[rows])])

"""Why a row gets its prediction: a part for each column, and the pairs of columns that act together."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from ..models.pipeline import ROWS_AT_ONCE, Pipeline
from ..tables.columns import Array
from .effects import importances
from .holdout import Codes

# How many background rows a row is compared with. Each is turned into the row column by column, in one random
# order and in its reverse, which shares an interaction of two columns equally between them.
BACKGROUND_ROWS = 8
# Pairs are sought among this many of the most important columns, on this many rows.
PAIRED_COLUMNS, PAIRED_ROWS = 10, 500


def _explained(model: Pipeline) -> Callable[[Array], Array]:
    """From the sum of the network and the linear part to what the parts add up to."""

    def values(sums: Array) -> Array:
        outputs = model.in_units(sums)
        if model.link != "softmax" or outputs.shape[1] == 1:
            return outputs
        # Each class's log-odds. Only the likeliest class can hold nearly all of the total.
        top, ranked = outputs.argmax(1)[:, None], np.sort(outputs, axis=1)
        powers = np.exp(outputs - ranked[:, -1:])
        others = np.log((powers.sum(1, keepdims=True) - powers).clip(min=1e-300)) + ranked[:, -1:]
        np.put_along_axis(others, top, logsumexp(ranked[:, :-1], axis=1, keepdims=True), 1)
        return outputs - others

    return values


def _steps(model: Pipeline, cells: Array, background: Array, outputs: Codes) -> tuple[Array, Array]:
    """Shapley values `[rows, columns, k]` of each row's k `outputs`, and the background's mean outputs."""
    used, inputs, value = (
        np.flatnonzero(list(map(len, model.readers))),
        model.network.in_features,
        _explained(model),
    )
    (r, z), linear, random = model.encode(cells), model.linear, np.random.default_rng(0)
    end = np.take_along_axis(value(model.network_outputs(z) + linear(r, z)), outputs, 1)
    parts, starts = np.zeros((cells.shape[1], *outputs.shape)), np.zeros(outputs.shape)
    for row in background:
        r_row, z_row = model.encode(row[None])
        order = random.permutation(used)
        for path in (order, order[::-1]):
            mixed, r, z = (np.tile(each.T, len(cells)).T for each in (row[None], r_row, z_row))
            network, line = model.network_outputs(z_row), linear(r_row, z_row)
            before = np.take_along_axis(value(network + line), outputs, 1)
            starts += before
            for column in path[:-1]:
                mixed[:, column], own = cells[:, column], model.readers[column]
                raw, scaled = model.encode_column(mixed, column)
                line = line + (raw - r[:, own]) @ linear.raw[own] + (scaled - z[:, own]) @ linear.scaled[own]
                r[:, own], z[:, own] = raw, scaled
                if own[0] < inputs:
                    network = model.network_outputs(z)
                after = np.take_along_axis(value(network + line), outputs, 1)
                parts[column] += after - before
                before = after
            parts[path[-1]] += end - before
    return parts.transpose(1, 0, 2) / (2 * len(background)), starts / (2 * len(background))


def explain(model: Pipeline, cells: Array, outputs: Codes, draw: Callable[..., Array]) -> Array:
    """`[rows, 1 + columns]`: a baseline and each column's part, for one of the `outputs` in each row.

    `draw` is a `Distribution`'s. Each part is 0 on average over its rows, so the baseline is their mean.
    """
    background, typical = draw(BACKGROUND_ROWS), draw()
    every = np.tile(np.arange(model.network.out_features), (len(typical), 1))
    means = _steps(model, typical, background, every)[0].mean(0).T
    found = []
    for k in range(0, len(cells), ROWS_AT_ONCE):
        chosen = outputs[k : k + ROWS_AT_ONCE]
        parts, starts = _steps(model, cells[k : k + ROWS_AT_ONCE], background, chosen[:, None])
        found.append(np.c_[starts[:, 0] + means.sum(1)[chosen], parts[..., 0] - means[chosen]])
    return np.concatenate(found)


def interactions(model: Pipeline, cells: Array) -> dict[tuple[int, int], float]:
    """For pairs of columns, the root mean square of their joint effect, as a share of the outputs' spread.

    The joint effect is what changing both columns does beyond the sum of changing each. It is measured before
    the link, so that columns which add their log-odds do not interact.
    """
    shares = importances(model, cells)
    columns = sorted(k for k in np.argsort(-shares, kind="stable")[:PAIRED_COLUMNS] if shares[k])
    cells = cells[np.random.default_rng(0).permutation(len(cells))[:PAIRED_ROWS]]

    def outputs(*changed: int) -> Array:
        mixed = cells.copy()
        for k in changed:
            mixed[:, k] = np.roll(cells[:, k], 1 + columns.index(k))
        r, z = model.encode(mixed)
        return (model.network_outputs(z) + model.linear(r, z)) * (model.unit > 0)

    plain, single = outputs(), {k: outputs(k) for k in columns}
    # Four values of the joint effect go into each difference, which doubles its size.
    spread = 2 * np.sqrt(plain.var(0).mean()) + 1e-300
    return {
        (i, j): float(np.sqrt(np.square(outputs(i, j) - single[i] - single[j] + plain).mean()) / spread)
        for i, j in itertools.combinations(columns, 2)
    }

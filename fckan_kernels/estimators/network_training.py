"""From scaled rows to a trained network."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from ..nn import FCKAN, Network
from ..nn.layout import Width
from ..nn.state.devices import on_cpu
from ..tables.columns import Array
from ..training import predict, seeded
from . import ensemble, monotone
from .fitting import Fitting, Rows
from .holdout import Codes, Holdout
from .losses import Loss
from .settings import Settings

# Early stopping judges by at most this many rows.
MAX_HELD_OUT = 10_000
_drawing = threading.Lock()


@contextmanager
def drawing(seed: int) -> Iterator[None]:
    """Seeds a new network. It draws from the process's one generator, which threads would disturb."""
    with _drawing, seeded(seed):
        yield


class Problem(NamedTuple):
    """What the linear part leaves for the network to learn."""

    loss: Loss
    z: Array
    """The network's inputs."""
    columns: list[int]
    """The table's column that each input comes from."""
    targets: Array
    weights: Array
    spreads: Array
    doubts: Array
    """These two are as for `Fitting`."""
    signs: Array
    reaches: Array
    """These two are as for `monotone.constrainable`."""
    holdout: Holdout
    origins: Codes
    """The table's row that each row here stands for. The table's own rows come first, in their order."""
    held_targets: Array
    """The `targets` of the table's rows, from a linear part that was fitted without each."""


class Trial(NamedTuple):
    """A network's outputs from before it was trained on its held-out rows."""

    held: Codes
    held_outputs: Array
    seen: Codes
    """Some of its training rows."""
    seen_outputs: Array

    def plus(self, added: Array) -> "Trial":
        """`added` has a value for each of the table's rows and outputs."""
        held, held_outputs, seen, seen_outputs = self
        return Trial(held, held_outputs + added[held], seen, seen_outputs + added[seen])


class Trained(NamedTuple):
    network: Network
    """On the CPU, in float64."""
    history: Fitting
    """Of the network, or of the first in an ensemble."""
    trials: list[Trial]


def _build(problem: Problem, settings: Settings, hidden: list[Width], seed: int) -> Network:
    grids = settings.grid_size
    with drawing(seed):
        model = FCKAN(
            [len(problem.columns), *hidden, problem.targets.shape[-1]],
            settings.functions,
            settings.combine,
            grid_size=[grids[k] for k in problem.columns] if isinstance(grids, list) else grids,
            spline_order=settings.spline_order,
            device="cpu",
            dtype=torch.float32,
        )
        return monotone.constrainable(model, problem.signs, problem.reaches) if problem.signs.any() else model


def train(problem: Problem, settings: Settings, random: np.random.RandomState) -> Trained:
    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(settings.device)

    rows = Rows(tensor(problem.z), tensor(problem.targets), tensor(problem.weights))
    spreads, doubts = tensor(problem.spreads), tensor(problem.doubts)
    sizes, width = settings.hidden_layer_sizes, ensemble.part_width(len(rows.x))
    share = min(settings.validation_fraction, MAX_HELD_OUT / len(problem.held_targets))
    constrain = functools.partial(monotone.project, signs=problem.signs) if problem.signs.any() else None
    fits: list[Fitting] = []
    trials = []
    while not fits or ensemble.room_for_another(
        [fit.steps for fit in fits], len(rows.x), len(problem.columns), rows.y.shape[-1]
    ):
        seed = random.randint(2**31 - 1)
        model = _build(problem, settings, [width] if sizes is None else sizes, seed).to(settings.device)
        fits.append(fit := Fitting(model, problem.loss, settings, spreads, doubts, seed, constrain))
        training, held = problem.holdout.for_stopping(random).split(share, random)
        if held.any():
            others, judged = (
                random.permutation(np.flatnonzero(training[problem.origins])),
                np.flatnonzero(held),
            )
            fit.search(
                rows.where(others), rows.where(judged)._replace(y=tensor(problem.held_targets[judged]))
            )
            seen = others[others < len(held)][:MAX_HELD_OUT]
            outputs = [on_cpu(predict(model, rows.where(each).x)).numpy() for each in (judged, seen)]
            trials.append(Trial(judged, outputs[0], seen, outputs[1]))
        else:
            fit.search(rows, None)
        fit.finish(rows)
        if not (sizes is None and held.any() and ensemble.can_join(model)) or settings.sparsity:
            break
    if len(fits) > 1:
        model = ensemble.join(
            [fit.model for fit in fits], _build(problem, settings, [width * len(fits)], seed)
        )
    # In float64 a row's prediction does not depend on the rows that come with it.
    return Trained(on_cpu(model).eval(), fits[0], trials)

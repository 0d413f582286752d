"""From scaled rows to a trained network."""

import threading
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..nn import FCKAN, Network
from ..nn.layout import Width
from ..nn.state.devices import on_cpu
from ..tables.columns import Array
from ..training import seeded
from . import ensemble
from .fitting import Fitting, Rows, hold_out
from .losses import Loss
from .settings import Settings

# Weights are drawn from the process's one generator, which fits in other threads would disturb.
_drawing = threading.Lock()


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
    holdable: NDArray[np.intp]
    """The rows that may be held out."""
    strata: NDArray[np.intp]
    holdable_targets: Array
    """The targets of those rows, from a linear part that was fitted without each."""


def _build(problem: Problem, settings: Settings, hidden: list[Width], seed: int) -> Network:
    grids = settings.grid_size
    with _drawing, seeded(seed):
        return FCKAN(
            [len(problem.columns), *hidden, problem.targets.shape[-1]],
            settings.functions,
            settings.combine,
            grid_size=[grids[k] for k in problem.columns] if isinstance(grids, list) else grids,
            spline_order=settings.spline_order,
            device="cpu",
            dtype=torch.float32,
        )


def train(
    problem: Problem, settings: Settings, random: np.random.RandomState
) -> tuple[Network, list[Fitting]]:
    """The network, on the CPU in float64, and the fit of each of its parts."""

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(settings.device)

    rows = Rows(tensor(problem.z), tensor(problem.targets), tensor(problem.weights))
    spreads, doubts = tensor(problem.spreads), tensor(problem.doubts)
    sizes, width = settings.hidden_layer_sizes, ensemble.part_width(len(rows.x))
    fits: list[Fitting] = []
    while not fits or ensemble.room_for_another([fit.steps for fit in fits], len(rows.x), rows.y.shape[-1]):
        seed = random.randint(2**31 - 1)
        model = _build(problem, settings, [width] if sizes is None else sizes, seed).to(settings.device)
        fits.append(fit := Fitting(model, problem.loss, settings, spreads, doubts, seed))
        held = hold_out(problem.strata, settings.validation_fraction, random)
        if held.any():
            judged = rows.where(problem.holdable[held])._replace(y=tensor(problem.holdable_targets[held]))
            others = np.delete(np.arange(len(rows.x)), problem.holdable[held])
            fit.search(rows.where(random.permutation(others)), judged)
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
    return on_cpu(model).eval(), fits

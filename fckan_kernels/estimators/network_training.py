"""From scaled rows to a trained network."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..nn import FCKAN, Network
from ..nn.state.devices import on_cpu
from ..tables.columns import Array
from ..training import seeded
from . import ensemble
from .arguments import is_auto
from .fitting import Fitting, Objective, Rows, Settings, hold_out

if TYPE_CHECKING:
    from .estimator import FCKANEstimator

GRID_SIZE = 14

# Weights are drawn from the process's one generator, which fits in other threads would disturb.
_drawing = threading.Lock()


class Problem(NamedTuple):
    """What the linear model leaves to the network."""

    objective: Objective
    z: Array
    targets: Array
    weights: Array
    doubts: Array
    judges: NDArray[np.intp]
    """The rows that may be held out."""
    strata: NDArray[np.intp]
    judged_targets: Array
    """Those rows' targets, with the linear model fitted without each."""


def _builder(estimator: "FCKANEstimator", problem: Problem) -> Callable[[list[Any], int], Network]:
    inputs, grid_size = problem.z.shape[1], estimator.grid_size
    if np.ndim(grid_size):
        if len(sizes := np.asarray(grid_size)) != len(estimator.columns_):
            raise ValueError(
                f"expected a grid_size for each of {len(estimator.columns_)} columns, got {sizes}"
            )
        grid_size = sizes[[feature.column for feature in estimator.features_[:inputs]]].tolist()

    def build(hidden: list[Any], seed: int) -> Network:
        with _drawing, seeded(seed):
            return FCKAN(
                [inputs, *hidden, problem.targets.shape[-1]],
                estimator.functions,
                estimator.combine,
                grid_size=GRID_SIZE if is_auto(grid_size) else grid_size,  # type: ignore[arg-type]
                spline_order=estimator.spline_order,
                device="cpu",
                dtype=torch.float32,
            )

    return build


def _settings(estimator: "FCKANEstimator", rows: int) -> Settings:
    batch_size = min(max(rows // 8, 32), 256 if rows < 100_000 else 512)
    return Settings(
        estimator.learning_rate,
        None if is_auto(estimator.alpha) else float(estimator.alpha),
        estimator.sparsity,
        batch_size if is_auto(estimator.batch_size) else int(estimator.batch_size),
        estimator.max_iter,
        estimator.n_iter_no_change,
        estimator.tol,
    )


def train(
    estimator: "FCKANEstimator", problem: Problem, random: np.random.RandomState
) -> tuple[Network, list[Fitting]]:
    """The network, on the CPU in float64, and the fit of each of its parts."""

    def tensor(array: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(estimator.device)

    rows = Rows(tensor(problem.z), tensor(problem.targets), tensor(problem.weights))
    objective = problem.objective._replace(spreads=problem.objective.spreads.to(estimator.device))
    build, settings = _builder(estimator, problem), _settings(estimator, len(rows.x))
    sizes: Any = estimator.hidden_layer_sizes
    width = ensemble.part_width(len(rows.x))
    hidden = [width] if is_auto(sizes) else list(sizes) if hasattr(sizes, "__len__") else [sizes]
    fits: list[Fitting] = []
    while not fits or ensemble.room_for_another([fit.steps for fit in fits], len(rows.x), rows.y.shape[-1]):
        seed = random.randint(2**31 - 1)
        model = build(hidden, seed).to(estimator.device)
        fits.append(fit := Fitting(model, objective, settings, tensor(problem.doubts), seed))
        held = hold_out(problem.strata, estimator.validation_fraction * estimator.early_stopping, random)
        if held.any():
            judged = rows.where(problem.judges[held])._replace(y=tensor(problem.judged_targets[held]))
            others = np.delete(np.arange(len(rows.x)), problem.judges[held])
            fit.search(rows.where(random.permutation(others)), judged)
        else:
            fit.search(rows, None)
        fit.finish(rows)
        if not (is_auto(sizes) and held.any() and ensemble.can_join(model)) or settings.sparsity:
            break
    if len(fits) > 1:
        model = ensemble.join([fit.model for fit in fits], build([width * len(fits)], seed))
    # In float64 a row's prediction does not depend on the rows that come with it.
    return on_cpu(model).eval(), fits

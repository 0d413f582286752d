"""Train until held-out rows stop improving."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..analysis import regularization
from ..nn import Network
from ..training import Trainer, predict
from .prior import complexity

# Fewer held-out rows than this say nothing, so the training loss decides instead.
MIN_HELD_OUT = 5
MAX_HELD_OUT = 10_000
# A small table's epoch is a step or two, too few to judge progress by.
STEPS_PER_CHECK = 12
# An epoch of more steps than this counts as several checks, up to five.
LONG_EPOCH = 64
# On each plateau the rate falls by this factor; the last plateau ends the training.
RATE_FACTOR = 0.3
PLATEAUS = 3
# Past this many columns, a network whose complexity falls to this share is still making progress.
MANY_COLUMNS, SIMPLER = 20, 0.93
# Sorting out more columns than this takes longer, up to three times.
WIDE_TABLE = 100
# The share of the epochs so far that is then spent on all the rows, the held-out ones too.
LAST_SHARE = 0.2
# A loss this small is as good as none: targets have a variance of 1.
NO_LOSS = 1e-5


def hold_out(strata: NDArray[np.intp], fraction: float, random: np.random.RandomState) -> NDArray[np.bool_]:
    """Choose `fraction` of each stratum's rows, rounded down: a rare class stays in the training rows."""
    order = np.lexsort((random.random_sample(len(strata)), strata))
    counts = np.bincount(strata)
    rank = np.arange(len(strata)) - np.repeat(counts.cumsum() - counts, counts)
    held = np.empty(len(strata), dtype=bool)
    held[order] = rank < np.repeat(np.floor(counts * min(fraction, MAX_HELD_OUT / len(strata))), counts)
    return held & (held.sum() >= MIN_HELD_OUT)


class Rows(NamedTuple):
    """A scaled table. `usual` marks the rows whose targets are no outliers, and `held` those held out."""

    x: Tensor
    y: Tensor
    weights: Tensor
    usual: Tensor
    held: Tensor

    def where(self, chosen: Tensor) -> "Rows":
        return Rows(*(column[chosen] for column in self))


@dataclass
class Fitting:
    """One fit of `model` to `rows`, with the estimator's settings: `search`, and then `finish`."""

    model: Network
    rows: Rows
    loss: Callable[[Tensor, Tensor], Tensor]
    learning_rate: float
    alpha: float
    sparsity: float
    batch_size: int
    max_iter: int
    n_iter_no_change: int
    tol: float
    seed: int
    curve: list[float] = field(default_factory=list)
    epochs: int = 0
    best: float = np.inf
    noise: float = 1.0
    """The loss on the usual rows alone, which a wild target would otherwise drown."""

    def __post_init__(self) -> None:
        self._prior = self.rows.x.new_zeros(())  # a tensor, so that a CUDA graph sees it change

    def search(self) -> None:
        """Leave the model where it did best on the held-out rows, or on all if none is held out."""
        rows, state, waited, plateaus = self.rows, None, 0, 0
        training, judged = (
            (rows.where(~rows.held), rows.where(rows.held)) if rows.held.any() else (rows, rows)
        )
        trainer = self._trainer(training, self.max_iter, self.learning_rate, "constant")
        patience = self.n_iter_no_change * min(max(LONG_EPOCH / trainer.steps_per_epoch, 0.2), 1)
        patience *= min(max(self.model.in_features / WIDE_TABLE, 1), 3)
        largest = smallest = 0.0
        self._measure(judged)
        while plateaus < PLATEAUS and (left := self.max_iter - trainer.epochs_done):
            for _ in range(min(-(-STEPS_PER_CHECK // trainer.steps_per_epoch), left)):
                trainer.epoch()
            self.curve.append(loss := self._measure(judged))
            waited = 0 if loss < self.best - self.tol * self.noise else waited + 1
            if loss < self.best:
                self.best, state = loss, copy.deepcopy(self.model.state_dict())
            # Among many columns the loss only falls once the prior has removed the useless ones.
            if self.alpha and not plateaus and self.model.in_features > MANY_COLUMNS:
                size = float(complexity(self.model).detach())
                if size > largest:
                    largest = smallest = size
                elif size < SIMPLER * smallest:
                    smallest, waited = size, 0
            # The first plateau is the one that a slow start can be mistaken for.
            if waited >= (max(patience / 3, 2) if plateaus else patience):
                waited, plateaus = 0, plateaus + 1
                trainer.learning_rate *= RATE_FACTOR
        if state is None:
            raise ValueError(f"expected a finite loss, got {self.curve[-1]}; lower learning_rate")
        self.model.load_state_dict(state)
        self._measure(judged)
        self.epochs = trainer.epochs_done

    def finish(self) -> None:
        """Learn from the held-out rows too."""
        epochs = min(int(LAST_SHARE * self.epochs), self.max_iter - self.epochs)
        if epochs and self.rows.held.any():
            trainer = self._trainer(self.rows, epochs, RATE_FACTOR * self.learning_rate, "cosine")
            for _ in range(epochs):
                trainer.epoch()
            self.epochs += epochs
        self.model.zero_grad()

    def _penalty(self, batch: Tensor) -> Tensor:
        total = self._prior * complexity(self.model)
        return total + self.sparsity * regularization(self.model, batch) if self.sparsity else total

    def _trainer(self, rows: Rows, epochs: int, rate: float, schedule: str) -> Trainer:
        return Trainer(
            self.model,
            rows.x,
            rows.y,
            self.loss,
            epochs=epochs,
            batch_size=self.batch_size,
            learning_rate=rate,
            schedule=schedule,
            weights=None if (rows.weights == 1).all() else rows.weights,
            penalty=self._penalty if self.alpha or self.sparsity else None,
            seed=self.seed,
            cuda_graph=not self.sparsity,
        )

    @torch.no_grad()
    def _measure(self, rows: Rows) -> float:
        losses = self.loss(predict(self.model, rows.x), rows.y).reshape(len(rows.x), -1).mean(1)
        shares = (losses * rows.weights / rows.weights.sum()).cpu().double()
        self.noise = float(shares[rows.usual.cpu()].sum().clamp(NO_LOSS, 1))
        # A Bayesian prior's weight against the mean loss: it fades with more rows and with less noise.
        self._prior.fill_(self.alpha * self.noise / len(self.rows.x))
        loss = float(shares.sum())
        return loss + self.sparsity * float(regularization(self.model, rows.x)) if self.sparsity else loss

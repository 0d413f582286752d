"""Train until held-out rows stop improving."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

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
STEPS_PER_CHECK = 16
# On each plateau the rate falls by this factor; the last plateau ends the training.
RATE_FACTOR = 0.3
PLATEAUS = 3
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


@dataclass
class Fitting:
    """One fit of `model`, with the estimator's settings.

    A table is `(inputs, targets, weights, usual)`, where `usual` marks the rows whose targets are no outliers.
    """

    model: Network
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

    def run(self, table: Sequence[Tensor], held: Tensor) -> None:
        # A tensor, so that a CUDA graph sees it change.
        self._noise = torch.zeros((), device=table[0].device)
        if not held.any():
            self._train_to_best(table, table)
            return
        self._train_to_best([column[~held] for column in table], [column[held] for column in table])
        if epochs := min(int(LAST_SHARE * self.epochs), self.max_iter - self.epochs):
            trainer = self._trainer(table, epochs, RATE_FACTOR * self.learning_rate, "cosine")
            for _ in range(epochs):
                trainer.epoch()
            self.epochs += epochs

    def _trainer(self, table: Sequence[Tensor], epochs: int, rate: float, schedule: str) -> Trainer:
        x, y, weights, _ = table

        def penalty(batch: Tensor) -> Tensor:
            # A Bayesian prior's weight against the mean loss: it fades with more rows and with less noise.
            total = (self.alpha / len(x) * self._noise) * complexity(self.model)
            return total + self.sparsity * regularization(self.model, batch) if self.sparsity else total

        return Trainer(
            self.model,
            x,
            y,
            self.loss,
            epochs=epochs,
            batch_size=self.batch_size,
            learning_rate=rate,
            schedule=schedule,
            weights=None if (weights == 1).all() else weights,
            penalty=penalty if self.alpha or self.sparsity else None,
            seed=self.seed,
            cuda_graph=not self.sparsity,
        )

    @torch.no_grad()
    def _measure(self, x: Tensor, y: Tensor, weights: Tensor, usual: Tensor) -> float:
        """The loss. `_noise` becomes that of the usual rows, which a wild target would otherwise drown."""
        losses = self.loss(predict(self.model, x), y).reshape(len(x), -1).mean(1).cpu().double()
        weights, usual = weights.cpu().double(), usual.cpu()
        self._noise.fill_(float((losses[usual] @ weights[usual] / weights.sum()).clamp(NO_LOSS, 1)))
        loss = float(losses @ weights / weights.sum())
        return loss + self.sparsity * float(regularization(self.model, x)) if self.sparsity else loss

    def _train_to_best(self, training: Sequence[Tensor], judged: Sequence[Tensor]) -> None:
        trainer = self._trainer(training, self.max_iter, self.learning_rate, "constant")
        best, state, waited, plateaus = torch.inf, None, 0, 0
        self._measure(*judged)
        while plateaus < PLATEAUS and (left := self.max_iter - trainer.epochs_done):
            for _ in range(min(-(-STEPS_PER_CHECK // trainer.steps_per_epoch), left)):
                trainer.epoch()
            self.curve.append(loss := self._measure(*judged))
            waited = 0 if loss < best - self.tol * float(self._noise) else waited + 1
            if loss < best:
                best, state = loss, copy.deepcopy(self.model.state_dict())
            if waited >= self.n_iter_no_change:
                waited, plateaus = 0, plateaus + 1
                trainer.learning_rate *= RATE_FACTOR
        if state is None:
            raise ValueError(f"expected a finite loss, got {self.curve[-1]}; lower learning_rate")
        self.model.load_state_dict(state)
        self._measure(*judged)
        self.epochs = trainer.epochs_done

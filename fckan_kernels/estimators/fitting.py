"""Train one network until held-out rows stop improving."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ..analysis.sparsity import sparsity_penalty
from ..nn import Network
from ..training import Trainer
from ..training.loop import STEPS_PER_CHUNK
from .losses import Loss
from .settings import Settings
from .shrinkage import Shrinkage

# A round is one of the `Trainer`'s chunks of steps. The weights are shrunk and averaged after each round.
STEPS_PER_ROUND = STEPS_PER_CHUNK
# Starting an epoch has a fixed cost, so a small table is repeated until an epoch has this many steps.
EPOCH_STEPS = 64
CHECKS_PER_EPOCH = 4
# The share of the newest weights in their running average.
NEWEST = 0.3
# Later weights are kept if their held-out loss is within about `SLACK` standard errors of the best, and gives
# up at most `SLACK_SHARE` of what training has gained.
SLACK, SLACK_SHARE = 0.5, 0.25
# The strength of the shrinkage at `alpha=1`. `_rounds` scales it with the rows and the noise.
DECAY = 4.0
# An automatic alpha is `MAX_ALPHA` times the share by which the training loss is below the held-out loss.
MAX_ALPHA = 3.0
# `finish` trains for `LAST_SHARE` of the epochs that `search` took, from `LAST_RATE` of the learning rate.
LAST_SHARE, LAST_RATE = 0.15, 0.3
# That rate is cut by up to this share for a network that explains little, whose last steps are mostly noise.
NOISY_CUT = 0.8
# `sparsity` grows over this many steps. At full strength it would remove edges before they learned anything.
WARM_UP = 64
# A loss below this counts as 0. Training starts at a loss of about 1.
NO_LOSS = 1e-5


class Rows(NamedTuple):
    x: Tensor
    y: Tensor
    weights: Tensor

    def where(self, chosen: NDArray[np.intp]) -> "Rows":
        places = torch.from_numpy(chosen).to(self.x.device)
        return Rows(*(column[places] for column in self))


class Fitting:
    """One fit of `model`: `search`, and then `finish`.

    Args:
        spreads: Of the whole targets in the network's units, which `sparsity` is measured against.
        doubts: A factor on the penalty of each input.
        constrain: Moves the model's weights to the nearest that are allowed, after each round.
    """

    def __init__(
        self,
        model: Network,
        loss: Loss,
        settings: Settings,
        spreads: Tensor,
        doubts: Tensor,
        seed: int,
        constrain: Callable[[Network], None] | None,
    ) -> None:
        self.model, self.loss, self.settings, self.spreads, self.seed = model, loss, settings, spreads, seed
        self.parameters = list(model.parameters())
        self.shrinkage = Shrinkage(model, doubts)
        self.shrinkage.start_gently()
        self.constrain = constrain or (lambda _: None)
        self.constrain(model)
        self.alpha = max(1.0, loss.least_alpha) if settings.alpha is None else settings.alpha
        self.best, self.epochs, self.steps = math.inf, 0, 0
        self.curve: list[float] = []

    def search(self, training: Rows, held: Rows | None) -> None:
        """Leave the model at the running average of its weights that did best on `held`, if any."""
        settings, judged = self.settings, held or training
        training_sample = training.where(
            np.arange(0, len(training.x), -(-len(training.x) // (2 * len(judged.x))))
        )
        average = self._weights()
        kept, waited, self.best = average.clone(), 0, self._measure(judged)
        first_loss = loss_at_last_gain = self.best
        rounds = max(1, len(training.x) // (settings.batch_size * STEPS_PER_ROUND * CHECKS_PER_EPOCH))
        for done, last in enumerate(self._rounds(training, settings.max_iter, 1, "constant"), 1):
            current = self._weights()
            average.lerp_(current, max(NEWEST / rounds**0.5, 1 / done))
            if done % rounds and not last:
                continue
            self._set_weights(average)
            self.curve.append(loss := self._measure(judged))
            if not math.isfinite(loss):
                raise ValueError(f"expected a finite loss, got {loss}; lower learning_rate")
            if held and settings.alpha is None:
                self.alpha = max(
                    MAX_ALPHA * (1 - self._measure(training_sample) / (loss + NO_LOSS)), self.loss.least_alpha
                )
            self.loss.adapt(self.model, training_sample.x, training_sample.y)
            self._set_weights(current)
            if loss - self.best < min(
                self.best * SLACK / len(judged.x) ** 0.5, SLACK_SHARE * (first_loss - self.best)
            ):
                kept = average.clone()
            self.best = min(self.best, loss)
            waited += 1
            if loss < loss_at_last_gain - max(settings.tol * loss_at_last_gain, NO_LOSS):
                loss_at_last_gain, waited = loss, 0
            if waited >= settings.n_iter_no_change:
                break
        self._set_weights(kept)

    def finish(self, rows: Rows) -> None:
        """Train on all `rows`, the held-out ones included, while the learning rate falls to 0."""
        if epochs := min(math.ceil(LAST_SHARE * self.epochs), self.settings.max_iter - self.epochs):
            for _ in self._rounds(rows, epochs, LAST_RATE * (1 - NOISY_CUT * min(self.best, 1)), "cosine"):
                pass
        self.model.zero_grad()

    def _rounds(self, rows: Rows, epochs: int, rate_share: float, schedule: str) -> Iterator[bool]:
        """Train, and pause after each round to yield whether it is the last."""
        count, rate = len(rows.x), rate_share * self.settings.learning_rate
        batch_size = min(self.settings.batch_size, count)
        repeats = epochs // math.ceil(epochs / max(1, EPOCH_STEPS * batch_size // count))
        x, y, weights = rows if repeats == 1 else (torch.cat([column] * repeats) for column in rows)
        alike = bool((weights == 1).all())
        trainer = Trainer(
            self.model,
            x,
            y,
            self.loss.criterion("mean" if alike else "none"),
            epochs=epochs // repeats,
            batch_size=batch_size,
            learning_rate=rate,
            schedule=schedule,
            weights=None if alike else weights,
            penalty=self._growing_penalty if self.settings.sparsity else None,
            seed=self.seed,
            cuda_graph=not self.settings.sparsity,
        )
        done, total, before = 0, trainer.epochs * trainer.steps_per_epoch, self.epochs
        for _ in range(trainer.epochs):
            for steps in trainer.chunks():
                fall = math.cos(math.pi / 2 * (done + steps / 2) / total) ** 2 if schedule == "cosine" else 1
                # Adam divides a gradient by its noise. With these factors the shrinkage acts as a fixed
                # prior, which matters less with more rows and a closer fit.
                decay = self.alpha * DECAY * math.sqrt(min(self.best, 1) * batch_size) / count
                self.shrinkage.step(decay * rate * fall * steps)
                self.constrain(self.model)
                done, self.steps = done + steps, self.steps + steps
                self.epochs = before + math.ceil(done * repeats / trainer.steps_per_epoch)
                yield done == total

    def _growing_penalty(self, batch: Tensor) -> Tensor:
        return min(self.steps / WARM_UP, 1) ** 2 * self._penalty(batch)

    def _penalty(self, batch: Tensor) -> Tensor:
        spreads = self.spreads
        return self.settings.sparsity * spreads.square().mean() * sparsity_penalty(self.model, batch, spreads)

    @torch.no_grad()
    def _weights(self) -> Tensor:
        return parameters_to_vector(self.parameters)

    @torch.no_grad()
    def _set_weights(self, values: Tensor) -> None:
        parts = values.split([each.numel() for each in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))

    @torch.no_grad()
    def _measure(self, rows: Rows) -> float:
        error = self.loss.errors(self.model(rows.x), rows.y) @ rows.weights / rows.weights.sum()
        return float(error + self._penalty(rows.x[:1000]) if self.settings.sparsity else error)

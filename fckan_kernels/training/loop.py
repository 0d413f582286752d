"""The one training loop, for the command line, the experiments and the estimators."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..limits import whole_number
from ..nn.spec import one_of
from ..nn.state.devices import on_cpu
from .adamw import AdamW
from .cuda_graphs import Graphs
from .direct import DirectPasses
from .losses import KnownLoss, known_loss
from .schedules import SCHEDULES, Factors

# This many batches are gathered and augmented together, and on a GPU make one graph.
STEPS_PER_CHUNK = 16


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make the CPU's random draws inside repeat, and leave the caller's sequence as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@torch.no_grad()
def predict(model: nn.Module, inputs: Tensor, rows: int = 2048) -> Tensor:
    """The model's outputs in eval mode, `rows` at a time."""
    was_training = model.training
    model.eval()
    try:
        return torch.cat([model(part) for part in inputs.split(rows)])
    finally:
        model.train(was_training)


class Trainer:
    """Fits `model` to tensors in memory with AdamW, an epoch at a time.

    The model may change between epochs or chunks. The trainer follows it: a parameter that was unfrozen,
    added, replaced or resized is trained from then on, with new moments.

    On a GPU the steps are replayed as CUDA graphs, and nothing in an epoch waits for the device.

    Args:
        inputs, targets: One row for each sample, on the model's device.
        loss: From a batch's outputs and targets to their mean loss, or to a loss for each row.
        epochs: The length of the schedule; stopping sooner is fine.
        weight_decay: Applies to the weights alone, as in `param_groups`.
        decay_all: Decay every parameter, as `torch.optim.AdamW(model.parameters())` does.
        schedule: `one_cycle`, `cosine`, `exponential` (times 0.8 after each epoch) or `constant`.
        weights: A weight for each row. `loss` must then give a loss for each row.
        penalty: From a batch's inputs to a scalar that is added to its loss.
        augment: From some rows and a generator to as many altered rows. It must not write to its input.
        metric: From outputs and targets to a score for each row, whose mean `epoch` also returns.
        seed: Seeds the trainer's own generator, which shuffles and augments.
        cuda_graph: Turn it off if the model, `loss` or `penalty` reads a value back from the GPU.

    Example:
        >>> x = torch.randn(256, 2)
        >>> trainer = Trainer(nn.Linear(2, 1), x, x[:, :1], nn.functional.mse_loss, epochs=3)
        >>> losses = [float(trainer.epoch()[0]) for _ in range(3)]
    """

    def __init__(
        self,
        model: nn.Module,
        inputs: Tensor,
        targets: Tensor,
        loss: Callable[[Tensor, Tensor], Tensor],
        *,
        epochs: int,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
        decay_all: bool = False,
        schedule: str = "one_cycle",
        shuffle: bool = True,
        weights: Tensor | None = None,
        penalty: Callable[[Tensor], Tensor] | None = None,
        augment: Callable[[Tensor, torch.Generator], Tensor] | None = None,
        metric: Callable[[Tensor, Tensor], Tensor] | None = None,
        seed: int = 0,
        cuda_graph: bool = True,
    ) -> None:
        one_of("schedule", schedule, SCHEDULES)
        rows = whole_number("the number of training rows", len(inputs), 1)
        for name, column in (("targets", targets), ("weights", weights)):
            if column is not None and len(column) != rows:
                raise ValueError(f"expected {rows} {name}, one for each row, got {len(column)}")
        if not 0 < learning_rate < math.inf:
            raise ValueError(f"expected a positive, finite learning rate, got {learning_rate!r}")
        if not 0 <= weight_decay < math.inf:
            raise ValueError(f"expected a finite weight decay of at least 0, got {weight_decay!r}")
        self.model, self.device = model, inputs.device
        self.epochs, self.epochs_done = whole_number("epochs", epochs, 1), 0
        self.learning_rate, self.schedule, self.shuffle = learning_rate, schedule, shuffle
        self._loss, self._penalty, self._augment, self._metric = loss, penalty, augment, metric
        self._columns = [inputs, targets, *([] if weights is None else [_mean_one(weights)])]
        self._sizes = _batch_sizes(rows, whole_number("batch_size", batch_size, 1))
        self._factors = Factors(len(self._sizes), self.device)
        self._totals = torch.zeros(2, dtype=torch.float32, device=self.device)
        self._in_epoch = False
        self.step_seconds = 0.0
        """The time spent so far in steps, without preparing their data. It means nothing on a GPU."""
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.graphs = Graphs(self.device) if cuda_graph and inputs.is_cuda else None
        self.optimizer = AdamW(model, weight_decay, decay_all)

    @property
    def steps_per_epoch(self) -> int:
        return len(self._sizes)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of all that the next epoch depends on, but for the model. Take it between epochs."""
        if self._in_epoch:
            raise RuntimeError("expected state_dict to be called between epochs, but one is unfinished")
        state = {
            "epochs_done": torch.tensor(self.epochs_done),
            "learning_rate": torch.tensor(self.learning_rate, dtype=torch.float64),
            "generator": self.generator.get_state(),
        }
        return state | {f"optimizer.{name}": each for name, each in self.optimizer.state_dict().items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue where a trainer with the same arguments stood. Load the model's state first."""
        moments = {
            key.removeprefix("optimizer."): state[key] for key in state if key.startswith("optimizer.")
        }
        others = {key for key in state if not key.startswith("optimizer.")}
        if others != {"epochs_done", "learning_rate", "generator"} or not moments:
            raise ValueError(f"expected what Trainer.state_dict returns, got the keys {sorted(state)[:5]}")
        done = whole_number("the state's finished epochs", int(state["epochs_done"]), 0, self.epochs)
        self.optimizer.load_state_dict(moments)
        self.generator.set_state(state["generator"].cpu())
        self.epochs_done, self.learning_rate, self._in_epoch = done, float(state["learning_rate"]), False

    def epoch(self) -> Tensor:
        """Train for one epoch. Returns its mean loss (without `penalty`) and mean `metric`, on the device."""
        for _ in self._chunks(pause_often=False):
            pass
        return self.means()

    def means(self) -> Tensor:
        """What `epoch` returns, for a caller of `chunks`."""
        return self._totals / len(self._columns[0])

    def chunks(self) -> Iterator[int]:
        """Train for one epoch, pausing every few steps to yield how many were taken."""
        return self._chunks(pause_often=True)

    def _chunks(self, pause_often: bool) -> Iterator[int]:
        if self.epochs_done == self.epochs:
            raise RuntimeError(f"all {self.epochs} epochs of the schedule are done")
        if not _all_training(self.model):
            self.model.train()
        self._totals.zero_()
        self._in_epoch = True
        rates = self._factors.of(self.schedule, self.epochs_done, self.epochs) * self.learning_rate
        inputs, step, start = self._columns[0], 0, 0
        order = (
            torch.randperm(len(inputs), generator=self.generator, device=self.device)
            if self.shuffle
            else None
        )
        # PyTorch skips the rows whose label is -100, and the kernels do not.
        targets = self._columns[1]
        skips_rows = targets.is_cpu and targets.dtype is torch.int64 and int(targets.min()) < 0
        while step < len(self._sizes):
            self.optimizer.follow_model()
            for parameter in () if step else self.optimizer.parameters:
                parameter.grad = None
            direct, loss = self._shortcuts(skips_rows)
            count = STEPS_PER_CHUNK
            if direct and loss and not pause_often and self._augment is None:
                count = max(count, direct.steps_of_a_call(self._sizes[0]))
            sizes = self._sizes[step : step + count]
            span = slice(start, start := start + sizes[0] * (len(sizes) - 1) + sizes[-1])
            own_rates = rates[step : (step := step + len(sizes))]
            chosen = None if order is None else order[span]
            # The kernels can pick each batch's rows themselves, from tables that need no other work.
            in_place = loss and chosen is not None and self._augment is None and self._metric is None
            if in_place and all(each.is_contiguous() for each in self._columns):
                tables = self._columns
            else:
                tables, chosen = self._gathered(span, chosen), None
            x = tables[0]
            if x.requires_grad or x.shape[1:] != inputs.shape[1:] or x.dtype is not inputs.dtype:
                direct = None  # `augment` has changed the kind of input, which the model must then check
            began = time.perf_counter()
            if direct and loss:
                self._totals += self._native_steps(direct, loss, sizes, own_rates, tables, chosen)
            elif self.graphs is None:
                self._totals += self._steps(direct, sizes, own_rates, *tables)
            else:
                work = functools.partial(self._steps, None, sizes)
                self._totals += self.graphs.run(sizes, work, [own_rates, *tables], self._held_tensors())
            self.step_seconds += time.perf_counter() - began
            yield len(sizes)
        self.epochs_done, self._in_epoch = self.epochs_done + 1, False

    def _shortcuts(self, skips_rows: bool) -> tuple[DirectPasses | None, KnownLoss | None]:
        """The passes without autograd, if the model allows them, and the loss, if the kernels have it."""
        inputs, *others = self._columns
        largest = inputs[: max(self._sizes[0], self._sizes[-1])]
        direct = DirectPasses.of(self.optimizer, self._loss, largest)
        loss = (
            known_loss(self._loss, len(others) > 1)
            if direct and self._penalty is None and not skips_rows
            else None
        )
        return direct, loss if direct and loss and direct.can_train(loss, *others) else None

    def _gathered(self, span: slice, chosen: Tensor | None) -> list[Tensor]:
        tables = [each[span] if chosen is None else each.index_select(0, chosen) for each in self._columns]
        if self._augment is not None:
            tables[0] = self._augment(tables[0], self.generator)
        return tables

    def _native_steps(
        self,
        direct: DirectPasses,
        loss: KnownLoss,
        sizes: tuple[int, ...],
        rates: Tensor,
        tables: list[Tensor],
        chosen: Tensor | None,
    ) -> Tensor:
        """`_steps` as one call of the kernels, on the `chosen` rows of `tables` or else on all of them."""
        tables = [each.contiguous() for each in tables]
        outputs = (
            None if self._metric is None else tables[0].new_empty(len(tables[0]), direct.plan.out_features)
        )
        total = direct.train(loss, tables, chosen, sizes[0], rates, outputs)
        score = (
            0.0 if self._metric is None or outputs is None else float(self._metric(outputs, tables[1]).sum())
        )
        return torch.tensor((total, score), dtype=torch.float32, device=self.device)

    def _held_tensors(self) -> list[Tensor]:
        """What the steps read and write, apart from their rows."""
        optimizer = self.optimizer
        moments = [optimizer.counts, *optimizer.means, *optimizer.squares]
        return [*self.model.parameters(), *self.model.buffers(), *moments]

    @torch.enable_grad()
    def _steps(
        self, direct: DirectPasses | None, sizes: tuple[int, ...], rates: Tensor, *columns: Tensor
    ) -> Tensor:
        """One step for each of `sizes`. Returns the sums over the rows of the loss and the metric."""
        losses, outputs = [], []
        # A CUDA graph would keep the first value of a Python number, so on a GPU the rates stay tensors.
        each_rate = rates.unbind() if rates.is_cuda else rates.tolist()
        for rate, x, *rest in zip(each_rate, *(each.split(list(sizes)) for each in columns), strict=True):
            y = self.model(x) if direct is None else direct.forward(x).requires_grad_()
            loss = self._batch_loss(y, *rest)
            (loss if self._penalty is None else loss + self._penalty(x)).backward()
            self.optimizer.step(rate, () if direct is None else direct.backward(y.grad))
            losses.append(loss.detach())
            outputs.append(y.detach())
        if self.device.type == "cpu":
            self.optimizer.drop_negligible_moments()
        # Only the last batch can differ in size.
        total = torch.stack(losses).float().sum() * sizes[0] + losses[-1] * (sizes[-1] - sizes[0])
        if self._metric is None:
            return torch.stack([total, torch.zeros_like(total)])
        return torch.stack([total, self._metric(torch.cat(outputs), columns[1]).sum().to(total.dtype)])

    def _batch_loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        loss = self._loss(outputs, targets)
        if weights is None:
            return loss.mean() if loss.dim() else loss
        if loss.dim() == 0:
            raise ValueError("expected a loss for each row to go with the weights, got a scalar")
        return (loss.reshape(len(weights), -1) * weights[:, None]).mean()


def _all_training(module: nn.Module) -> bool:
    """Whether all of `module` is in training mode. Asking takes a fifth of the time of `module.train()`."""
    return module.training and all(
        child is None or _all_training(child) for child in module._modules.values()
    )


def _mean_one(weights: Tensor) -> Tensor:
    if weights.dim() != 1 or not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("expected one finite weight for each row, none negative and not all zero")
    return weights / float(on_cpu(weights).mean())


def _batch_sizes(rows: int, batch_size: int) -> tuple[int, ...]:
    full, rest = divmod(rows, batch_size)
    if full and rest == 1:  # BatchNorm cannot train on a single row
        return (batch_size,) * (full - 1) + (batch_size + 1,)
    return (batch_size,) * full + ((rest,) if rest else ())

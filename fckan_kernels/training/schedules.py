"""How the learning rate changes: a factor on the peak rate for every step."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# The share of all steps over which `one_cycle` rises, from 0.04 of the peak. Both are OneCycleLR's defaults.
WARM_UP = 0.3
# What `exponential` multiplies the rate by after each epoch, as the FC-KAN paper does.
DECAY_PER_EPOCH = 0.8


def _cosine(progress: Tensor) -> Tensor:
    return (1 + torch.cos(math.pi * progress)) / 2


def _one_cycle(epoch: Tensor, progress: Tensor) -> Tensor:
    rise = 1 - 0.96 * _cosine(progress / WARM_UP)
    return torch.where(progress < WARM_UP, rise, _cosine((progress - WARM_UP) / (1 - WARM_UP)))


SCHEDULES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "constant": lambda epoch, progress: torch.ones_like(progress),
    "cosine": lambda epoch, progress: _cosine(progress),
    "exponential": lambda epoch, progress: DECAY_PER_EPOCH**epoch,
    "one_cycle": _one_cycle,
}


# The factors are computed for this many steps at once. Computing them for each epoch would take about as long
# as a tiny network's epoch does. For more values, `torch.cos` wakes the other threads, which then spin.
STEPS_AT_ONCE = 2048


class Factors:
    """The schedule's factor at each step, for epochs of `steps` steps."""

    def __init__(self, steps: int, device: torch.device) -> None:
        self._steps, self._device = steps, device
        self._count = max(STEPS_AT_ONCE // steps, 1)
        self._key: tuple[str, int, int] | None = None

    def of(self, schedule: str, epoch: int, epochs: int) -> Tensor:
        """The factors of the steps of `epoch`, which counts from 0, in a schedule of `epochs`."""
        first = epoch - epoch % self._count
        if self._key != (schedule, first, epochs):
            steps = torch.arange(self._steps, dtype=torch.float32, device=self._device)
            stop = min(first + self._count, epochs)
            each_epoch = torch.arange(first, stop, dtype=torch.float32, device=self._device)[:, None]
            progress = (each_epoch + steps / self._steps) / epochs
            self._table = SCHEDULES[schedule](each_epoch.expand_as(progress), progress)
            self._key = schedule, first, epochs
        return self._table[epoch - first]

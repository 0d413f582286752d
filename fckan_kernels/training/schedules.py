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


def factors(schedule: str, epoch: int, epochs: int, steps: int, device: torch.device) -> Tensor:
    """The factor at each of the `steps` steps of `epoch`, which counts from 0."""
    progress = (epoch + torch.arange(steps, dtype=torch.float32, device=device) / steps) / epochs
    return SCHEDULES[schedule](torch.full_like(progress, epoch), progress)

"""The `Trainer`'s AdamW step for all of a model's weights, in one call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .launch import select


def adamw(weights: Sequence[Tensor], *state_and_settings: object) -> list[int]:
    """`python/plan.h` has the arguments. Returns the indices of the weights whose memory it cannot use."""
    return select(weights[0].dtype)[0].adamw(torch.get_num_threads(), weights, *state_and_settings)

"""The `Trainer`'s work in one call: an AdamW step for all of a model's weights, or many whole steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..steps import Plan
from ._kernels import LOSSES
from .launch import select
from .plan import prepare


def adamw(weights: Sequence[Tensor], *state_and_settings: object) -> list[int]:
    """Take one AdamW step, with the arguments of `adamw` in `python/plan.h`.

    Returns the indices of the weights that were skipped because the kernel cannot use their memory.
    """
    return select(weights[0].dtype)[0].adamw(torch.get_num_threads(), weights, *state_and_settings)


def train(
    plan: Plan,
    pieces: Sequence[Tensor],
    tables: Sequence[Tensor],
    order: Tensor | None,
    outputs: Tensor | None,
    batch_rows: int,
    rates: Tensor,
    loss: tuple[str, float, float],
    parameters: Sequence[tuple[Any, ...]],
    counts: Tensor,
    betas_and_epsilon: tuple[float, float, float],
) -> float:
    """Take a step of AdamW for each of `rates`. Returns the sum of the batches' mean losses times their rows.

    Args:
        tables: The inputs, the targets or labels, and perhaps a weight for each row.
        order: The rows to take, or `None` for all of them as they come.
        outputs: If given, it is filled with the model's outputs on those rows.
        batch_rows: The rows of each batch but the last, which takes all that are left.
        loss: The loss's name among `LOSSES`, Huber's delta or the label smoothing, and a factor on the loss.
        parameters: For each parameter to train: the indices at which it appears in `pieces`, its two moments,
            its index in `counts`, and its weight decay.
    """
    x, targets, weights = tables[0], tables[1], tables[2] if len(tables) > 2 else None
    return select(x.dtype)[0].train(
        prepare(plan),
        torch.get_num_threads(),
        pieces,
        x,
        targets,
        weights,
        order,
        outputs,
        batch_rows,
        rates,
        (LOSSES[loss[0]], *loss[1:]),
        parameters,
        counts,
        betas_and_epsilon,
    )

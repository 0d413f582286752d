"""Several small networks, each stopped on its own held-out rows, as the parts of one hidden layer.

Over ten tables the mean of three scored 0.012 higher than one network. A wider network gained less.
"""

from collections.abc import Sequence

import torch

from ..functions.combiners import combiner
from ..nn import Network

PARTS = 3
# All parts together may take `FEWEST_STEPS` and one more step for each target value, up to `MOST_STEPS`. A
# part that trains for long has found little noise, so averaging it with others would gain little.
FEWEST_STEPS, MOST_STEPS = 450, 1400
# With more inputs than this, the steps are fewer in proportion, since each costs more.
MANY_INPUTS = 48
# From this many rows on, a part is twice as wide.
MANY_ROWS = 20_000


def part_width(rows: int) -> int:
    return 16 if rows < MANY_ROWS else 32


def room_for_another(steps: Sequence[int], rows: int, inputs: int, outputs: int) -> bool:
    """Whether one more part fits the budget, given the `steps` that each part so far took.

    The budget is smaller for wide parts and for many inputs, and larger for several outputs.
    """
    budget = min(FEWEST_STEPS + rows * outputs, MOST_STEPS * min(outputs, 2)) * 16 / part_width(rows)
    budget *= min(MANY_INPUTS / inputs, 1)
    return len(steps) < PARTS and sum(steps) + sum(steps) / len(steps) <= budget


def can_join(model: Network) -> bool:
    """Whether the model's output is a sum over its hidden nodes, and its grids are not trained."""
    kind = combiner(model.stages[0].combine)
    of_nodes = ("weight", "bias", "scale", "translation")
    adds = kind.degree == 1 and not (kind.selects or kind.mixes)
    return adds and all(name.endswith(of_nodes) for name, _ in model.named_parameters())


@torch.no_grad()
def join(parts: Sequence[Network], wide: Network) -> Network:
    """Set the weights of `wide`, which has the hidden nodes of all `parts`, to give their mean."""
    terms = [branch[-1].terms[0] for branch in wide.stages[0].branches]
    last = {weight for term in terms for weight in (term.weight, term.base_weight)}
    for name, parameter in wide.named_parameters():
        pieces = [part.get_parameter(name).cpu() for part in parts]
        axes = [k for k, size in enumerate(pieces[0].shape) if size != parameter.shape[k]]
        value = torch.cat(pieces, axes[0]) if axes else torch.stack(pieces).mean(0)
        parameter.copy_(value / len(parts) if parameter in last else value)
    return wide

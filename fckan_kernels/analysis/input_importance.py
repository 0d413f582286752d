"""`importance`: how much of a network's outputs each input accounts for."""

from typing import Any

import torch
from torch import Tensor

from ..nn.devices import on_cpu
from ..nn.network import Network
from ..training.arguments import as_input, as_network, require_finite
from ..training.output_units import spreads_of
from .probe import evaluating

# Each input is swapped between at least FEWEST pairs of rows, and more while all inputs together stay within
# TOTAL. A small table is paired anew up to ENOUGH times, where a share is good to about 2 % of itself.
FEWEST, TOTAL, ENOUGH = 256, 2**19, 8192


def _pairs(x: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """`count` rows of `x`, each with another at random. All rows serve equally often."""
    orders = [torch.randperm(len(x), generator=generator, device="cpu") for _ in range(-(-count // len(x)))]
    rows, partners = (torch.cat([order.roll(by) for order in orders])[:count] for by in (0, 1))
    return x[rows], x[partners]


@torch.no_grad()
def importance(model: Network, x: Any) -> Tensor:
    """One share for each input, summing to 1: how much the outputs on `x` vary when that input alone does.

    It is the mean squared change when the input's column is shuffled (Sobol's total effect). Each output
    counts equally, whatever its units. A model that is constant on `x` gives equal shares.

    Example:
        >>> from fckan_kernels import KAN, edge
        >>> model = KAN([2, 1])
        >>> edge(model, 0, 1, 0).remove()
        >>> importance(model, torch.rand(100, 2)).tolist()
        [1.0, 0.0]
    """
    model = as_network(model, "importance")
    x = as_input(model, x)
    count = max(FEWEST, min(max(len(x), ENOUGH), TOTAL // model.in_features))
    rows, partners = _pairs(x, count, torch.Generator().manual_seed(0))
    changes = []
    with evaluating(model), torch.autocast(x.device.type, enabled=False):
        before = on_cpu(model(rows))
        require_finite(before, "the model's output on x")
        spreads = spreads_of(before)
        for column in range(model.in_features):
            own = rows[:, column].clone()
            rows[:, column] = partners[:, column]
            change = (on_cpu(model(rows)) - before) / spreads
            changes.append(change.nan_to_num(0, 0, 0).square().mean(0))
            rows[:, column] = own
    by_output = torch.stack(changes, dim=1)
    varying = by_output[by_output.sum(1) > 0] if by_output.any() else torch.ones_like(by_output)
    shares = (varying / varying.sum(1, keepdim=True)).mean(0)
    return shares.to(torch.promote_types(x.dtype, torch.float32)).to(x.device)

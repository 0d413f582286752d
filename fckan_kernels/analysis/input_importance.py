"""`importance`: how much of a network's outputs each input accounts for."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..backends.reference.plan import assemble, run_step
from ..nn.network import Network
from ..nn.state.devices import on_cpu
from ..ops.plan_derivative import OPERATORS
from ..plan import lower
from ..training.arguments import as_input, as_network, require_finite
from ..training.output_units import spreads_of
from .edges import edges_by_input
from .probe import evaluating

# How many pairs of rows each input is swapped between. There is a pair for each row, and a small table is
# paired several times to reach ENOUGH_PAIRS. The swaps of all inputs together are capped at MAX_SWAPS, but
# each input gets at least MIN_PAIRS.
MIN_PAIRS, MAX_SWAPS, ENOUGH_PAIRS = 256, 2**19, 8192
# With more inputs than this, it pays to evaluate only the swapped input's edges instead of the first layer.
MANY_INPUTS = 32


def _pairs(x: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """`count` rows of `x`, and a random partner for each. All rows are used about equally often."""
    orders = [torch.randperm(len(x), generator=generator, device="cpu") for _ in range(-(-count // len(x)))]
    rows, partners = (torch.cat([order.roll(by) for order in orders])[:count] for by in (0, 1))
    return x[rows], x[partners]


def _by_whole_passes(model: Network, rows: Tensor, partners: Tensor) -> Iterator[Tensor]:
    """The outputs on `rows`, and then with each column in turn taken from `partners`."""
    yield model(rows)
    for column in range(model.in_features):
        own = rows[:, column].clone()
        rows[:, column] = partners[:, column]
        yield model(rows)
        rows[:, column] = own


def _by_edges(model: Network, rows: Tensor, partners: Tensor) -> Iterator[Tensor]:
    """The same as `_by_whole_passes`, for a first layer with no norm.

    That layer's sums are computed once, and then corrected for the edges of each swapped input.
    """
    steps = lower(model, hooks=False)
    tensors, places = assemble(steps.plan, steps.pieces()), steps.marked("sums")
    first = [branch[0] for branch in model.stages[0].branches]
    sums = [block.sums(rows, torch.promote_types(rows.dtype, torch.float32)) for block in first]
    edges = [edges_by_input(block, torch.cat([rows, partners])) for block in first]

    def outputs(changed: list[Tensor]) -> Tensor:
        """Runs only the steps that follow from the first blocks' sums."""
        values = {places[block]: each for block, each in zip(first, changed, strict=True)}
        for k, step in enumerate(steps.plan.steps, 1):
            if k not in values and all(n in values for n in step.inputs):
                inputs = [values[n] for n in step.inputs]
                values[k] = run_step(step, inputs, step.pick(tensors), sums[0].dtype, OPERATORS)
        return values[len(steps.plan.steps)]

    yield outputs(sums)
    for column in zip(*edges, strict=True):
        changes = (both[len(rows) :] - both[: len(rows)] for both in column)
        yield outputs(list(map(torch.add, sums, changes)))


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
    count = max(MIN_PAIRS, min(max(len(x), ENOUGH_PAIRS), MAX_SWAPS // model.in_features))
    rows, partners = _pairs(x, count, torch.Generator().manual_seed(0))
    apart = model.in_features > MANY_INPUTS and not any(
        each[0].spec.norm for each in model.stages[0].branches
    )
    with evaluating(model), torch.autocast(x.device.type, enabled=False):
        outputs = map(on_cpu, (_by_edges if apart else _by_whole_passes)(model, rows, partners))
        before = next(outputs)
        require_finite(before, "the model's output on x")
        spreads = spreads_of(before)
        changes = [((after - before) / spreads).nan_to_num(0, 0, 0).square().mean(0) for after in outputs]
    by_output = torch.stack(changes, dim=1)
    varying = by_output[by_output.sum(1) > 0] if by_output.any() else torch.ones_like(by_output)
    shares = (varying / varying.sum(1, keepdim=True)).mean(0)
    return shares.to(torch.promote_types(x.dtype, torch.float32)).to(x.device)

"""How much each edge and node matters: its effect on the outputs, each as a share of its own spread.

An effect is the root mean square change that replacing something by its mean would make, to first order.
It does not depend on the offset or scale of any input, hidden node or output.
"""

import functools
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..nn.block import Block
from ..nn.network import Network
from ..training.output_units import spreads_of
from .edges import edge_mean_squares, edge_means
from .probe import evaluating, finite_calls

# The most backward passes that measure the sensitivities. Up to this many outputs get a pass each. With more,
# each pass takes all outputs with random signs.
BACKWARD_PASSES = 16
# The most rows from which an edge's mean is estimated.
MEAN_ROWS = 256


class Sensitivity(NamedTuple):
    """A block's input `x` and output `y`, and how much the network's outputs depend on the block's values.

    `sums`, `outputs` and `inputs` have, for each row and each of those values, the norm of the scaled
    outputs' derivative by that value. `inputs` is `None` for a block that reads the network's input.
    """

    x: Tensor
    y: Tensor
    sums: Tensor
    outputs: Tensor
    inputs: Tensor | None


def _wide(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def _directions(count: int) -> Tensor:
    """Rows whose outer products sum to the identity, or do so on average."""
    if count <= BACKWARD_PASSES:
        return torch.eye(count, device="cpu")
    signs = torch.randint(
        2, (BACKWARD_PASSES, count), generator=torch.Generator().manual_seed(0), device="cpu"
    )
    return (2 * signs - 1) / BACKWARD_PASSES**0.5


@torch.inference_mode(False)
@torch.enable_grad()
def sensitivities(model: Network, x: Tensor, spreads: Tensor) -> dict[Block, Sensitivity]:
    """Each block's `Sensitivity` on `x`, in eval mode. Nothing that is returned has a gradient."""
    seen: dict[Block, list[Tensor]] = {block: [] for block in model.blocks()}

    def record(block: Block, _: Any, arguments: tuple[Any, ...], output: Tensor) -> None:
        # The first term's output is added into the sums, so it has the same gradient as they do.
        seen[block] += [arguments[0], output] if seen[block] else [output]

    with ExitStack() as hooks, evaluating(model):
        for block in seen:
            for module in (block.terms[0], block):
                hooks.enter_context(module.register_forward_hook(functools.partial(record, block)))
        rows = x.detach().reshape(-1, model.in_features).clone().requires_grad_()
        y = model(rows)
    tensors = list(dict.fromkeys(tensor for each in seen.values() for tensor in each if tensor is not rows))
    lengths = {tensor: torch.zeros_like(_wide(tensor)) for tensor in tensors}
    for direction in _directions(model.out_features).to(y.device) / spreads:
        grads = torch.autograd.grad(
            y, tensors, direction.to(y).expand_as(y), retain_graph=True, materialize_grads=True
        )
        lengths = {
            tensor: lengths[tensor].hypot(_wide(grad)) for tensor, grad in zip(tensors, grads, strict=True)
        }
    return {
        block: Sensitivity(x.detach(), y.detach(), lengths[sums], lengths[y], lengths.get(x))
        for block, (sums, x, y) in seen.items()
    }


def _node_effects(values: Tensor, lengths: Tensor) -> Tensor:
    values = _wide(values)
    values = values - values[0]
    return ((values - values.mean(0)) * lengths).square().mean(0).sqrt()


class Effects:
    """The effects of `model`'s edges and nodes on `x`, as shares of the spread of its `output` there."""

    def __init__(self, model: Network, x: Tensor) -> None:
        self.output = finite_calls(model, x)[0]
        self._seen = sensitivities(model, x, spreads_of(_wide(self.output).reshape(-1, model.out_features)))
        self.inputs = {block: seen.x for block, seen in self._seen.items()}
        """Each block's input, `[rows, in]`."""
        self._edges: dict[Block, Tensor] = {}

    @torch.no_grad()
    def of_edges(self, block: Block) -> Tensor:
        """The effect of each of the block's edges, `[in, nodes]`."""
        if block not in self._edges:
            x, sums = self.inputs[block], self._seen[block].sums
            # The means are estimated from some of the rows. An error in one can only make an effect a little
            # larger.
            some = x if len(x) <= MEAN_ROWS else x[torch.linspace(0, len(x) - 1, MEAN_ROWS).long()]
            self._edges[block] = edge_mean_squares(block, x, sums, edge_means(block, some)).sqrt()
            if not self._edges[block].isfinite().all():
                raise ValueError(
                    "expected the model's edges and their slopes to be finite on x, got NaN or inf"
                )
        return self._edges[block]

    def of_inputs(self, block: Block) -> Tensor:
        """The effect of each hidden node that `block` reads, `[in]`, through all the blocks that read it."""
        seen = self._seen[block]
        assert seen.inputs is not None
        return _node_effects(seen.x, seen.inputs)

    def of_outputs(self, block: Block) -> Tensor:
        """The effect of each of the block's outputs, `[out]`."""
        return _node_effects(self._seen[block].y, self._seen[block].outputs)

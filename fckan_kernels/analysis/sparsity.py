"""The penalties that make a model use few edges."""

import collections
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..nn.block import Block
from ..nn.network import Network
from ..training.arguments import as_network
from ..training.edge_penalty import RIDGE, edge_penalty, penalized_weights
from ..training.output_units import parameter_units
from .edges import edge_mean_squares, edge_strengths
from .effects import sensitivities
from .probe import Call, trace

# How many elements of a convolution's input are cut into patches at a time, in both passes.
IMAGE_ELEMENTS = 2**18


def _sums(call: Call) -> list[tuple[Block, Tensor, int]]:
    """Blocks, with their edges' absolute outputs summed over some rows, and the number of those rows."""
    return [(block, edge_strengths(block, rows) * len(rows), len(rows)) for block, rows in call.inputs()]


def _sums_in_pieces(call: Call) -> list[tuple[Block, Tensor, int]]:
    module, x = call
    if isinstance(module, Block) or x.dim() < len(module.AXES) + 2 or x.numel() <= IMAGE_ELEMENTS:
        return _sums(call)
    pieces = (Call(module, images) for images in x.split(max(1, IMAGE_ELEMENTS // x[0].numel())))
    return [each for piece in pieces for each in checkpoint(_sums, piece, use_reentrant=False)]


def regularization(model: nn.Module, x: Tensor, *, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
    """A scalar to add to the loss: for each layer, its edges' strengths and the entropy of their shares.

    An edge's strength is its mean absolute output on `x`, in eval mode. Each branch of an FC-KAN has layers
    of its own. `model` may be any module that holds this library's layers. `l1` and `entropy` weigh the two
    parts. The result is float32, or float64 for such a model.

    Example:
        >>> from fckan_kernels import KAN
        >>> model, x = KAN([2, 5, 1]), torch.rand(100, 2)
        >>> (model(x).square().mean() + 1e-3 * regularization(model, x)).backward()
    """
    if torch.compiler.is_compiling():  # a compiled graph cannot add hooks or switch to eval mode
        return torch.compiler.disable(regularization)(model, x, l1=l1, entropy=entropy)
    sums: dict[Block, Tensor] = {}
    rows: collections.Counter[Block] = collections.Counter()
    for call in trace(model, x)[1]:
        for block, part, count in _sums_in_pieces(call):
            sums[block] = sums[block] + part if block in sums else part
            rows[block] += count
    penalties = []
    for block in sums:
        strengths = sums[block] / rows[block]
        # The floor gives a dead edge, or a dead layer, an entropy of 0 and finite gradients.
        total, floor = strengths.sum(), torch.finfo(strengths.dtype).tiny ** 0.5
        shares = strengths / total.clamp(min=floor)
        penalties.append(l1 * total - entropy * (shares * shares.clamp(min=floor).log()).sum())
    return torch.stack([penalty.to(penalties[0].device) for penalty in penalties]).sum()


def sparsity_penalty(model: Network, x: Tensor, spreads: Any = 1.0) -> Tensor:
    """The penalty of `fit(sparsity=)` on a batch `x`, for training by gradients.

    Add it to a loss that divides each output's error by its entry of `spreads`.
    """
    model = as_network(model, "sparsity_penalty")
    spreads = torch.as_tensor(spreads, device=x.device).expand(model.out_features)
    units, total = parameter_units(model, spreads), x.new_zeros(())
    for block, seen in sensitivities(model, x, spreads).items():
        centres = seen.sums.new_zeros(block.in_features, block.spec.nodes)
        squares = edge_mean_squares(block, seen.x, seen.sums, centres)
        for weight in penalized_weights(block):
            scaled = (weight / units.get(weight, 1)).square()
            squares = squares + RIDGE * (scaled if weight.dim() == 2 else scaled.sum(1))
        total = total + edge_penalty(squares if block.mask is None else squares * (block.mask != 0))
    return total

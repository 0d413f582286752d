"""Rescaling inputs that lie far from a model's curves. Moving the grids would not help terms without one."""

import collections
import copy

import torch
from torch import Tensor, nn

from ...nn.block import Block
from ...nn.network import Network
from ...nn.nodes import InputAffine
from ...nn.state.devices import on_cpu
from ...training.input_units import missed_inputs, rescale_inputs
from ..probe import Call
from .placement import sorted_by_channel

# Of a convolution's patches, about this many values are kept for each block.
SAMPLE = 2**22


def first_blocks(model: nn.Module) -> set[Block]:
    """The blocks that read the input of some network inside `model`."""
    networks = (module for module in model.modules() if isinstance(module, Network))
    return {branch[0] for network in networks for branch in network.stages[0].branches}


def follow_data(model: nn.Module, x: Tensor, calls: list[Call]) -> dict[Block, InputAffine | None]:
    """Rescale the inputs that miss the first layer's curves. Returns the affines that this replaced.

    Later layers need no rescaling: the first one's outputs are of order 1 once its inputs are.
    """
    data = {each.untyped_storage().data_ptr() for each in (x, calls[0].x)}
    first, parts = first_blocks(model), collections.defaultdict(list)
    for call in (call for call in calls if call.x.untyped_storage().data_ptr() in data):
        stride = 1 if isinstance(call.module, Block) else 1 + call.x.numel() // SAMPLE
        for block, rows in (pair for pair in call.inputs() if pair[0] in first):
            if call.taps > 1:
                rows = sorted_by_channel(on_cpu(rows).T, call.taps).T.to(rows.dtype).to(rows.device)
            parts[block].append(rows[::stride].clone() if stride > 1 else rows)
    earlier = {}
    for block, pieces in parts.items():
        rows = torch.cat(pieces) if pieces[1:] else pieces[0]
        if (missed := missed_inputs(block, rows)).any():
            earlier[block] = block.input_affine
            block.input_affine = copy.deepcopy(block.input_affine)
            rescale_inputs(block, rows, missed)
    return earlier

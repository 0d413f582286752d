"""A network that can only rise, or only fall, along some of its inputs.

A B-spline whose coefficients rise is a rising curve on its grid. So in a branch of splines, the curves from a
constrained input have ordered coefficients, all curves of the later layers rise, and the grids cover every
value that can reach them. The other inputs' curves stay free, and meet the constrained ones in the hidden
nodes. A branch of any other function does not read the constrained inputs.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..functions import BSpline, GridBasis
from ..nn import Network
from ..nn.block import Block
from ..nn.spec import BlockSpec
from ..tables.columns import Array

# A hidden node's grid is even over plus or minus `EVEN`. One more interval at each end reaches to `FAR`. A
# node is a sum of weighted means of coefficients, which are of order 1, so it never gets that far.
EVEN, FAR = 1.25, 1e6
# The slope that the rising curves start with, times the number of curves that meet in their node.
START_SLOPE = 4.0


def _is_spline(block: Block | BlockSpec) -> bool:
    return type(block.terms[0].function) is BSpline


def _check(model: Network) -> None:
    if model.spec.stages[0].combine not in (None, "sum", "mean"):
        raise ValueError(
            f"expected combine='sum' or 'mean' with monotonic_cst, got {model.spec.stages[0].combine!r}"
        )
    if any(block.spec.products for block in model.blocks()):
        raise ValueError("expected no product nodes in hidden_layer_sizes with monotonic_cst")
    if not any(map(_is_spline, model.blocks())):
        raise ValueError(
            "expected 'bs' among the functions with monotonic_cst, since only splines can hold it"
        )


def _respecified(block: BlockSpec, first: bool, reaches: Array) -> BlockSpec:
    (term,) = block.terms
    if not _is_spline(block):
        return replace(block, mask=first)
    assert isinstance(term.function, GridBasis)
    if first:
        function = term.function.replace(
            grid_range=np.add(reaches.T, (-0.01, 0.01)).tolist(), learn_grid=False
        )
    else:
        function = BSpline(max(term.function.largest_size, 3), term.function.spline_order, uneven=True)
    return replace(block, terms=(replace(term, function=function, base=False),))


@torch.no_grad()
def constrainable(model: Network, signs: Array, reaches: Array) -> Network:
    """A new network in the shape of `model`, for `project` to constrain.

    Args:
        signs: For each input, 1 to rise, -1 to fall, or 0.
        reaches: `[2, inputs]`, the ends of each input.
    """
    _check(model)
    (stage,) = model.spec.stages
    branches = tuple(
        tuple(_respecified(block, depth == 0, reaches) for depth, block in enumerate(branch))
        for branch in stage.branches
    )
    spec = replace(model.spec, stages=(replace(stage, branches=branches),))
    model = Network.from_spec(spec, device="cpu", dtype=torch.float32)
    for first, *later in model.stages[0].branches:
        if not _is_spline(first):
            first.mask[torch.from_numpy(signs != 0)] = 0
            continue
        for block in later:
            (term,) = block.terms
            size, order = term.function.largest_size, term.function.spline_order
            far = FAR * np.arange(1, order + 2)
            term.grid.points.copy_(
                torch.from_numpy(np.r_[-far[::-1], np.linspace(-EVEN, EVEN, size - 1), far])
            )
            line = torch.linspace(-EVEN, EVEN, size + order, device="cpu")[:, None]
            term.weight.copy_(line * START_SLOPE / block.in_features)
    return model


def _rising(weight: Tensor) -> Tensor:
    """The nearest `[inputs, coefficients, nodes]` whose coefficients never fall: isotonic regression.

    Its value at k is the largest over i <= k of the least over j >= k of the mean from i to j.
    """
    places = torch.arange(weight.shape[1], device=weight.device)
    counts, values = places[:, None] - places + 1, weight.movedim(1, -1)
    sums = values.cumsum(-1)
    means = (sums[..., :, None] - (sums - values)[..., None, :]) / counts.clamp(min=1)  # [..., j, i]
    largest = means.cummax(-1).values.masked_fill(counts < 1, torch.inf)  # [..., j, k]
    return largest.amin(-2).movedim(-1, 1)


@torch.no_grad()
def project(model: Network, signs: Array) -> None:
    """Give a network from `constrainable` the nearest weights that obey `signs`."""
    chosen = np.flatnonzero(signs).tolist()
    for first, *later in model.stages[0].branches:
        if _is_spline(first):
            weight = first.terms[0].weight
            turn = weight.new_tensor(signs[chosen])[:, None, None]
            weight[chosen] = turn * _rising(turn * weight[chosen])
            for block in later:
                block.terms[0].weight.copy_(_rising(block.terms[0].weight))

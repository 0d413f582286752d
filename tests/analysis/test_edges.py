import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.analysis import edges
from fckan_kernels.analysis.probe import block_inputs
from fckan_kernels.functions import RBF, RSWAF, BSpline, ReLUBump

from ..own_functions import Cauchy
from .models import GRIDS, NO_GRID, Monomials, shaken

FUNCTIONS = [
    *GRIDS,
    *NO_GRID,
    Monomials(),
    Cauchy(),
    BSpline(grid_size=[2, 40, 5], learn_grid=True),
    BSpline(grid_size=60, spline_order=5, uneven=True),
    BSpline(grid_size=1, spline_order=1, uneven=True),
    ReLUBump(grid_size=30, uneven=True),
    RBF(grid_size=[50, 3, 9], grid_range=[(-1, 1), (0, 2), (-3, 3)]),
    RSWAF(grid_size=60, learn_grid=True),
]


def one_edge_at_a_time(block, x):
    """`[rows, in, out]` from the block's own forward pass, with every other input masked out."""
    keep = torch.eye(block.in_features, dtype=x.dtype)[..., None].expand(-1, -1, block.out_features)
    return torch.stack([block.terms[0](block.normalize(x), mask, None, x.dtype) for mask in keep], dim=1)


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
@pytest.mark.parametrize("norm, at_once", [(None, 1), (None, 8), ("layer", 1), ("layer", 2)])
def test_edges_are_what_the_forward_pass_sums(function, norm, at_once, monkeypatch):
    monkeypatch.setitem(edges.CHUNK, "cpu", 300)
    monkeypatch.setattr(edges, "FUSED_INPUTS", at_once)  # 1 is too little work for the kernels
    monkeypatch.setattr(edges, "FUSED_WORK", 2000)
    model = shaken(fk.KANLayer(3, 4, function, norm=norm, dtype=torch.float64))
    x = (2 * torch.randn(50, 3, dtype=torch.float64)).requires_grad_()
    (block,) = model.blocks()
    expected = one_edge_at_a_time(block, x)
    sources, targets = [2, 0, 2], [1, 3, 0]
    torch.testing.assert_close(edges.edge_values(block, x, sources, targets), expected[:, sources, targets])
    at = block.normalize(x)[:, sources]
    torch.testing.assert_close(edges.edge_curves(block, at, sources, targets), expected[:, sources, targets])
    strengths, wanted = edges.edge_strengths(block, x), expected.abs().mean(0)
    torch.testing.assert_close(strengths, wanted)
    leaves, cotangent = [x, *block.terms.parameters()], torch.randn_like(wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, cotangent) for y in (strengths, wanted)))


def test_block_inputs_are_those_of_eval_mode_and_each_mode_comes_back():
    model = fk.KAN([3, 4, 2], dropout=0.5)
    first, second = model.blocks()
    second.eval()
    x = torch.randn(2, 5, 3)
    inputs = block_inputs(model, x)
    assert first.training and not second.training
    torch.testing.assert_close(inputs[second], first.eval()(x.flatten(0, 1), x.dtype))

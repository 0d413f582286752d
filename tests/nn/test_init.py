import math

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.functions.combiners import COMBINERS

DEEP = [6] + [32] * 12
INPUTS = {"normal": lambda: torch.randn(128, 6), "uniform": lambda: torch.rand(128, 6) * 2 - 1}
each_input = pytest.mark.parametrize("draw", INPUTS.values(), ids=INPUTS)


def assert_settles(model, x, outside=0.1, signal=0.05):
    """Hidden activations stay on the grid; the output and the gradient still depend on the input."""
    hidden = []
    for block in model.modules():
        if hasattr(block, "terms") and block.in_features != x.shape[1]:
            block.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    y = model(x.requires_grad_())
    assert max((each.abs() > 1.5).float().mean() for each in hidden) < outside
    assert signal < y.std(0).mean() < 1
    assert signal < torch.autograd.grad(y, x, torch.randn_like(y))[0].std() < 200


@each_input
@pytest.mark.parametrize("combine", COMBINERS)
def test_a_deep_network_settles_with_every_combiner(combine, draw):
    model = fk.FCKAN(DEEP, combine=combine, combine_at="every_layer")
    flat = {"outside": 0.15, "signal": 0.005}  # it has no slope at 0 and heavy tails
    assert_settles(model, draw(), **flat if combine == "cubic" else {})


@each_input
@pytest.mark.parametrize("base", [True, False])
@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"base", "gelu", "linear"}))
def test_a_deep_network_settles_with_every_function(name, base, draw):
    # Shannon's wavelet has no grid, and no slope until further out.
    even = {"shannon": {"outside": 0.35, "signal": 0.005}, "meyer": {"signal": 0.02}}
    assert_settles(fk.KAN(DEEP, name, base=base), draw(), **even.get(name, {}))


@each_input
@pytest.mark.parametrize(
    "build",
    [
        lambda: fk.FCKAN(DEEP),
        lambda: nn.Sequential(fk.FCKANLayer(6, 32), *(fk.FCKANLayer(32, 32) for _ in range(11))),
        lambda: fk.FCKAN(DEEP, ("dog", "bs", "rbf"), combine_at="every_layer"),
        lambda: fk.KAN([6] + [(16, 16)] * 12),
        lambda: fk.KAN(DEEP, grid_size=50),
        lambda: fk.KAN(DEEP, grid_size=[1, 2, 3, 5, 8, 13], spline_order=1),
    ],
)
def test_other_deep_layouts_settle(build, draw):
    assert_settles(build(), draw())


@pytest.mark.parametrize("combine", ["learned", "cubic", "product"])
def test_large_inputs_do_not_explode_through_multiplying_layers(combine):
    model = fk.FCKAN(DEEP, combine=combine, combine_at="every_layer")
    assert model(10 * torch.randn(64, 6)).abs().max() < 100


def test_ranges_for_each_input_bring_raw_columns_onto_the_hidden_grids():
    model = fk.KAN([2, 32, 1], grid_range=[(0, 1000), (-0.01, 0.01)])
    hidden = next(model.blocks())(torch.rand(99, 2) * torch.tensor([1000, 0.01]), torch.float32)
    assert hidden.std(0).mean() > 0.1 and (hidden.abs() > 1.5).float().mean() < 0.1


def test_learned_starts_as_the_papers_combiner():
    x, outputs = torch.randn(5, 3), []
    for combine in ("learned", "quadratic"):
        torch.manual_seed(1)
        outputs.append(fk.FCKAN([3, 4, 2], combine=combine)(x))
    torch.testing.assert_close(*outputs)


def test_a_small_network_fits_a_formula():
    x = torch.rand(600, 2) * 2 - 1
    y = -torch.exp(torch.sin(math.pi * x[:, :1]) + x[:, 1:] ** 2)
    model = fk.FCKAN([2, 8, 1])
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(1000):
        optimizer.zero_grad()
        (model(x[:300]) - y[:300]).square().mean().backward()
        optimizer.step()
    assert (model(x[300:]) - y[300:]).square().mean().sqrt() < 0.05

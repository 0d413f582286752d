import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, elu

import fckan_kernels as fk
from fckan_kernels.experiments.data import load_images
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.nn import Network

from .test_init import assert_settles

WIDTH = 32
CURVES = sorted(set(BUILT_IN) - {"base", "gelu", "linear"})
WITH_BASE = {
    "default": lambda inputs=WIDTH: fk.FCKANLayer(inputs, WIDTH),
    **{name: lambda inputs=WIDTH, name=name: fk.KANLayer(inputs, WIDTH, name) for name in CURVES},
}
WITHOUT_BASE = {
    f"{name} alone": lambda inputs=WIDTH, name=name: fk.FCKANLayer(inputs, WIDTH, name)
    for name in CURVES
    if not issubclass(BUILT_IN[name], fk.functions.GridBasis)
}


def each(layers):
    return pytest.mark.parametrize("layer", layers.values(), ids=layers)


class BasicBlock(nn.Sequential):
    def __init__(self, layer):
        super().__init__(layer(), nn.BatchNorm1d(WIDTH), nn.ReLU(), layer(), nn.BatchNorm1d(WIDTH))

    def forward(self, x):
        return (x + super().forward(x)).relu()


def gradient_gain(modules):
    x, grad_output = torch.randn(128, WIDTH, requires_grad=True), torch.randn(128, WIDTH)
    return torch.autograd.grad(nn.Sequential(*modules)(x), x, grad_output)[0].norm() / grad_output.norm()


@each(WITH_BASE | WITHOUT_BASE)
def test_behind_norms_the_gradient_grows_no_faster_than_with_relu(layer):
    # ReLU's factor is 1.21 a layer. The start of whole networks has 1.5 for the default and 2.4 for `morlet`.
    assert gradient_gain(nn.Sequential(nn.BatchNorm1d(WIDTH), layer()) for _ in range(12)) < 1.21**12


@each(
    WITH_BASE
    | {
        name + " aside": lambda name=name: fk.FCKANLayer(WIDTH, WIDTH, (name, "bs"))
        for name in ("morlet", "fourier")
    }
)
def test_in_a_resnet_the_gradient_grows_about_as_with_linear_layers(layer):
    ordinary = gradient_gain(BasicBlock(lambda: nn.Linear(WIDTH, WIDTH)) for _ in range(9))
    assert gradient_gain(BasicBlock(layer) for _ in range(9)) < 2 * ordinary


@each(WITH_BASE | WITHOUT_BASE)
def test_a_stack_with_no_norms_settles(layer):
    assert_settles(nn.Sequential(layer(6), *(layer() for _ in range(11))), torch.rand(128, 6) * 2 - 1)


@pytest.mark.parametrize("combine", COMBINERS)
def test_a_stack_settles_with_every_combiner(combine):
    layers = [fk.FCKANLayer(6, WIDTH, combine=combine)]
    layers += [fk.FCKANLayer(layers[0].out_features, WIDTH, combine=combine) for _ in range(11)]
    flat = {"outside": 0.15, "signal": 0.005}  # it has no slope at 0 and heavy tails
    assert_settles(nn.Sequential(*layers), torch.rand(128, 6) * 2 - 1, **flat if combine == "cubic" else {})


def test_large_inputs_do_not_explode_through_a_stack():
    assert (
        nn.Sequential(*(fk.FCKANLayer(WIDTH, WIDTH) for _ in range(12)))(10 * torch.randn(64, WIDTH)).std()
        < 10
    )


@pytest.mark.parametrize("options", [{}, {"grid_size": 50}, {"grid_size": [3, 20]}, {"base": False}])
@pytest.mark.parametrize("name", ["bs", "rbf", "chebyshev", "dog", "morlet"])
def test_an_edge_starts_as_a_multiple_of_elu(name, options):
    x = torch.linspace(-1, 1, 41)
    y = fk.KANLayer(2, 64, name, **options)(torch.stack([x, 0 * x], 1)).detach()
    curves, wanted = y - y.mean(0), elu(x) - elu(x).mean()
    assert (wanted @ curves).norm() > 0.95 * wanted.norm() * curves.norm()


@pytest.mark.parametrize("low, high", [(0, 1000), (-500, 500), (20, 30), (-0.01, 0.01)])
def test_a_range_for_each_input_gives_raw_columns_the_start_of_standard_ones(low, high):
    share, outputs = torch.rand(99, 2), []
    for ends in ((-1.5, 1.5), (low, high)):
        torch.manual_seed(1)
        outputs.append(fk.KANLayer(2, 32, grid_range=[ends] * 2)(ends[0] + (ends[1] - ends[0]) * share))
    assert (outputs[1] - outputs[0]).norm() < 0.1 * outputs[0].norm()


def test_every_parameter_gets_a_gradient_from_the_start():
    layer = fk.FCKANLayer(4, 3)
    layer(torch.randn(256, 4)).square().sum().backward()
    assert all(parameter.grad.count_nonzero() == parameter.numel() for parameter in layer.parameters())


def test_a_stored_layer_resets_to_the_start_that_it_was_built_with(tmp_path):
    # Up to 0.2.0 a layer had the spec of a network with one layer.
    old = Network.from_spec(dataclasses.replace(fk.FCKAN([4, 3]).spec, kind="FCKANLayer"))
    for layer, build in ((fk.FCKANLayer(4, 3), lambda: fk.FCKANLayer(4, 3)), (old, lambda: fk.FCKAN([4, 3]))):
        fk.save(layer, tmp_path / "layer.safetensors")
        loaded = fk.load(tmp_path / "layer.safetensors")
        for parameter in loaded.parameters():
            nn.init.constant_(parameter, 7)
        torch.manual_seed(1)
        loaded.reset_parameters()
        torch.manual_seed(1)
        torch.testing.assert_close(list(loaded.parameters()), list(build().parameters()))


def test_a_resnet_of_24_default_layers_learns_digits():
    data = load_images("digits", None)
    blocks = (BasicBlock(WITH_BASE["default"]) for _ in range(12))
    model = nn.Sequential(nn.Linear(64, WIDTH), nn.BatchNorm1d(WIDTH), *blocks, nn.Linear(WIDTH, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    for rows in torch.randint(len(data.train_x), (100, 64)):
        optimizer.zero_grad()
        cross_entropy(model(data.train_x[rows]), data.train_y[rows]).backward()
        optimizer.step()
    assert (model.eval()(data.test_x).argmax(1) == data.test_y).float().mean() > 0.85

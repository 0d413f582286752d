"""No result depends on the offset or scale of an input, or of any one output."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.functions.combiners import COMBINERS

from ..own_functions import Cauchy
from .models import Monomials, misfit, shaken, trained

X_SCALE, X_OFFSET = torch.tensor([50, 1e-3]).double(), torch.tensor([300, -0.02]).double()
Y_SCALE, Y_OFFSET = torch.tensor([1e4, 1e-2]).double(), torch.tensor([-3e4, 1]).double()


def data(rows=150, dtype=torch.float64):
    """Columns that span just -1 to 1, and two targets."""
    x = torch.cat([2 * torch.rand(rows, 2) - 1, torch.tensor([[-1, 1], [1, -1]])]).to(dtype)
    return x, torch.stack([x[:, 0] ** 2 + x[:, 1] / 2, torch.sin(3 * x[:, 1])], dim=1)


@torch.no_grad()
def in_other_units(model):
    """A copy of a plain KAN whose outputs are `Y_SCALE` and `Y_OFFSET` away."""
    other = copy.deepcopy(model)
    *_, last = other.blocks()
    for weight in (last.terms[0].weight, last.terms[0].base_weight, last.bias):
        weight *= Y_SCALE
    last.bias += Y_OFFSET
    return other


@pytest.mark.parametrize("function", [*BUILT_IN, Monomials(), Cauchy()], ids=str)
@pytest.mark.parametrize("branches", [1, 2])
def test_after_fit_grid_a_new_model_is_on_raw_inputs_what_it_is_on_scaled_ones(function, branches):
    x, _ = data(30)
    model = fk.KAN([2, 3, 1], function) if branches == 1 else fk.FCKAN([2, 3, 1], (function, "dog", "bs"))
    scaled, raw = model.double(), copy.deepcopy(model)
    fk.fit_grid(scaled, x, tolerance=None)
    fk.fit_grid(raw, X_SCALE * x + X_OFFSET, tolerance=None)
    torch.testing.assert_close(raw(X_SCALE * x + X_OFFSET), scaled(x), rtol=0, atol=1e-6)
    assert all(block.input_affine is None for block in scaled.blocks())


def test_fit_grid_rescales_the_data_of_a_convolution_once_and_no_later_layer():
    model = nn.Sequential(fk.FCKANConv1d(1, 2, 3), nn.Flatten(), fk.KANLayer(6, 1))
    x, last = 255 * torch.rand(40, 1, 5), next(model[2].blocks())
    fk.fit_grid(model, x, tolerance=None)
    assert 0.05 < model[0](x).std() < 2 and last.input_affine is None
    assert fk.fit_grid(model, x, tolerance=None) < 0.02


@pytest.mark.parametrize("sparsity", [0, 1e-3])
@pytest.mark.parametrize("make", [fk.KAN, fk.FCKAN])
def test_fit_takes_the_same_steps_in_any_units(make, sparsity):
    x, y = data()
    plain = make([2, 3, 2], dtype=torch.float64)
    odd, other_x, other_y = copy.deepcopy(plain), X_SCALE * x + X_OFFSET, Y_SCALE * y + Y_OFFSET
    fk.fit(plain, x, y, steps=12, sparsity=sparsity)
    fk.fit(odd, other_x, other_y, steps=12, sparsity=sparsity)
    torch.testing.assert_close((odd(other_x) - Y_OFFSET) / Y_SCALE, plain(x), rtol=0, atol=1e-5)
    assert max(misfit(odd, other_x, other_y)) < 0.1


@pytest.mark.parametrize(
    "make",
    [
        *(
            lambda name=name: fk.FCKAN([2, 2, 1 if name == "concat" else 2], ("rbf", "bs"), name)
            for name in COMBINERS
        ),
        lambda: fk.KAN([2, 3, (1, 1)]),
        lambda: fk.KAN([2, 3, 2], bias=False),
        *(lambda name=name: fk.preset(name, [2, 3, 2]) for name in ("pykan", "wav_kan", "efficient_kan")),
    ],
)
def test_every_kind_of_model_fits_alike_in_two_odd_units_and_saves_them(make, tmp_path):
    (plain_x, plain_y), model = data(60), make().double().eval()
    x, y, twin = X_SCALE * plain_x + X_OFFSET, Y_SCALE * plain_y + Y_OFFSET, copy.deepcopy(model)
    fk.fit(model, x, y, steps=4)
    fk.fit(twin, 7 * plain_x - 90, plain_y / 30 + 5, steps=4)
    found = (model(x) - Y_OFFSET) / Y_SCALE
    torch.testing.assert_close(found, 30 * (twin(7 * plain_x - 90) - 5), rtol=0, atol=1e-6)
    assert sum(misfit(model, x, y)) < 1.9  # guessing the means gives 2
    fk.save(model, tmp_path / "model")
    assert fk.load(tmp_path / "model")(x).equal(model(x))


@pytest.mark.parametrize(("scale", "offset"), [(0.5, 0.5), (1.5, 1.5), (2.5, 0)])
def test_fit_also_rescales_inputs_that_are_only_a_little_off(scale, offset):
    x, y = data(60)
    plain = fk.KAN([2, 2, 2], dtype=torch.float64)
    fk.fit(other := copy.deepcopy(plain), scale * x + offset, y, steps=3)
    fk.fit(plain, x, y, steps=3)
    torch.testing.assert_close(other(scale * x + offset), plain(x))


def test_fit_leaves_a_grid_that_is_on_the_data_there():
    x, y = data(60)
    model = fk.KAN([2, 2], grid_range=[(240, 360), (-1, 1)], dtype=torch.float64)
    fk.fit(model, x * torch.tensor([50, 1]) + torch.tensor([300, 0]), y, steps=1)
    (block,) = model.blocks()
    bounds = block.terms[0].function.bounds(block.terms[0].grid.points)
    torch.testing.assert_close(bounds.T, block.rescale(torch.tensor([[240, -1], [360, 1]]).double()))


def test_fit_recovers_after_a_fit_grid_that_had_to_keep_the_outputs():
    x, y = data(dtype=torch.float32)
    model = fk.FCKAN([2, 3, 2])
    fk.fit_grid(model, 50 * x + 300)
    fk.fit(model, 50 * x + 300, y, steps=25)
    assert max(misfit(model, 50 * x + 300, y)) < 0.01


@pytest.mark.parametrize("noise", [0, 2])
def test_a_second_fit_goes_on_from_the_first(noise):
    x, y = data(400)
    x, y = X_SCALE * x + X_OFFSET, Y_SCALE * (y + noise * y.std(0) * torch.randn_like(y)) + Y_OFFSET
    model = fk.KAN([2, 2], dtype=torch.float64)
    fk.fit(model, x, y)
    before = model(x)
    fk.fit(model, x, y, steps=1)
    assert ((model(x) - before).abs() / y.std(0)).max() < 1e-3


def test_a_constant_input_and_a_constant_target_do_no_harm():
    x, y = data(60)
    x, y = nn.functional.pad(x, (0, 1), value=1e4), nn.functional.pad(y[:, :1], (0, 1), value=7e3)
    model = fk.KAN([3, 2, 2], dtype=torch.float64)
    fk.fit(model, x, y, steps=10)
    assert misfit(model, x, y)[0] < 0.01 and (fk.prune(model, x)(x)[:, 1] - 7e3).abs().max() < 1e-6


def test_sparsity_keeps_a_small_output_beside_a_large_one():
    x, _ = data(dtype=torch.float32)
    model, y = fk.KAN([2, 3, 2]), torch.stack([100 * x[:, 0] ** 2, torch.sin(3 * x[:, 1])], dim=1)
    fk.fit(model, x, y, sparsity=1e-3, steps=30)
    assert max(misfit(model, x, y)) < 0.05


@pytest.mark.parametrize("threshold", [0.05, 0.3])
def test_prune_keeps_the_same_nodes_and_polishes_alike_in_any_units(threshold):
    x, y = data()
    plain = trained(fk.KAN([2, 8, 2], dtype=torch.float64), x, y, 40)
    small, other = (fk.prune(each, x, threshold) for each in (plain, in_other_units(plain)))
    assert next(small.blocks()).out_features == next(other.blocks()).out_features
    torch.testing.assert_close((other(x) - Y_OFFSET) / Y_SCALE, small(x), rtol=0, atol=0.02)


@pytest.mark.parametrize("function", ["bs", "rbf"])
@pytest.mark.parametrize("call", [fk.fit_grid, lambda model, x, tolerance: fk.refine(model, x, 2, tolerance)])
def test_grids_report_and_guard_the_same_change_in_any_units(call, function):
    x, plain = data()[0], shaken(fk.KAN([2, 3, 2], function, grid_size=12, dtype=torch.float64), 0.3)
    odd, before = in_other_units(plain), plain(x).detach()
    guarded = copy.deepcopy(odd)
    moved = call(plain, x, None)
    assert call(odd, x, None) == pytest.approx(moved)
    half_ranges = (before.amax(0) - before.amin(0)) / 2
    assert moved == pytest.approx(((plain(x) - before).abs() / half_ranges).max().item())
    if call is not fk.fit_grid:
        with pytest.raises(ValueError, match="half-range"):
            call(guarded, x, 0.02)


def test_plot_importance_and_the_sparsity_penalty_are_the_same_in_any_units():
    x, plain = data()[0], shaken(fk.KAN([2, 2, 2], dtype=torch.float64))
    odd, other_x = in_other_units(plain), X_SCALE * x + X_OFFSET
    fk.fit_grid(plain, x, None)
    fk.fit_grid(odd, other_x, None)
    labels = [
        [(axes.get_label(), axes.texts[-1].get_text()) for axes in fk.plot(*each, max_edges=2).axes[1:]]
        for each in ((plain, x), (odd, other_x))
    ]
    assert labels[0] == labels[1]
    torch.testing.assert_close(fk.importance(odd, other_x), fk.importance(plain, x))
    torch.testing.assert_close(fk.sparsity_penalty(odd, other_x, Y_SCALE), fk.sparsity_penalty(plain, x))


@pytest.mark.parametrize("argument", ["x", "y", "weights"])
def test_masked_values_are_refused_and_an_empty_mask_is_not(argument):
    arguments = {"x": np.random.default_rng(0).random((9, 1)), "y": np.arange(9.0), "weights": np.ones(9)}
    arguments[argument] = np.ma.array(arguments[argument], mask=False)
    fk.fit(fk.KAN([1, 1]), **arguments, steps=1)
    arguments[argument][3] = np.ma.masked
    with pytest.raises(ValueError, match=f"{argument} to have no missing values, got 1 masked"):
        fk.fit(fk.KAN([1, 1]), **arguments)

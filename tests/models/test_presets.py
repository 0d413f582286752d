import math

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.models import PRESETS, preset_options

from .. import formulas

PAPER = [784, 64, 10]
EDGES, NORMS = 784 * 64 + 64 * 10, 2 * (784 + 64)


def count(name, widths=PAPER, **options):
    model = fk.preset(name, widths, device="meta", **options)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def first_block(name, **options):
    return next(fk.preset(name, [200, 300], **options).blocks())


def assert_uniform(values, bound):
    assert 0.97 * bound < values.abs().max() <= bound * (1 + 1e-4)
    assert values.std().item() == pytest.approx(bound / math.sqrt(3), rel=0.1)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fc_kan", {}, 560_672),
        ("bsrbf_kan", {}, 459_040),
        ("fast_kan", {}, 459_114),
        ("faster_kan", {}, 408_224),
        ("efficient_kan", {}, 508_160),
        ("mlp", {}, 52_512),
        ("wav_kan", {}, 3 * EDGES + 2 * 74),
        ("pykan", {}, 10 * EDGES),
        ("cheby_kan", {"degree": 6}, 7 * EDGES),
        ("fc_kan", {"functions": ("bs", "rbf")}, 8 * EDGES + NORMS),
        ("fc_kan", {"functions": ("dog", "base")}, 3 * EDGES + NORMS),
        ("fc_kan", {"functions": ("rbf", "base"), "grid_size": 7}, 11 * EDGES + NORMS),
        ("fc_kan", {"functions": ("morlet", "fourier")}, 11 * EDGES + NORMS),
        ("fc_kan", {"combine": "concat_linear"}, 560_672 + 200),
        ("fc_kan", {"combine": "learned"}, 560_672 + 40),
        ("efficient_kan", {"scaler": False}, 9 * EDGES),
        ("fast_kan", {"base": False, "norm": None}, 8 * EDGES),
    ],
)
def test_the_number_of_trainable_parameters_is_the_published_one(name, options, expected):
    assert count(name, **options) == expected


@pytest.mark.parametrize("name", ["matched_mlp", "spline_mlp"])
@pytest.mark.parametrize("widths", [PAPER, [64, 32, 10], [20, 40, 10, 30, 5]])
def test_the_baselines_are_as_large_as_fc_kan(name, widths):
    assert count(name, widths) == pytest.approx(count("fc_kan", widths), rel=0.01)
    model = fk.preset(name, widths, device="meta")
    assert (model.in_features, len(list(model.blocks())), model.out_features) == (
        widths[0],
        len(widths) - 1,
        widths[-1],
    )


@pytest.mark.parametrize("name", PRESETS)
def test_every_parameter_takes_part_in_training(name):
    model = fk.preset(name, [5, 6, 3], dtype=torch.float64)
    (model(torch.randn(16, 5, dtype=torch.float64)) * torch.randn(16, 3)).sum().backward()
    assert all(parameter.grad.abs().max() > 1e-9 for parameter in model.parameters())


@pytest.mark.parametrize("name", PRESETS)
def test_reset_parameters_restores_a_model_built_without_storage(name):
    model = fk.preset(name, [5, 6, 3], device="meta").to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 0)
    model.reset_parameters()
    assert model(torch.randn(4, 5)).isfinite().all()


def test_weights_start_as_each_library_starts_them():
    linear = 1 / math.sqrt(200)
    dog, spline = (block.terms[0] for block in fk.preset("fc_kan", [200, 300]).blocks())
    assert_uniform(dog.weight, linear)
    assert_uniform(spline.weight, linear / math.sqrt(8))
    assert (dog.scale == 1).all() and not dog.translation.any()
    assert_uniform(first_block("bsrbf_kan").terms[0].base_weight, linear)
    assert_uniform(first_block("faster_kan").terms[0].weight, math.sqrt(6 / (1600 + 300)))
    assert_uniform(first_block("efficient_kan").terms[0].scaler, linear)
    assert_uniform(first_block("mlp").terms[0].weight, linear)
    window = torch.hamming_window(200, periodic=False)[:, None]
    assert_uniform(first_block("wav_kan", wavelet="shannon").terms[0].weight / window, linear)
    fast = first_block("fast_kan")
    assert fast.terms[0].weight.std().item() == pytest.approx(0.1, rel=0.01)
    assert_uniform(fast.bias, linear)
    assert first_block("cheby_kan").terms[0].weight.std().item() == pytest.approx(1 / 1000, rel=0.01)
    pykan = first_block("pykan").terms[0]
    assert_uniform(pykan.base_weight, linear)
    assert torch.allclose(pykan.scaler, torch.tensor(linear))


@pytest.mark.parametrize(("name", "noise"), [("efficient_kan", 0.05), ("pykan", 0.15)])
def test_splines_start_through_uniform_noise_at_the_grid_points(name, noise):
    knots = formulas.even_knots(7, 3, -1, 1)
    values = torch.tensor(formulas.splines(knots[3:-3], knots, 3)).float()
    assert_uniform(values @ first_block(name, grid_size=7).terms[0].weight, noise / 7)


@pytest.mark.parametrize(
    ("name", "bounds"),
    [("bsrbf_kan", [-1.5, 1.5]), ("fast_kan", [-2, 2]), ("faster_kan", [-1.2, 0.2]), ("pykan", [-1, 1])],
)
def test_grids_cover_the_published_ranges(name, bounds):
    term = first_block(name).terms[0]
    assert term.function.bounds(term.grid.points)[0].tolist() == pytest.approx(bounds)


def test_only_pykan_has_product_nodes():
    assert count("pykan", [2, (3, 2), 1]) == 10 * (2 * 7 + 5 * 1)
    with pytest.raises(ValueError, match="product nodes"):
        fk.preset("fast_kan", [2, (3, 2), 1])


def test_wrong_names_and_options_are_refused():
    assert preset_options("wav_kan") == ("wavelet",)
    with pytest.raises(ValueError, match=r"fast_kan.*'fastkan'"):
        fk.preset("fastkan", PAPER)
    with pytest.raises(TypeError, match=r"mlp preset.*got combine"):
        fk.preset("mlp", PAPER, combine="sum")
    with pytest.raises(ValueError, match=r"wavelet.*'bs'"):
        fk.preset("wav_kan", PAPER, wavelet="bs")
    with pytest.raises(ValueError, match="hidden layer"):
        fk.preset("matched_mlp", [784, 10])

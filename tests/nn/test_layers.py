import numpy as np
import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import RBF, BSpline
from fckan_kernels.functions.combiners import COMBINERS

from .. import formulas

DOUBLE = {"dtype": torch.float64}


def shaken(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def by_formula(block, x, sizes=None, ranges=None):
    """What a block of `dog`, `bs` or `rbf` computes, before any product nodes."""
    term = block.terms[0]
    p = {name: value.detach().numpy() for name, value in term.named_parameters()}
    y = 0 if block.bias is None else block.bias.detach().numpy()
    if term.function.name == "dog":
        return y + (
            p["weight"] * formulas.WAVELETS["dog"]((x[..., None] - p["translation"]) / p["scale"])
        ).sum(1)
    for i, column in enumerate(x.T):
        size, (low, high) = sizes[i] if sizes else 5, ranges[i] if ranges else (-1.5, 1.5)
        if term.function.name == "bs":
            values = formulas.splines(column, formulas.even_knots(size, 3, low, high), 3)
        else:
            values = formulas.gaussians(column, np.linspace(low, high, size + 3), (high - low) / (size + 2))
        y = y + values @ p["weight"][i, : size + 3]
    return y + formulas.silu(x) @ p["base_weight"]


def stage_by_formula(stage, x):
    outputs = []
    for branch in stage.branches:
        outputs.append(x)
        for block in branch:
            outputs[-1] = by_formula(block, outputs[-1])
    outputs = np.stack(outputs)
    if stage.combine == "learned":
        a, b, c = stage.coefficients.detach().numpy()
        y = a * outputs.sum(0) + b * outputs.prod(0) + c * (outputs**2).sum(0)
    elif stage.combine == "concat_linear":
        y = formulas.COMBINERS["concat"](outputs) @ stage.mixing.detach().numpy().T
    else:
        y = formulas.COMBINERS[stage.combine](outputs)
    return y + stage.bias.detach().numpy()


@pytest.mark.parametrize("combine", COMBINERS)
@pytest.mark.parametrize("functions", [("dog", "bs"), ("rbf", "dog", "bs")])
@pytest.mark.parametrize(("combine_at", "stages"), [("output", 1), ("every_layer", 2)])
def test_a_network_is_its_formulas(combine, functions, combine_at, stages):
    model, x = (
        shaken(fk.FCKAN([3, 4, 2], functions, combine, combine_at, **DOUBLE)),
        torch.randn(9, 3, **DOUBLE),
    )
    expected = x.numpy()
    for stage in model.stages:
        expected = stage_by_formula(stage, expected)
    assert len(model.stages) == stages
    assert model.out_features == (2 * len(functions) if combine == "concat" else 2)
    torch.testing.assert_close(model(x), torch.tensor(expected))


def test_one_function_is_not_combined():
    layer, x = shaken(fk.FCKANLayer(3, 2, ["bs"], "quadratic", **DOUBLE)), torch.randn(9, 3, **DOUBLE)
    torch.testing.assert_close(layer(x), torch.tensor(by_formula(next(layer.blocks()), x.numpy())))


def test_base_and_bias_add_just_their_parameters():
    assert count(fk.FCKANLayer(5, 7)) == 35 * (3 + 8 + 1) + 7 * (3 + 1)
    assert count(fk.FCKANLayer(5, 7, base=False, bias=False)) == 35 * (3 + 8) + 7 * 3
    assert count(fk.KANLayer(5, 7, "dog")) == 35 * (3 + 1) + 7
    assert count(fk.KAN([5, 7, 1], "base", bias=False, norm="layer")) == 35 + 7 + 2 * (5 + 7)


def test_a_function_object_keeps_its_own_settings_and_takes_the_rest_from_the_layer():
    layer = fk.FCKANLayer(2, 2, (BSpline(grid_size=20), RBF()), grid_size=7, grid_range=(0, 1))
    found = [block.terms[0].function for block in layer.blocks()]
    assert [(each.grid_size, each.grid_range) for each in found] == [(20, (0, 1)), (7, (0, 1))]


@pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 5), (2, 0, 3), (2, 1, 3, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_any_leading_dimensions_are_rows(shape, dtype):
    model, x = fk.FCKAN([3, 4, 2], norm="layer", dtype=dtype), torch.randn(*shape, 3, dtype=dtype)
    assert model(x).dtype == dtype
    torch.testing.assert_close(model(x), model(x.reshape(-1, 3)).reshape(*shape, 2))


@pytest.mark.parametrize("function", ["bs", "rbf"])
def test_each_input_has_its_own_grid(function):
    sizes, ranges = [1, 20, 5], [(-1, 1), (0, 4), (-3, -1)]
    layer = shaken(fk.KANLayer(3, 2, function, grid_size=sizes, grid_range=ranges, **DOUBLE))
    x = 4 * torch.randn(200, 3, **DOUBLE)
    expected = by_formula(next(layer.blocks()), x.numpy(), sizes, ranges)
    torch.testing.assert_close(layer(x), torch.tensor(expected))


def test_lists_of_grids_describe_only_the_first_layer():
    hidden = list(fk.KAN([2, 5, 1], grid_size=[3, 9], grid_range=[(0, 9), (0, 1)]).blocks())[1]
    assert (hidden.terms[0].function.grid_size, hidden.terms[0].function.grid_range) == (9, (-1.5, 1.5))


def test_a_learned_grid_closes_in_on_data_that_the_fixed_one_is_too_coarse_for():
    x, errors = 0.6 * torch.rand(100, 1), []
    for learn_grid in (False, True):
        layer = fk.KANLayer(1, 1, base=False, learn_grid=learn_grid)
        optimizer = torch.optim.Adam(layer.parameters(), 0.05)
        for _ in range(300):
            optimizer.zero_grad()
            (error := (layer(x) - (20 * x).sin()).square().mean()).backward()
            optimizer.step()
        errors.append(error)
    assert errors[1] < errors[0] / 10


@pytest.mark.parametrize("function", ["bs", "rbf"])
@pytest.mark.parametrize("stretch", [-1e30, 1e30])
def test_a_learned_grid_cannot_collapse(function, stretch):
    layer, x = (
        fk.KANLayer(1, 2, function, base=False, learn_grid=True),
        torch.tensor([[-0.01], [0.0], [0.01]]),
    )
    next(layer.blocks()).terms[0].grid.stretch.data.fill_(stretch)
    y = layer(x)
    y.sum().backward()
    assert len(y[:, 0].unique()) == 3
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize("function", ["bs", "dog", "base"])
def test_dropout_drops_whole_edges_for_a_whole_batch_and_rescales_the_rest(function):
    layer, x = fk.KANLayer(1, 2000, function, bias=False, dropout=0.25), torch.randn(6, 1)
    dropped, whole = layer(x), layer.eval()(x)
    kept = dropped.any(0)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.04)
    torch.testing.assert_close(dropped, whole * kept / 0.75)
    assert torch.equal(layer(x), whole) and not torch.equal(layer.train()(x), dropped)


def test_dropout_draws_for_each_edge_not_each_node():
    layer = fk.KANLayer(40, 40, dropout=0.5)
    layer(torch.randn(3, 40)).sum().backward()
    term = next(layer.blocks()).terms[0]
    kept = term.base_weight.grad != 0
    assert torch.equal(kept, term.weight.grad.any(1))
    assert all(kept.any(axis).all() and not kept.all(axis).any() for axis in (0, 1))


def test_product_nodes_multiply_adjacent_pairs():
    model, x = shaken(fk.KAN([2, (1, 2), (0, 1)], **DOUBLE)), torch.randn(9, 2, **DOUBLE)
    first, second = model.blocks()
    h = by_formula(first, x.numpy()).T
    y = by_formula(second, np.stack([h[0], h[1] * h[2], h[3] * h[4]], axis=1))
    torch.testing.assert_close(model(x), torch.tensor(y.prod(1, keepdims=True)))

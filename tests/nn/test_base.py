"""`base="gelu"`, held to `nn.functional.gelu` on each route that a base term takes."""

import copy
import pickle

import pytest
import torch
from torch import func, nn

import fckan_kernels as fk
from tests.compat.layers import BACKENDS, Bumps, assert_near, device_of

F64 = torch.float64


def terms(model):
    return [term for block in model.blocks() for term in block.terms]


def layer_and_formula(function="bs", device=None, **options):
    """A layer with a GELU term, and the same as a layer without one plus PyTorch's GELU."""
    layer, bare = (
        fk.KANLayer(5, 3, function, base=base, device=device, dtype=F64, **options)
        for base in ("gelu", False)
    )
    weight = nn.init.normal_(terms(layer)[0].base_weight)
    for name, value in bare.named_parameters():
        value.data = layer.get_parameter(name).data
    return layer, lambda x, weight=weight: bare(x) + nn.functional.gelu(x) @ weight


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "options"),
    [("bs", {}), ("bs", {"learn_grid": True}), ("dog", {}), ("base", {}), ("linear", {}), (Bumps(), {})],
    ids=["bs", "learned_grid", "dog", "silu", "linear", "own"],
)
def test_the_term_and_its_derivatives_are_those_of_gelu(backend, function, options):
    layer, formula = layer_and_formula(function, device_of(backend), **options)
    x = 2 * torch.randn(19, 5, dtype=F64, device=device_of(backend))

    def derivatives(run):
        found = [run(x.requires_grad_())]
        for _ in range(3):
            found += torch.autograd.grad(found[-1].sin().sum(), x, create_graph=True)
        return found + list(torch.autograd.grad(found[2].sum(), terms(layer)[0].base_weight))

    with fk.use_backend(backend):
        assert_near(derivatives(layer), derivatives(formula))


@pytest.mark.parametrize("grid_size", [5, 100], ids=["whole_plan", "step_by_step"])
def test_transforms_by_the_base_weight_alone_see_gelu(grid_size):
    (layer, formula), x = layer_and_formula(grid_size=grid_size), torch.randn(4, 5, dtype=F64)
    name, weight = next(pair for pair in layer.named_parameters() if "base_weight" in pair[0])

    def results(run):
        per_sample = func.vmap(func.grad(lambda w, row: run(row, w).square().sum()), (None, 0))(weight, x)
        return per_sample, func.jvp(lambda w: run(x, w), (weight,), (weight.cos(),))[1]

    assert_near(results(lambda x, w: func.functional_call(layer, {name: w}, x)), results(formula))


def test_a_convolution_has_it():
    conv = fk.FCKANConv2d(4, 4, 1, groups=2, functions="bs", base="gelu", bias=False, dtype=F64)
    for name, value in conv.named_parameters():
        nn.init.constant_(value, "base_weight" in name)
    x = torch.randn(2, 4, 3, 3, dtype=F64)
    assert_near(conv(x)[:, ::2], nn.functional.gelu(x).unflatten(1, (2, 2)).sum(2))


def test_it_survives_files_copies_and_edits(tmp_path):
    (layer, formula), x = layer_and_formula(), 3 * torch.rand(200, 5, dtype=F64) - 1.5
    fk.save(layer, tmp_path / "layer")
    refined, adopting = copy.deepcopy(layer), layer_and_formula()[0]
    fk.refine(refined, x, 10)
    adopting.load_state_dict(refined.state_dict())
    narrowed = fk.prune(layer, x, 0, polish=False)
    for model in (
        fk.load(tmp_path / "layer"),
        pickle.loads(pickle.dumps(layer)),
        refined,
        adopting,
        narrowed,
    ):
        assert_near(model(x), formula(x), 1e-6)
    edges = [fk.edge(layer, 0, source, 0)(x[:, source]) for source in range(5)]
    assert_near(sum(edges), formula(x)[:, 0])
    assert "+ gelu" in repr(layer)


def test_a_state_of_the_other_base_is_refused():
    gelu, silu = fk.FCKANLayer(3, 2, base="gelu"), fk.FCKANLayer(3, 2, base="silu")
    fk.FCKANLayer(3, 2).load_state_dict(silu.state_dict())
    for source, target in ((gelu, silu), (silu, gelu)):
        with pytest.raises(RuntimeError, match=r"base is .*gelu"):
            target.load_state_dict(source.state_dict(), strict=False)


def test_a_function_taken_from_a_gelu_layer_does_not_bring_its_base():
    borrowed = fk.KANLayer(3, 2, terms(fk.KANLayer(3, 2, "chebyshev", base="gelu"))[0].function)
    plain, x = fk.KANLayer(3, 2, "chebyshev"), torch.randn(4, 3)
    plain.load_state_dict(borrowed.state_dict())
    assert torch.equal(borrowed(x), plain(x))


@pytest.mark.parametrize("base", ["relu", nn.GELU()], ids=str)
def test_any_other_base_is_named(base):
    with pytest.raises(ValueError, match="base to be one of True, False, 'silu', 'gelu'"):
        fk.FCKANLayer(3, 2, "dog", base=base)

"""Models whose weights `torch.nn.utils.prune` or a parametrization computes."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import fckan_kernels as fk
from fckan_kernels.training.least_squares.jacobian import jacobian, trained

from .models import change, misfit, shaken


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def without_an_edge(term, name):
    mask = torch.ones_like(getattr(term, name))
    mask[0, ..., 0] = 0
    prune.custom_from_mask(term, name, mask)


WRAPPERS = {
    "pruned": without_an_edge,
    "partly pruned": lambda term, name: prune.l1_unstructured(term, name, 0.2),
    "weight norm": parametrizations.weight_norm,
    "no inverse": lambda term, name: parametrize.register_parametrization(term, name, Doubled()),
}


def wrapped(wrapper, name="weight", **options):
    model = shaken(fk.KAN([2, 3, 1], **options))
    for block in model.blocks():
        WRAPPERS[wrapper](block.terms[0], name)
    return model, 2 * torch.rand(100, 2, dtype=options.get("dtype")) - 1


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ["weight", "base_weight"])
def test_fit_has_the_right_jacobian_and_keeps_the_wrapper(wrapper, name):
    model, x = wrapped(wrapper, name, dtype=torch.float64)
    expected = torch.autograd.grad(model(x).sum(), list(trained(model).values()))
    torch.testing.assert_close(
        jacobian(model, x)[1].sum((0, 1)), torch.cat([each.flatten() for each in expected])
    )
    model, x = wrapped(wrapper, name)
    keys, y = set(model.state_dict()), 1e3 * x.prod(1, keepdim=True)
    fk.fit(model, x, y, steps=15)
    assert misfit(model, x, y)[0] < 0.1 and keys <= set(model.state_dict())


def test_sparsity_works_on_pruned_weights_and_names_a_parametrization_that_it_cannot_read():
    model, x = wrapped("pruned")
    fk.fit(model, x, x[:, :1], sparsity=1e-3, steps=20)
    assert fk.importance(model, x)[1] < 1e-3
    with pytest.raises(ValueError, match="parametrization of weight"):
        fk.fit(wrapped("weight norm")[0], x, x[:, :1], sparsity=1e-3)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_prune_plot_and_edge_read_the_computed_weights(wrapper):
    model, x = wrapped(wrapper)
    shaken(model)  # the computed weights are now out of date
    first = fk.edge(model, 0, 0, 1)(x[:, 0]) + fk.edge(model, 0, 1, 1)(x[:, 1])
    block = next(model.blocks())
    torch.testing.assert_close(first + block.bias[1], block(x, x.dtype)[:, 1])
    small = fk.prune(shaken(model), x, 0)
    assert change(small(x), model(x)) < 1e-5 and all(p.requires_grad for p in small.parameters())
    assert len(fk.plot(model, x, max_edges=1).axes) == 3


@pytest.mark.parametrize("wrapper", ["pruned", "partly pruned", "weight norm"])
def test_grids_change_under_the_wrapper(wrapper):
    model, x = wrapped(wrapper)
    before, keys = model(x), set(model.state_dict())
    fk.fit_grid(model, x)
    fk.refine(model, x, 12)
    assert change(model(x), before) <= 0.02 and set(model.state_dict()) == keys
    fk.fit(model, x, x.prod(1), steps=2)
    term = next(model.blocks()).terms[0]
    assert term.weight.shape[1] == 15 and term.weight[0, :, 0].any() != (wrapper == "pruned")


def test_a_parametrization_that_cannot_reach_the_new_weights_is_named_and_nothing_changes():
    model, x = wrapped("no inverse")
    before = model(x + 9)
    with pytest.raises(ValueError, match="right_inverse"):
        fk.fit_grid(model, x + 9, tolerance=None)
    assert model(x + 9).equal(before)

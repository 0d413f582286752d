import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

import fckan_kernels as fk


def decayed_names(model):
    decayed, spared = fk.param_groups(model, weight_decay=0.1)
    assert (decayed["weight_decay"], spared["weight_decay"]) == (0.1, 0)
    trained = [id(each) for each in model.parameters() if each.requires_grad]
    assert sorted(map(id, decayed["params"] + spared["params"])) == sorted(trained)
    return {name for name, each in model.named_parameters() if each in set(decayed["params"])}


def test_only_weights_decay_in_any_model():
    model = nn.ModuleList(
        [
            nn.Linear(3, 3),
            fk.FCKAN([3, 4, 2], norm="layer", learn_grid=True),
            fk.FCKANConv1d(2, 2, 3, groups=2, combine="concat_linear"),
            fk.preset("efficient_kan", [3, 2]),
            fk.preset("fc_kan", [3, 2], functions=("bs", "rbf")),
        ]
    )
    names = [name for name, _ in model.named_parameters() if ".norm." not in name]
    assert decayed_names(model) == {name for name in names if name.endswith(("weight", "mixing"))}


def test_pruned_and_parametrized_parameters_keep_their_group_and_frozen_ones_have_none():
    layer = fk.KAN([3, 2], "dog")
    term = next(layer.blocks()).terms[0]
    prune.identity(term, "weight")
    prune.identity(term, "translation")
    parametrize.register_parametrization(term, "scale", nn.Softplus())
    term.base_weight.requires_grad_(False)
    assert decayed_names(layer) == {"stages.0.branches.0.0.terms.0.weight_orig"}


def test_decay_leaves_a_wavelets_scale_alone():
    layer = fk.KAN([3, 2], "dog")
    term, optimizer = next(layer.blocks()).terms[0], torch.optim.SGD(fk.param_groups(layer, 0.5), lr=1)
    weight = term.weight.detach().clone()
    (0 * layer(torch.randn(4, 3))).sum().backward()
    optimizer.step()
    assert torch.equal(term.weight, weight / 2) and (term.scale == 1).all()


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="not its parameters"):
        fk.param_groups(nn.Linear(2, 2).parameters())
    with pytest.raises(ValueError, match="weight_decay"):
        fk.param_groups(nn.Linear(2, 2), -1)

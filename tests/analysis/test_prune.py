import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import RBF, BSpline
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.models import PRESETS

from ..own_functions import Cauchy
from .models import GRIDS, NO_GRID, Monomials, change, shaken, snapshot, trained, unchanged


@torch.no_grad()
def silence(block, inputs=(), sums=()):
    """Zero the edges from `inputs` and those into `sums`."""
    for term in block.terms:
        for weight in (term.owner.weight, term.base_weight):
            if weight is not None:
                weight[list(inputs)] = 0
                weight[..., list(sums)] = 0


def widths(model):
    return [block.out_features for block in model.blocks()]


@pytest.mark.parametrize("function", [*GRIDS, *NO_GRID, Monomials(), Cauchy(), RBF(learn_grid=True)], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_dead_nodes_go_and_the_outputs_stay(function, bias):
    model, x = shaken(fk.KAN([3, 6, 5, 2], function, bias=bias)), torch.randn(4, 25, 3)
    first, second, third = model.blocks()
    silence(first, sums=[1])
    silence(second, inputs=[4], sums=[0])
    silence(third, inputs=[2])
    state, seed = snapshot(model), torch.get_rng_state()
    small = fk.prune(model, x, 1e-6, polish=False)
    assert type(small) is fk.KAN and widths(small) == [4, 3, 2]
    assert change(small(x), model(x)) < 1e-5
    assert unchanged(model, state) and seed.equal(torch.get_rng_state())


def test_the_threshold_is_on_a_nodes_share_of_the_outputs_spread():
    model, x = shaken(fk.KAN([3, 12, 2])), torch.randn(100, 3)
    hidden = next(model.blocks())(x, x.dtype)
    edges = torch.stack([fk.edge(model, 1, k // 2, k % 2)(hidden[:, k // 2]) for k in range(24)], dim=1)
    scores = (edges.view(-1, 12, 2).std(0) / model(x).std(0)).norm(dim=1).detach()
    threshold = float(scores.sort().values[4:6].mean())
    first, _ = fk.prune(model, x, threshold, polish=False).blocks()
    assert first.terms[0].weight.equal(next(model.blocks()).terms[0].weight[..., scores >= threshold])


@pytest.mark.parametrize("combine", COMBINERS)
def test_each_branch_loses_its_own_nodes(combine):
    model, x = shaken(fk.FCKAN([3, 6, 2], combine=combine)), torch.randn(100, 3)
    dog, bs = model.stages[0].branches
    silence(dog[0], sums=[0, 1, 2])
    silence(bs[1], inputs=[5])
    small = fk.prune(model, x, 1e-6, polish=False)
    assert widths(small) == [3, 2, 5, 2] and change(small(x), model(x)) < 1e-5


@pytest.mark.parametrize("combine", COMBINERS)
@pytest.mark.parametrize("side", ["in", "out"])
def test_nodes_where_branches_meet_go_too(combine, side, tmp_path):
    model, x = shaken(fk.FCKAN([3, 6, 2], combine=combine, combine_at="every_layer")), torch.randn(100, 3)
    for (writer,), (reader,) in zip(*(stage.branches for stage in model.stages), strict=True):
        if side == "in":
            silence(writer, sums=[1])
        else:
            silence(reader, inputs=[1, 8] if combine == "concat" else [1])
    small = fk.prune(model, x, 1e-6, polish=False)
    assert sum(p.numel() for p in small.parameters()) < sum(p.numel() for p in model.parameters())
    assert change(small(x), model(x)) < 1e-5
    fk.save(small, tmp_path / "small.safetensors")
    assert fk.load(tmp_path / "small.safetensors")(x).equal(small(x))


def test_a_node_that_one_branch_still_feeds_stays():
    model, x = shaken(fk.FCKAN([3, 6, 2], combine_at="every_layer")), torch.randn(100, 3)
    silence(model.stages[0].branches[0][0], sums=[1])
    assert widths(fk.prune(model, x, 1e-6)) == widths(model)


@torch.no_grad()
def test_a_product_goes_with_both_its_factors_and_only_if_it_is_dead():
    model, x = shaken(fk.KAN([3, (2, 4), 2])), torch.randn(100, 3)
    first, second = model.blocks()
    silence(first, sums=[2, 4])
    first.bias[2], first.bias[4] = 0, 1
    silence(second, inputs=[0, 5])
    small = fk.prune(model, x, 1e-6, polish=False)
    assert (next(small.blocks()).spec.nodes, next(small.blocks()).spec.products) == (5, 2)
    assert change(small(x), model(x)) < 1e-5


@pytest.mark.parametrize("name", PRESETS)
def test_presets_lose_nodes_and_keep_their_outputs(name):
    model, x = shaken(fk.preset(name, [5, 12, 3]), 0.05).eval(), torch.randn(300, 5)
    for _, reader in model.stages[0].branches:
        silence(reader, inputs=[3])
    small = fk.prune(model, x, 1e-7)
    assert widths(small)[0] == widths(model)[0] - 1
    before = model(x)
    # A LayerNorm sees a node that no edge reads, so there the change can only be made small.
    assert (small(x) - before).std() < (0.15 if reader.spec.norm else 1e-5) * before.std()


def test_polishing_makes_up_for_a_layer_norm_over_fewer_nodes():
    model, x = fk.KAN([4, 12, 2], norm="layer"), torch.randn(3000, 4)
    silence([*model.blocks()][1], inputs=[0, 1])
    rough, polished = ((fk.prune(model, x, 1e-6, polish=each)(x) - model(x)).std() for each in (False, True))
    assert polished < rough / 2


def test_branches_that_share_weights_keep_the_same_nodes():
    model, x = fk.preset("fc_kan", [5, 8, 3], functions=("dog", "base")), torch.randn(100, 5)
    silence(model.stages[0].branches[0][0], sums=[2])
    small = fk.prune(model, x, 1e-7)
    assert widths(small) == [7, 3, 7, 3]
    assert small.stages[0].branches[1][1].terms[0].owner is small.stages[0].branches[0][1].terms[0]


def test_moved_and_uneven_grids_are_kept():
    model, x = fk.KAN([3, 6, 2], BSpline(grid_size=[2, 9, 4], learn_grid=True)), torch.randn(100, 3).exp()
    fk.fit_grid(model, x)
    silence(next(model.blocks()), sums=[0, 3])
    small = fk.prune(model, x, 1e-6, polish=False)
    assert widths(small) == [4, 2] and change(small(x), model(x)) < 1e-5


@pytest.mark.parametrize("norm, least", [(None, 1), ("layer", 3)])
def test_a_layer_is_never_emptied(norm, least):
    x = torch.randn(50, 4)
    with pytest.warns(UserWarning, match="lower the threshold") as caught:
        small = fk.prune(shaken(fk.KAN([4, 8, 8], norm=norm), 0.5), x, 1e9)
    assert caught[0].filename == __file__
    assert widths(small) == [least, 8] and small(x).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtype_mode_and_frozen_parameters_carry_over(dtype):
    model, x = fk.FCKAN([3, 6, 2], dropout=0.5, dtype=dtype), torch.randn(50, 3, dtype=dtype)
    next(model.blocks()).requires_grad_(False)
    silence(next(model.blocks()), sums=[0])
    with torch.inference_mode():
        small = fk.prune(model, x, 1e-6)
    assert small.training and not any(p.requires_grad for p in next(small.blocks()).parameters())
    assert change(small.eval()(x), model.eval()(x)) < 0.02
    small(x).sum().backward()


def test_a_regularized_model_gets_narrower_and_still_fits():
    x = 2 * torch.rand(300, 2) - 1
    y = torch.sin(3 * x[:, :1]) + x[:, 1:] ** 2
    model = trained(fk.KAN([2, 8, 1]), x, y, 600, lambda model, x: 5e-3 * fk.regularization(model, x))
    small = fk.prune(model, x)
    assert widths(small)[0] <= 4
    assert (small(x) - y).square().mean().sqrt() < (model(x) - y).square().mean().sqrt() + 0.01 < 0.06


def test_bad_arguments_are_named():
    model, x = fk.KAN([3, 4, 2]), torch.randn(5, 3)
    with pytest.raises(ValueError, match="threshold"):
        fk.prune(model, x, float("nan"))
    with pytest.raises(TypeError, match="got Sequential"):
        fk.prune(torch.nn.Sequential(model), x)
    with pytest.raises(ValueError, match="x to be finite"):
        fk.prune(model, x / 0)

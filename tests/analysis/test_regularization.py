import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.analysis import edges, sparsity
from fckan_kernels.models import PRESETS

from .models import shaken, snapshot, unchanged


def test_it_is_the_strengths_plus_their_entropy_with_gradients_through_the_layers():
    model, x = shaken(fk.KAN([3, 4, 2], "base", bias=False)).double(), torch.randn(2, 20, 3).double()
    expected, hidden = 0, x.flatten(0, 1)
    for block in model.blocks():
        values = nn.functional.silu(hidden)[..., None] * block.terms[0].weight
        strengths, hidden = values.abs().mean(0), values.sum(1)
        expected += strengths.sum() + torch.special.entr(strengths / strengths.sum()).sum()
    found = fk.regularization(model, x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, list(model.parameters())) for y in (found, expected)))
    parts = fk.regularization(model, x, l1=0), fk.regularization(model, x, entropy=0)
    torch.testing.assert_close(sum(parts), found)


@pytest.mark.parametrize("name", PRESETS)
def test_it_repeats_and_changes_nothing_in_a_model_that_is_training(name):
    model, x = nn.Sequential(fk.preset(name, [4, 5, 3]), fk.FCKANLayer(3, 2, dropout=0.5)), torch.randn(20, 4)
    state, seed = snapshot(model), torch.get_rng_state()
    assert fk.regularization(model, x) == fk.regularization(model, x) > 0
    assert model.training and unchanged(model, state) and seed.equal(torch.get_rng_state())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dead", [slice(1), slice(None)])
def test_dead_edges_and_layers_have_finite_gradients(dtype, dead):
    model = fk.FCKAN([3, 4, 2], dtype=dtype)
    for name, parameter in model.named_parameters():
        if "weight" in name:
            parameter.data[dead] = 0
    penalty = fk.regularization(model, torch.randn(20, 3, dtype=dtype))
    penalty.backward()
    assert penalty.isfinite() and all(
        p.grad.isfinite().all() for p in model.parameters() if p.grad is not None
    )


def test_autocast_and_compilation_barely_change_it():
    model, x = fk.FCKAN([3, 4, 2]), torch.randn(20, 3)
    expected = fk.regularization(model, x)
    compiled = torch.compile(model, backend="eager")
    compiled(x)
    assert fk.regularization(compiled, x) == expected
    assert torch.compile(lambda x: fk.regularization(model, x), backend="eager")(x) == expected
    with torch.autocast("cpu"):
        assert fk.regularization(model, x).item() == pytest.approx(expected.item(), rel=0.01)


@pytest.mark.parametrize("limit", [1, 2**18])
def test_a_convolution_counts_as_its_layer_on_the_patches(limit, monkeypatch):
    monkeypatch.setattr(sparsity, "IMAGE_ELEMENTS", limit)
    monkeypatch.setitem(edges.CHUNK, "cpu", 1000)
    convolution, x = (
        fk.FCKANConv2d(2, 3, 3, stride=2, dropout=0.5),
        torch.randn(3, 2, 7, 7, requires_grad=True),
    )
    found = fk.regularization(convolution, x)
    expected = fk.regularization(convolution.layers[0], nn.functional.unfold(x, 3, stride=2).mT)
    torch.testing.assert_close(found, expected)
    leaves = [x, *(p for block in convolution.layers[0].blocks() for p in block.parameters())]
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves) for y in (found, expected)))


def test_the_edges_values_are_not_kept_for_the_backward_pass(monkeypatch):
    monkeypatch.setitem(edges.CHUNK, "cpu", 2**16)
    model, x, saved = fk.FCKANLayer(32, 64), torch.randn(500, 32), {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    for block in model.blocks():
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            assert edges.edge_strengths(block, x).requires_grad
    assert sum(saved.values()) < 64 * x.nbytes / 10

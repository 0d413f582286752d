import copy
import pickle

import pytest
import sympy
import torch

import fckan_kernels as fk
from fckan_kernels.functions.elementary import ELEMENTARY, elementary
from fckan_kernels.nn.block import link_shared
from fckan_kernels.nn.nodes import InputAffine
from fckan_kernels.nn.spec import FixedSpec

POWERS = ["x^4", "1/x^2", "x**-1.5", "x^0.37"]


def reloaded(model, folder):
    fk.save(model, folder / "model")
    return fk.load(folder / "model")


@pytest.mark.parametrize("form", [torch.Tensor.bool, torch.Tensor.double, torch.Tensor.tolist])
def test_a_mask_can_be_set_on_any_block_and_is_saved(form, tmp_path):
    model, x = fk.KANLayer(2, 3, bias=False), torch.randn(9, 2)
    (block,) = model.blocks()
    before = model(x)
    block.mask = form(torch.tensor([[1, 0, 1], [1, 0, 1]]))
    torch.testing.assert_close(model(x), before * torch.tensor([1, 0, 1]))
    assert reloaded(model, tmp_path)(x).equal(model(x))
    with pytest.raises(ValueError, match=r"mask of shape \[2, 3\]"):
        block.mask = torch.ones(3, 2)
    block.mask = None
    torch.testing.assert_close(reloaded(model, tmp_path)(x), before)


@pytest.mark.parametrize("name", ["efficient_kan", "fast_kan"])
def test_the_input_affine_comes_first_and_keeps_its_precision(name, tmp_path):
    model, x = fk.preset(name, [3, 2]), torch.randn(9, 3)
    (block,), before = model.blocks(), model(x)
    block.input_affine = InputAffine(3)
    block.input_affine.scale.fill_(1 / 50)
    block.input_affine.shift.fill_(-6.01)
    torch.testing.assert_close(reloaded(model, tmp_path)(50 * x + 300.5), before)
    assert next(copy.deepcopy(model).bfloat16().blocks()).input_affine.shift.equal(block.input_affine.shift)


def test_fixed_edges_have_their_exact_numbers_and_replace_the_curves(tmp_path):
    model, x = fk.KANLayer(2, 1, bias=False, dtype=torch.float64), 300 + torch.rand(9, 2).double()
    (block,) = model.blocks()
    block.fix_edge(FixedSpec("sin", 1, 0), (2, 3, -900, 4), x[:, 1])
    block.fix_edge(FixedSpec("exp", 0, 0))
    block.fix_edge(FixedSpec("log", 0, 0), (5, 1, 0, 0))
    expected = 5 * x[:, :1].log() + 2 * torch.sin(3 * x[:, 1:] - 900) + 4
    for each in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(each(x), expected)
    assert block.fixed.coefficients()[1].tolist() == pytest.approx([2, 3, -900, 4])
    block.remove_edges([(0, 0), (1, 0)])
    assert block.fixed is None and not model(x).any()


@pytest.mark.parametrize("name", [*ELEMENTARY, *POWERS])
def test_an_elementary_function_is_sympys_and_stays_finite_outside_its_domain(name):
    function = elementary(name)
    assert elementary(function.name).name == function.name
    u = torch.tensor([0.3, 0.9, -2, 2, 1], dtype=torch.float64, requires_grad=True)
    expected = [float(function.in_sympy(sympy.Float(each))) for each in (0.3, 0.9)]
    assert function(u)[:2].tolist() == pytest.approx(expected)
    assert function(u).isfinite().all() and torch.autograd.grad(function(u).sum(), u)[0].isfinite().all()


@pytest.mark.parametrize("options", [{"name": "bsrbf_kan"}, {"name": "fc_kan", "functions": ("bs", "rbf")}])
def test_a_linked_replica_reads_its_own_shared_tensors(options):
    model, x = fk.preset(widths=[4, 5, 2], **options), torch.randn(9, 4)
    other = fk.preset(widths=[4, 5, 2], **options)
    copies = {module: module._replicate_for_data_parallel() for module in model.modules()}
    for (module, replica), source in zip(copies.items(), other.modules(), strict=True):
        replica._modules = {name: copies.get(child) for name, child in module._modules.items()}
        replica._parameters = {name: None for name, value in module._parameters.items() if value is None}
        for name, value in source.named_parameters(recurse=False):
            setattr(replica, name, value + 0.25 * name.count("bias"))
    before = model(x)
    link_shared(copies[model].stages[0].branches)
    with torch.no_grad():
        for name, value in other.named_parameters():
            value += 0.25 * name.count("bias")
    torch.testing.assert_close(copies[model](x), other(x))
    assert model(x).equal(before)

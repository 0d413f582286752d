import copy
import pickle

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels import functions as F

from ..own_functions import Cauchy, Steps


class Triangles(F.RadialBasis):
    def formula(self, x):
        return (1 - x.abs()).clamp(min=0)


class NegatedDoG(F.DoG):
    def formula(self, u):
        return -super().formula(u)


OWN = [Steps(), Cauchy(), Triangles(), NegatedDoG()]
each_function = pytest.mark.parametrize("function", OWN, ids=lambda function: function.name)


def test_a_layer_computes_the_users_formula():
    x = torch.randn(7, 3)
    layer = fk.KANLayer(3, 2, Steps(), base=False)
    weight = next(layer.blocks()).terms[0].weight
    torch.testing.assert_close(layer(x), torch.einsum("big,igo->bo", Steps().formula(x), weight))
    for wavelet in (Cauchy(), NegatedDoG()):  # the second must not reach its parent's kernel
        layer = fk.KANLayer(3, 2, wavelet, base=False)
        term = next(layer.blocks()).terms[0]
        edges = wavelet.formula((x[..., None] - term.translation) / term.scale) * term.weight
        torch.testing.assert_close(layer(x), edges.sum(1))


@each_function
def test_it_trains_as_a_branch_with_every_option(function):
    model = fk.FCKAN(
        [3, (4, 1), 1], (function, "bs"), combine_at="every_layer", dropout=0.01, learn_grid=True
    )
    x = torch.rand(64, 3) * 2 - 1
    y, optimizer = (2 * x[:, :1]).sin() * x[:, 1:2], torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        optimizer.step()
    assert (model.eval()(x) - y).square().mean() < 0.1 * y.var()


@each_function
def test_its_first_and_second_derivatives_are_right(function):
    layer = fk.KANLayer(2, 2, function, dtype=torch.float64)
    x = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x) and torch.autograd.gradgradcheck(layer, x)


@each_function
def test_it_is_copied_pickled_saved_and_compiled(function, tmp_path):
    model, x = fk.preset("fc_kan", [3, 4, 2], functions=(function, "rbf")), torch.randn(5, 3)
    fk.save(model, tmp_path / "m")
    loaded = fk.load(tmp_path / "m", functions=[type(function)])
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded, compiled):
        torch.testing.assert_close(other(x), model(x))


@each_function
def test_it_serves_convolutions_and_analysis(function):
    assert fk.FCKANConv1d(2, 3, 3, functions=(function, "bs"))(torch.randn(4, 2, 9)).shape == (4, 3, 7)
    model, x = fk.FCKAN([3, 4, 2], (function, "bs")), torch.rand(50, 3)
    assert fk.regularization(model, x) > 0
    torch.testing.assert_close(fk.prune(model, x, threshold=1e-9)(x), model(x))


def test_mistakes_in_a_function_are_named():
    class Flat(F.Basis):
        coefficients = 2

        def formula(self, x):
            return x

    class Unwritten(F.Wavelet):
        pass

    with pytest.raises(ValueError, match="Flat's formula"):
        fk.KANLayer(3, 2, Flat())
    with pytest.raises(NotImplementedError, match="Unwritten must define formula"):
        fk.KANLayer(3, 2, Unwritten())
    with pytest.raises(TypeError, match="instance"):
        fk.KANLayer(3, 2, Cauchy)

import pytest
import torch
from torch import func, nn
from torch.autograd import gradcheck, gradgradcheck

import fckan_kernels as fk
from fckan_kernels.nn.activation import KANActivation
from tests.compat.layers import BACKENDS, assert_near, device_of, exact, outputs_and_gradients


def trained(*arguments, **options):
    activation = KANActivation(*arguments, **options)
    for weight in activation.parameters():
        nn.init.normal_(weight)
    return activation


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("base", [nn.GELU(), nn.ReLU(inplace=True), torch.tanh], ids=["gelu", "relu", "tanh"])
def test_it_starts_as_exactly_its_base(backend, dtype, base):
    x = 5 * torch.randn(2, 3, 12, dtype=dtype, device=device_of(backend))
    with fk.use_backend(backend):
        y = KANActivation(12, 4, base, device=x.device, dtype=dtype)(x)
    assert y.dtype == dtype and torch.equal(y, base(x.clone()))


@pytest.mark.parametrize("base", [nn.GELU(), nn.ReLU(inplace=True)], ids=["gelu", "relu"])
def test_each_group_of_neighbours_has_its_own_spline(base):
    activation, x = trained(6, 2, base, dtype=torch.float64), torch.randn(5, 6, dtype=torch.float64)
    layer = fk.KANLayer(1, 1, grid_size=8, grid_range=(-3, 3), base=False, bias=False, dtype=torch.float64)
    y, curves = activation(x), activation.curves(x)
    for feature in range(6):
        next(layer.blocks()).terms[0].weight.data = activation.weight[feature // 3].reshape(1, -1, 1)
        assert_near(y[:, feature], base(x[:, feature].clone()) + layer(x[:, feature, None])[:, 0])
        assert_near(curves[:, feature, feature // 3], y[:, feature])


@pytest.mark.parametrize("backend", BACKENDS)
def test_its_derivatives_match_finite_differences(backend):
    activation = trained(4, 2, device=device_of(backend), dtype=torch.float64)
    inputs = (torch.randn(3, 4).to(activation.weight).requires_grad_(), activation.weight)

    def run(x, weight):
        return func.functional_call(activation, {"weight": weight}, x)

    with fk.use_backend(backend):
        assert gradcheck(run, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
        assert gradgradcheck(run, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


def test_it_compiles_whole():
    activation, x = trained(4, 2, dtype=torch.float64), torch.randn(3, 4, dtype=torch.float64)
    compiled = torch.compile(activation, fullgraph=True, backend="aot_eager")
    assert_near(outputs_and_gradients(activation, x, compiled), exact(outputs_and_gradients, activation, x))


def test_it_saves_only_its_input():
    activation, x, saved = KANActivation(64), torch.randn(5, 7, 64, requires_grad=True), set()
    with (
        fk.use_backend("native"),
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.add(t.data_ptr()), lambda packed: packed),
    ):
        activation(x)
    assert len(saved - {x.data_ptr(), activation.weight.data_ptr()}) == 1  # a copy of the grid


@pytest.mark.parametrize("options", [{}, {"function": "rational"}], ids=["spline", "rational"])
def test_a_transformer_layer_uses_it_in_eval_mode_too(options):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True), torch.randn(2, 3, 8)
    layer.activation = trained(16, **options)
    with torch.no_grad():
        assert_near(layer.eval()(x), layer.train()(x), 1e-5)


def test_a_state_brings_its_grid_and_refuses_another_order():
    source, x = trained(4, grid_range=(-9, 2)), torch.randn(3, 4)
    target = KANActivation(4)
    target.load_state_dict(source.state_dict())
    assert torch.equal(target(x), source(x))
    with pytest.raises(RuntimeError, match="spline_order=2, got 3"):
        KANActivation(4, grid_size=9, spline_order=2).load_state_dict(source.state_dict())


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda: KANActivation(10, 4), ValueError, "divisible by groups=4, got 10"),
        (lambda: KANActivation(8, base=nn.GELU), TypeError, r"such as nn.GELU\(\)"),
        (lambda: KANActivation(8, base="gelu"), TypeError, "got 'gelu'"),
        (lambda: KANActivation(8)(torch.ones(8, 3)), ValueError, r"8 features .* shape \[8, 3\]"),
        (lambda: KANActivation(8)(torch.ones(8, dtype=torch.int64)), TypeError, "floating-point"),
    ],
)
def test_bad_input_is_named(run, error, message):
    with pytest.raises(error, match=message):
        run()

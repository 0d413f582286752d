"""The operators against finite differences, `opcheck`, and what they save and skip."""

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck

import fckan_kernels as fk
from fckan_kernels import ops
from fckan_kernels.functions import BUILT_IN, GELU, BSpline, DoG, GridBasis, SiLU, Wavelet
from fckan_kernels.functions.combiners import ELEMENTWISE
from tests.compat.layers import BACKENDS, assert_near, device_of, exact

from ..plans import by_operators

KERNELS = [name for name in BACKENDS if name != "reference"]
FUNCTIONS = [kind() for name, kind in BUILT_IN.items() if name != "linear"] + [BSpline(uneven=True)]


def random(backend, *shapes):
    options = {"device": device_of(backend), "dtype": torch.float64, "requires_grad": True}
    return [torch.randn(shape, **options) for shape in shapes]


def operator_and_inputs(function, backend):
    if isinstance(function, Wavelet):
        x, weight, scale, translation, bias = random(backend, (3, 2), (2, 2), (2, 2), (2, 2), (2,))
        scale = (scale + scale.sign()).detach().requires_grad_()
        return lambda *t: ops.edge_sum(*t, function, x.dtype), [x, weight, scale, translation, bias]
    inputs = random(backend, (3, 2), (2, function.coefficients, 2), (2, 2), (2,))
    if isinstance(function, SiLU | GELU):
        del inputs[1]
        return lambda x, *t: ops.contract(x, None, *t, None, function, x.dtype), inputs
    grid = function.initial_grid(2).to(device_of(backend)) if isinstance(function, GridBasis) else None
    return lambda *t: ops.contract(*t, grid, function, torch.float64), inputs


def check_against_differences(operator, inputs):
    assert gradcheck(operator, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(operator, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_functions_match_finite_differences(backend, function):
    with fk.use_backend(backend):
        check_against_differences(*operator_and_inputs(function, backend))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_combiners_match_finite_differences(backend, name):
    def operator(bias, a, b, c, coefficients=None):
        return ops.combine([a, b, c], coefficients, bias, name)

    with fk.use_backend(backend):
        check_against_differences(
            operator, random(backend, (2,), *[(3, 2)] * (4 if name == "learned" else 3))
        )


@pytest.mark.parametrize("backend", KERNELS)
def test_the_registered_operators_pass_opcheck(backend):
    x, factor, g, weight, base, scale, shift, bias, abc = random(
        backend, (5, 3), (5, 3), (5, 2), (3, 8, 2), (3, 2), (3, 2), (3, 2), (2,), (3, 2)
    )
    grid, bs, dog = BSpline().initial_grid(3).to(x.device), BSpline().token(), DoG().token()
    fckan, branches = torch.ops.fckan, random(backend, (5, 2), (5, 2))
    calls = [
        (fckan.contraction, [x, None, weight, base, bias, grid], bs, 0, x.dtype),
        (fckan.contraction_backward, [g, x, factor, weight, base, grid], bs, 1, True, True),
        (fckan.edge_sum, [x, base, scale, shift, None], dog, x.dtype),
        (fckan.edge_sum_backward, [g, x, factor, base, scale, shift], dog, 1, 0, False, True),
        (fckan.edge_sum_derivative, [x, factor, base, scale, shift], dog, 1, 1, x.dtype),
        (fckan.combine, [*branches, abc, bias], "learned"),
        (fckan.combine_backward, [g, *branches, abc], "learned", 0, True),
        (fckan.combine_derivative, [*branches, *random(backend, (5, 2), (5, 2)), abc], "learned", 1),
    ]
    for operator, *arguments in calls:
        torch.library.opcheck(operator.default, (*arguments, backend))


def derivatives(layer, x, order):
    found = [layer(x.requires_grad_())]
    for _ in range(order):
        found += grad(found[-1].sum(), x, create_graph=True)
    return [*found, *grad(found[-1].square().sum(), list(layer.parameters()))]


@pytest.mark.parametrize("backend", KERNELS)
def test_derivatives_go_on_past_the_kernels_highest(backend):
    layer = fk.KANLayer(2, 2, spline_order=7, bias=False, device=device_of(backend), dtype=torch.float64)
    (x,) = random(backend, (3, 2))
    with fk.use_backend(backend):
        assert_near(derivatives(layer, x, 6), exact(lambda *given: derivatives(*given, 6), layer, x), 1e-8)


@pytest.mark.parametrize("backend", KERNELS)
def test_backward_stays_on_the_backend_of_its_forward(backend, calls):
    with fk.use_backend(backend):
        y = by_operators(fk.FCKANLayer(3, 2, device=device_of(backend)))(
            torch.randn(4, 3, device=device_of(backend))
        )
    with fk.use_backend("reference"):
        y.sum().backward()
    assert [call[0] for call in calls] == [backend] * 6


def test_a_compiled_model_follows_the_forced_backend(calls):
    compiled = torch.compile(by_operators(fk.FCKANLayer(3, 2)), fullgraph=True, backend="aot_eager")
    with fk.use_backend("native"):
        compiled(torch.randn(4, 3)).sum().backward()
    assert [call[0] for call in calls] == ["native"] * 6
    calls.clear()
    with fk.use_backend("reference"):
        compiled(torch.randn(4, 3))
    assert {call[0] for call in calls} == {"reference"}


@pytest.mark.parametrize("backend", KERNELS)
def test_a_laplacian_of_splines_stays_fused_and_skips_the_weights(backend, calls):
    model, (x,) = fk.KAN([2, 3, 1], device=device_of(backend), dtype=torch.float64), random(backend, (4, 2))
    with fk.use_backend(backend):
        (slope,) = grad(by_operators(model)(x).sum(), x, create_graph=True)
        (curvature,) = grad(slope[:, 0].sum(), x, create_graph=True)
    assert not any(arguments[-1] for _, _, name, arguments in calls if name == "backward")
    curvature.square().sum().backward()
    assert {call[0] for call in calls} == {backend}


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_that_nobody_wants_are_not_computed(calls, frozen):
    with fk.use_backend("native"):
        layer = by_operators(fk.FCKANLayer(3, 2)).requires_grad_(not frozen)
        layer(torch.randn(4, 3, requires_grad=frozen)).sum().backward()
    asked = {operator: arguments for _, operator, name, arguments in calls if name == "backward"}
    assert asked["contraction"][-2:] == asked["edge_sum"][-2:] == (frozen, not frozen)
    assert asked["combine"][-1] == (not frozen)


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_reach_an_intermediate_that_is_asked_about(create_graph):
    layer, (x,) = fk.FCKANLayer(3, 2, dtype=torch.float64), random("native", (4, 3))
    hidden = x * 1
    found = grad(layer(hidden).sum(), hidden, create_graph=create_graph)
    assert_near(found, grad(layer(x).sum(), x))


def test_a_grid_that_asks_for_a_gradient_gets_it():
    x, weight = random("native", (5, 2), (2, 8, 3))
    grid = BSpline().initial_grid(2).requires_grad_()
    assert gradcheck(lambda points: ops.contract(x, weight, None, None, points, BSpline(), x.dtype), [grid])


@pytest.mark.parametrize("backend", KERNELS)
def test_a_layer_saves_little_more_than_its_input(backend):
    layer = fk.FCKANLayer(784, 64, device=device_of(backend))
    x, saved = torch.randn(640, 784, device=device_of(backend), requires_grad=True), {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()

    with fk.use_backend(backend), torch.autograd.graph.saved_tensors_hooks(count, lambda packed: packed):
        layer(x)
    for parameter in layer.parameters():
        saved.pop(parameter.data_ptr(), None)
    assert x.nbytes <= sum(saved.values()) <= 1.5 * x.nbytes


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_network_converges(backend):
    model, x = fk.FCKAN([2, 8, 1], device=device_of(backend)), 2 * torch.rand(256, 2) - 1
    x, optimizer = x.to(device_of(backend)), torch.optim.Adam(model.parameters(), lr=0.02)
    target = -torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
    with fk.use_backend(backend):
        for _ in range(300):
            optimizer.zero_grad()
            loss = (model(x) - target).square().mean()
            loss.backward()
            optimizer.step()
    assert loss.sqrt() < 0.05 * target.std()

"""Higher derivatives and `torch.func` give the reference's results without calling it."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional, grad
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.flop_counter import FlopCounterMode

import fckan_kernels as fk
from fckan_kernels import ops
from fckan_kernels.functions import BUILT_IN, RBF, BSpline, DoG
from fckan_kernels.functions.combiners import ELEMENTWISE
from tests.compat.layers import assert_near, device_of

from .test_autograd import KERNELS, by_operators, random

WEIGHTS = [(2, 8, 2), (2, 2), (2,), (2, 2), (2, 2), (2, 2), (2,), (3, 2), (2,)]


def layer(weights, x):
    """All three operators, with every tensor that they can train."""
    grid, rows = RBF().initial_grid(2).to(x.device), x.reshape(-1, 2)
    first = ops.contract(rows, *weights[:3], grid, RBF(), x.dtype)
    second = ops.edge_sum(rows, weights[3], weights[4] + 4, *weights[5:7], DoG(), x.dtype)
    return ops.combine([first, second], *weights[7:], "learned").reshape(x.shape)


def loss(weights, x):
    return layer(weights, x).square().sum()


def along(function):
    """The derivative of `function` along a direction that itself depends on the arguments."""
    return lambda *inputs: func.jvp(function, inputs, tree_map(torch.cos, inputs))[1]


def pulled(function):
    def run(*inputs):
        return sum(each.square().sum() for each in tree_leaves(func.grad(function, (0, 1))(*inputs)))

    return run


def stack(weights):
    return [torch.stack([each, each.sin(), -each]) for each in weights]


def dual_gradients(weights, x):
    with forward_ad.dual_level():
        *weights, x = duals = [forward_ad.make_dual(each, each.cos()) for each in (*weights, x)]
        found = grad(loss(weights, x), duals, create_graph=True)
        return [forward_ad.unpack_dual(each).tangent for each in found]


def with_no_grad(weights, x):
    with torch.no_grad():
        constant = layer(weights, x)
    return (constant * layer(weights, x)).sum()


def laplacian(model, x):
    (slope,) = grad(model(x).sum(), x, create_graph=True)
    return sum(grad(slope[:, k].sum(), x, create_graph=True)[0][:, k] for k in range(x.shape[1]))


TRANSFORMS = {
    "jvp": along(layer),
    "jvp of jvp": along(along(layer)),
    "jvp of grad": along(pulled(loss)),
    "grad of jvp": pulled(along(loss)),
    "jvp of jvp of grad": along(along(pulled(loss))),
    "grad of jvp of grad": pulled(along(pulled(loss))),
    "jacrev": func.jacrev(layer, (0, 1)),
    "jacfwd": func.jacfwd(layer, (0, 1)),
    "jvp of a bias alone": lambda w, x: func.jacfwd(lambda b: layer([*w[:2], b, *w[3:6], b, w[7], b], x))(
        w[2]
    ),
    "hessian for a base weight": lambda w, x: func.hessian(lambda b: loss([w[0], b, *w[2:]], x))(w[1]),
    "hessian of each sample": func.vmap(func.hessian(loss, 1), (None, 0)),
    "per-sample gradients": func.vmap(func.grad(loss, (0, 1)), (None, 0)),
    "vmap over another axis": lambda w, x: func.vmap(layer, (None, 2))(w, torch.stack([x, -x], 2)),
    "stacked models": lambda w, x: func.vmap(layer, (0, None))(stack(w), x),
    "samples of stacked models": lambda w, x: func.vmap(func.vmap(layer, (0, None)), (None, 0))(stack(w), x),
    "per-sample gradients of stacked models": lambda w, x: func.vmap(
        func.vmap(func.grad(loss), (None, 0)), (0, None)
    )(stack(w), x),
    "vmap that passes the layer by": lambda w, x: func.vmap(lambda s: s * layer(w, x))(x[:, 0]),
    "batched gradients": lambda w, x: functional.hessian(
        lambda x, *w: loss(w, x), (x, *w), create_graph=True, vectorize=True
    )[0],
    "no_grad inside grad": func.grad(with_no_grad, 1),
    "forward mode over a backward pass": dual_gradients,
}


def assert_on_the_kernels(backend, calls, compute):
    with fk.use_backend(backend):
        found = compute()
    assert {call[0] for call in calls} == {backend}
    with fk.use_backend("reference"):
        assert_near(found, compute())


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_and_its_gradient_stay_on_the_kernels(backend, name, calls):
    *weights, x = inputs = random(backend, *WEIGHTS, (3, 2))

    def compute():
        results = tree_leaves(TRANSFORMS[name](weights, x))
        total = sum(each.square().sum() for each in results)
        return [*results, *grad(total, inputs, materialize_grads=True)]

    assert_on_the_kernels(backend, calls, compute)


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize(
    ("functions", "combine"),
    [*((name, "sum") for name in BUILT_IN if name != "linear"), *(("base", name) for name in ELEMENTWISE)],
)
def test_a_laplacian_loss_stays_on_the_kernels(backend, functions, combine, calls):
    model = fk.FCKAN([2, 2, 1], (functions, "base"), combine, device=device_of(backend), dtype=torch.float64)
    model, (x,) = by_operators(model), random(backend, (3, 2))
    assert_on_the_kernels(
        backend,
        calls,
        lambda: grad(laplacian(model, x).square().sum(), [x, *model.parameters()], materialize_grads=True),
    )


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_transforms_differentiate_a_grid_too(jacobian):
    x, weight = random("native", (5, 2), (2, 8, 3))
    slopes = jacobian(lambda grid: ops.contract(x, weight, None, None, grid, BSpline(), x.dtype))
    with fk.use_backend("native"):
        found = slopes(BSpline().initial_grid(2))
    with fk.use_backend("reference"):
        assert found.any()
        assert_near(found, slopes(BSpline().initial_grid(2)))


def test_forward_mode_goes_on_past_the_kernels_highest():
    x, weight = random("native", (3, 2), (2, 8, 2))

    def fifth():
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones_like(x))
            y = ops.contract(dual, weight, None, None, RBF().initial_grid(2), RBF(), x.dtype)
            for _ in range(5):
                (y,) = grad(y.sum(), dual, create_graph=True)
            return forward_ad.unpack_dual(y).tangent

    found = fifth()
    with fk.use_backend("reference"):
        assert_near(found, fifth())


@pytest.mark.parametrize("backend", KERNELS)
def test_flops_are_counted_as_the_products_that_the_kernels_replace(backend):
    model, x = fk.FCKANLayer(3, 2, device=device_of(backend)), torch.randn(5, 3, device=device_of(backend))
    one_pass = 2 * 5 * 3 * 2 * (8 + 1 + 1)  # splines, their base term and a wavelet on each edge
    with fk.use_backend(backend):
        with FlopCounterMode(display=False) as counter, torch.inference_mode():
            model(x)
        assert counter.get_total_flops() == one_pass
        with FlopCounterMode(display=False) as counter:
            model(x.requires_grad_() * 1).sum().backward()
        assert counter.get_total_flops() == 3 * one_pass


def test_the_profiler_sees_a_call_without_gradients():
    *weights, x = random("native", *WEIGHTS, (3, 2))
    with fk.use_backend("native"), torch.no_grad(), profile(activities=[ProfilerActivity.CPU]) as profiler:
        layer(weights, x)
    assert {"fckan::contraction", "fckan::edge_sum", "fckan::combine"} <= {e.name for e in profiler.events()}

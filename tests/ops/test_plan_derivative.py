"""A network stays one operator under higher derivatives and `torch.func`, with the reference's results."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional, grad
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import fckan_kernels as fk
from tests.compat.layers import assert_near

from ..plans import lower
from .test_transforms import along, laplacian


@pytest.fixture
def model():
    with fk.use_backend("native"):
        yield fk.FCKAN([3, 3, 2], ("dog", "rbf"), norm="layer", dtype=torch.float64)


def points(*shape):
    return torch.randn(*shape, 3, dtype=torch.float64, requires_grad=True)


def nth(order):
    def run(f, weights, x):
        y = f(weights, x)
        for _ in range(order):
            (y,) = grad(y.sin().sum(), x, create_graph=True)
        return y

    return run


def of_input(transform):
    return lambda f, weights, x: transform(lambda x: f(weights, x))(x)


def squared(f):
    return lambda *inputs: sum(each.square().sum() for each in tree_leaves(f(*inputs)))


def stacked(weights, axis=0):
    return {name: torch.stack([each, each + 0.1 * each.sin()], axis) for name, each in weights.items()}


def forward_over_backward(f, weights, x):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        found = grad(f(weights, dual).square().sum(), dual, create_graph=True)
        return forward_ad.unpack_dual(found[0]).tangent


def vmap_over_grad(f, weights, x):
    y = f(weights, x)
    return func.vmap(lambda g: grad(y, x, g, create_graph=True))(torch.stack([y, y.cos()]))


def per_sample(f):
    return func.vmap(func.grad(squared(f)), (None, 0))


ALONG_THE_INPUT = {
    **{f"derivative {order}": nth(order) for order in (1, 2, 3, 4)},
    "jvp": of_input(along),
    "jvp of jvp": of_input(lambda f: along(along(f))),
    "grad of jvp": of_input(lambda f: func.grad(squared(along(f)))),
    "jvp of grad": of_input(lambda f: along(func.grad(squared(f)))),
    "jacrev of the batch": of_input(func.jacrev),
    "jacfwd of the batch": of_input(func.jacfwd),
    "jacrev": of_input(lambda f: func.vmap(func.jacrev(f))),
    "jacfwd": of_input(lambda f: func.vmap(func.jacfwd(f))),
    "hessian": of_input(lambda f: func.vmap(func.hessian(f))),
    "jacfwd of jacfwd": of_input(lambda f: func.vmap(func.jacfwd(func.jacfwd(f)))),
    "jacrev of jacrev": of_input(lambda f: func.vmap(func.jacrev(func.jacrev(f)))),
    "jvp of jacrev of jvp": of_input(lambda f: along(func.jacrev(along(f)))),
    "vmap over another axis": lambda f, w, x: func.vmap(f, (None, 2))(w, torch.stack([x, -x], 2)),
    "vmap that passes the network by": lambda f, w, x: func.vmap(lambda s: s * f(w, x))(x[:, 0]),
    "stacked models": lambda f, w, x: func.vmap(f, (-1, None))(stacked(w, -1), x),
    "samples of stacked models": lambda f, w, x: func.vmap(func.vmap(f, (0, None)), (None, 0))(stacked(w), x),
    "Jacobians of stacked models": lambda f, w, x: func.vmap(
        func.vmap(func.jacrev(f, 1), (None, 0)), (0, None)
    )(stacked(w), x),
    "forward mode over a backward pass": forward_over_backward,
    "vmap over autograd.grad": vmap_over_grad,
    "batched gradients": lambda f, w, x: functional.hessian(
        lambda x: squared(f)(w, x), x[:2], create_graph=True, vectorize=True
    ),
}
FOR_THE_WEIGHTS = {
    "per-sample gradients": lambda f, w, x: per_sample(f)(w, x),
    "of samples of several rows": lambda f, w, x: per_sample(f)(w, torch.stack([x, -x], 1)),
    "of stacked models": lambda f, w, x: func.vmap(per_sample(f), (0, None))(stacked(w), x),
    "of a Hessian": lambda f, w, x: per_sample(func.hessian(f, 1))(w, x),
    "a Jacobian": lambda f, w, x: func.jacrev(f)(w, x),
}
BY_STEPS = {
    "derivative 5": nth(5),
    "jvp": lambda f, w, x: along(f)(w, x),
    "a Hessian's product": lambda f, w, x: along(func.grad(squared(f), (0, 1)))(w, x),
    "grad of grad": lambda f, w, x: func.grad(squared(func.grad(squared(f))))(w, x),
}


def compare(model, transform, calls, rows=4, differentiate=True):
    """Returns the calls that reached the three operators on their own."""
    weights, x = dict(model.named_parameters()), points(rows)

    def compute():
        results = tree_leaves(transform(lambda w, x: func.functional_call(model, w, x), weights, x))
        total = sum(each.square().sum() for each in results)
        return [
            *results,
            *(grad(total, [x, *weights.values()], materialize_grads=True) if differentiate else ()),
        ]

    found, made = compute(), list(calls)
    with fk.use_backend("reference"):
        assert_near(found, compute(), 1e-9)
    return made


@pytest.mark.parametrize("name", ALONG_THE_INPUT)
def test_a_derivative_along_the_input_and_its_gradient_are_one_operator(model, name, calls):
    assert not compare(model, ALONG_THE_INPUT[name], calls)


@pytest.mark.parametrize("name", ["jacrev", "jacfwd", "hessian"])
def test_enough_rows_to_share_the_work_on_the_input(model, name, calls):
    assert not compare(model, ALONG_THE_INPUT[name], calls, rows=45)


@pytest.mark.parametrize("name", FOR_THE_WEIGHTS)
def test_gradients_for_the_weights_are_one_operator_and_theirs_stay_on_the_kernels(model, name, calls):
    assert not compare(model, FOR_THE_WEIGHTS[name], calls, differentiate=False)
    calls.clear()
    assert {call[0] for call in compare(model, FOR_THE_WEIGHTS[name], calls)} == {"native"}


@pytest.mark.parametrize("name", BY_STEPS)
def test_other_derivatives_take_the_steps(model, name, calls):
    assert compare(model, BY_STEPS[name], calls, rows=2)


def test_a_transform_outside_may_track_the_grid(model):
    x, name = points(4), next(name for name, _ in model.named_buffers() if name.endswith("points"))

    def loss(grid):
        return (
            func.vmap(func.jacrev(lambda x: func.functional_call(model, {name: grid}, x)))(x).square().sum()
        )

    found = func.grad(loss)(model.get_buffer(name))
    with fk.use_backend("reference"):
        assert found.any()
        assert_near(found, func.grad(loss)(model.get_buffer(name)))


def test_stacked_weights_without_a_vmap_are_refused(model):
    weights = stacked(dict(model.named_parameters()))
    with pytest.raises((ValueError, RuntimeError), match=r"shape|size"):
        func.grad(lambda x: func.functional_call(model, weights, x).sum())(points(4))


def test_a_weight_changed_before_the_last_pass_is_caught(model):
    residual = laplacian(model, points(4))
    with torch.no_grad():
        next(model.parameters()).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        residual.sum().backward()


def test_the_profiler_and_the_flop_counter_see_the_operator():
    model, x = fk.KANLayer(3, 2, dtype=torch.float64), points(5)
    with fk.use_backend("native"):
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            (slope,) = grad(model(x).sum(), x, create_graph=True)
        with FlopCounterMode(display=False) as counter:
            slope.sum().backward()
    assert "fckan::plan_derivative" in {event.name for event in profiler.events()}
    assert counter.get_total_flops() == 2 * 3 * (2 * 5 * 3 * 2 * 9)  # two parts through three products


def test_the_registered_operator_passes_opcheck(model):
    plan, tensors = lower(model)
    needs = "yyy" + "".join("n" if k in plan.constants else "y" for k in range(len(tensors)))
    operands = [each.detach() for each in (points(2, 4), points(4)[:, :2], points(4), *tensors)]
    torch.library.opcheck(
        torch.ops.fckan.plan_derivative, (operands, plan.token, 1, torch.float64, needs, None)
    )

"""Rows of the matrix: every way to differentiate. A row's docstring is its name in docs/pytorch.md."""

import copy

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional, grad
from torch.utils.checkpoint import checkpoint

from .layers import assert_identical, assert_near, exact, outputs_and_gradients


def jacobian(layer, x):
    """`[outputs, inputs]`, by plain backward passes."""
    return functional.jacobian(layer, x).reshape(-1, x.numel())


def hessian(layer, x):
    return functional.hessian(lambda z: layer(z).sin().sum(), x)


def laplacian_gradients(layer, x, run=lambda residual, x: residual(x)):
    def residual(x):
        (slope,) = grad(layer(x).sin().sum(), x, create_graph=True)
        return sum(grad(each.sum(), x, create_graph=True)[0].flatten(1)[:, k] for k, each in parts(slope))

    def parts(slope):
        return enumerate(slope.flatten(1).unbind(1)[:2])

    loss = run(residual, x.detach().requires_grad_()).square().mean()
    return grad(loss, list(layer.parameters()))


def test_backward(case):
    """Backward"""
    layer, x = case.layer(), case.input()
    assert_near(outputs_and_gradients(layer, x), exact(outputs_and_gradients, layer, x))


def test_physics_informed_loss(case):
    """A loss on second derivatives"""
    layer, x = case.layer(), case.input()
    assert_near(laplacian_gradients(layer, x), exact(laplacian_gradients, layer, x))


def test_mixed_third_derivatives(case):
    """Higher derivatives for inputs and parameters together"""

    def third(layer, x):
        inputs = [x.detach().requires_grad_(), *layer.parameters()]
        found = [layer(inputs[0])]
        for _ in range(3):
            found = grad(sum(each.sin().sum() for each in found), inputs, create_graph=True)
        return found

    layer, x = case.layer(), case.input(2)
    assert_near(third(layer, x), exact(third, layer, x), 1e-8)


def test_batched_gradients(case):
    """`is_grads_batched`, and vectorised `jacobian` and `hessian`"""
    layer, x = case.layer(), case.input(2)
    for strategy in ("reverse-mode", "forward-mode"):
        found = functional.jacobian(layer, x, vectorize=True, strategy=strategy)
        assert_near(found.reshape(-1, x.numel()), exact(jacobian, layer, x))
        found = functional.hessian(
            lambda z: layer(z).sin().sum(), x, vectorize=True, outer_jacobian_strategy=strategy
        )
        assert_near(found, exact(hessian, layer, x))


def test_vmap_over_a_backward_pass(case):
    """`vmap` over `autograd.grad`"""
    layer, x = case.layer(), case.input(2).requires_grad_()
    y = layer(x).flatten()
    rows = func.vmap(lambda v: grad(y, x, v, retain_graph=True)[0])(torch.eye(len(y)).to(y))
    assert_near(rows.flatten(1), exact(jacobian, layer, x))


def test_forward_mode(case):
    """Forward-mode AD, also over a backward pass"""
    layer, x, tangent = case.layer(), case.input(2), case.input(2)
    slopes, curvatures = exact(jacobian, layer, x), exact(hessian, layer, x).reshape(x.numel(), -1)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.requires_grad_(), tangent)
        y = layer(dual)
        assert_near(forward_ad.unpack_dual(y).tangent.flatten(), slopes @ tangent.flatten())
        (slope,) = grad(y.sin().sum(), dual)
        assert_near(forward_ad.unpack_dual(slope).tangent.flatten(), curvatures @ tangent.flatten())


def test_func_first_derivatives(case):
    """`torch.func`: `grad`, `jvp`, `jacrev`, `jacfwd`"""
    layer, x, tangent = case.layer(), case.input(2), case.input(2)
    slopes = exact(jacobian, layer, x)
    assert_near(func.grad(lambda z: layer(z).sum())(x).flatten(), slopes.sum(0))
    assert_near(func.jvp(layer, (x,), (tangent,))[1].flatten(), slopes @ tangent.flatten())
    for transform in (func.jacrev, func.jacfwd):
        assert_near(transform(layer)(x).reshape(slopes.shape), slopes)


def test_func_hessian(case):
    """`torch.func.hessian`"""
    layer, x = case.layer(), case.input(1)
    assert_near(func.hessian(lambda z: layer(z).sin().sum())(x), exact(hessian, layer, x))


def test_per_sample_gradients(case):
    """`vmap` over inputs, and per-sample gradients"""
    layer, x = case.layer(), case.input()
    assert_near(func.vmap(layer)(x), layer(x))

    def loss(parameters, sample):
        return func.functional_call(layer, parameters, sample).sin().sum()

    found = func.vmap(func.grad(loss), (None, 0))(dict(layer.named_parameters()), x)
    assert_near([each[1] for each in found.values()], exact(outputs_and_gradients, layer, x[1:2])[2:])


def test_stacked_models(case):
    """`vmap` over stacked models"""
    layers, x = [case.layer() for _ in range(3)], case.input()
    state, shell = func.stack_module_state(layers), copy.deepcopy(layers[0]).to("meta")
    y = func.vmap(lambda each: func.functional_call(shell, each, x))(state)
    assert_near(y, torch.stack([layer(x) for layer in layers]))
    found = grad(y.sin().sum(), list(state[0].values()))
    assert_near([each[2] for each in found], outputs_and_gradients(layers[2], x)[2:])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(case, reentrant):
    """Activation checkpointing"""
    layer, x = case.layer(), case.input().requires_grad_()
    checkpoint(layer, x, use_reentrant=reentrant).sin().sum().backward()
    found = [x.grad, *(parameter.grad for parameter in layer.parameters())]
    assert_identical(found, outputs_and_gradients(layer, x)[1:])


def test_second_derivatives_under_saved_tensor_hooks(case):
    """Higher derivatives with saved tensors offloaded"""

    def offloaded(residual, x):
        with torch.autograd.graph.save_on_cpu():
            return residual(x)

    layer, x = case.layer(), case.input()
    assert_near(laplacian_gradients(layer, x, offloaded), laplacian_gradients(layer, x))


def test_in_place_changes(case):
    """In-place changes: allowed on the output, caught on a weight"""
    layer, x = case.layer(), case.input()
    assert_identical(
        outputs_and_gradients(layer, x, lambda z: layer(z).relu_()),
        outputs_and_gradients(layer, x, lambda z: layer(z).relu()),
    )
    expected, y = outputs_and_gradients(layer, x)[1], layer(x.requires_grad_())
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(2)
    if case.name == "FCKANConv1d":  # its groups' weights are stacked, which copies them
        return assert_identical(grad(y.sin().sum(), x)[0], expected)
    with pytest.raises(RuntimeError, match=r"modified (by an )?inplace"):
        y.sum().backward()

"""An optimizer that no longer matches its model raises; one that does trains it as a new one would."""

import copy
import functools

import pytest
import torch
from torch import optim

import fckan_kernels as fk

X = torch.linspace(-1, 1, 40).view(20, 2)
OPTIMIZERS = {
    "fused AdamW": functools.partial(optim.AdamW, fused=True),
    "foreach Adam": functools.partial(optim.Adam, foreach=True, amsgrad=True),
    "fused SGD": functools.partial(optim.SGD, momentum=0.9, fused=True),
    "fused Adagrad": functools.partial(optim.Adagrad, fused=True),
    "Adafactor": optim.Adafactor,
    "LBFGS": functools.partial(optim.LBFGS, max_iter=2),
}
each_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def kan(grid_size=5):
    return fk.KAN([2, 2, 1], grid_size=grid_size)


def with_fixed_edge(model):
    fk.edge(model, 0, 0, 0).fix("identity", X)
    return model


def step(model, optimizer):
    def loss():
        optimizer.zero_grad()
        value = (model(X) - X[:, :1].sin()).square().mean()
        value.backward()
        return value

    optimizer.step(loss)


CHANGES = {
    "larger state": lambda model: model.load_state_dict(kan(200).state_dict()),
    "smaller state": lambda model: model.load_state_dict(kan(2).state_dict()),
    "state with a fixed edge": lambda model: model.load_state_dict(with_fixed_edge(kan()).state_dict()),
    "refine": lambda model: fk.refine(model, X, 9),
    "fit_grid": lambda model: fk.fit_grid(model, X, tolerance=None),
    "fix": with_fixed_edge,
}


@each_optimizer
@pytest.mark.parametrize("change", CHANGES)
def test_an_optimizer_that_has_stepped_raises_and_changes_nothing(change, make):
    optimizer = make((model := kan()).parameters())
    step(model, optimizer)
    CHANGES[change](model)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match="make a new optimizer"):
        step(model, optimizer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    step(model, make(model.parameters()))


@each_optimizer
@pytest.mark.parametrize("steps_before", [0, 1])
def test_an_earlier_optimizer_resumes_once_it_has_loaded_its_state(make, steps_before):
    source, target = kan(20), kan()
    first, second = make(source.parameters()), make(target.parameters())
    step(source, first)
    for _ in range(steps_before):
        step(target, second)
    target.load_state_dict(source.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    step(source, first), step(target, second)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_an_optimizer_without_moments_trains_a_resized_weight():
    source, target = kan(20), kan()
    optimizer = optim.AdamW(target.parameters(), fused=True)
    target.load_state_dict(source.state_dict())
    step(source, optim.AdamW(source.parameters(), fused=True)), step(target, optimizer)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_backward_pass_from_before_a_resize_leaves_no_gradient_of_the_old_size(backend):
    with fk.use_backend(backend):
        loss = (model := fk.KANLayer(2, 1))(X).sum()
        model.load_state_dict(fk.KANLayer(2, 1, grid_size=20).state_dict())
        with pytest.raises(RuntimeError):
            loss.backward()
    assert all(each.grad is None or each.grad.shape == each.shape for each in model.parameters())


@pytest.mark.parametrize("change", ["refine", "larger state"])
def test_a_fused_optimizer_refuses_old_moments_for_a_replaced_or_copied_weight(change):
    old = optim.AdamW((model := kan()).parameters(), fused=True)
    step(model, old)
    CHANGES[change](model)
    new = optim.AdamW((model := copy.deepcopy(model)).parameters(), fused=True)
    new.load_state_dict(old.state_dict())
    with pytest.raises(RuntimeError, match="another grid size"):
        step(model, new)


def test_fixing_an_edge_of_a_frozen_layer_is_not_lost_on_an_earlier_optimizer():
    next((model := kan()).blocks()).requires_grad_(False)
    optimizer = optim.Adam([each for each in model.parameters() if each.requires_grad])
    with pytest.raises(RuntimeError, match="make a new optimizer"):
        step(with_fixed_edge(model), optimizer)

"""The `Trainer` follows a model that changes under it."""

import copy

import pytest
import torch
from torch.nn.functional import mse_loss

import fckan_kernels as fk
from fckan_kernels.nn.spec import FixedSpec
from fckan_kernels.training import Trainer

RATE = 2**-7
SETTINGS = {"batch_size": 2, "schedule": "constant", "shuffle": False, "learning_rate": RATE}


def new_model(grid_size=5):
    torch.manual_seed(0)
    return fk.FCKAN([2, 2, 1], grid_size=grid_size, dtype=torch.float64)


def rows():
    x = torch.rand(40, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return x, x.prod(1, keepdim=True)


CHANGES = {
    "unfreeze": lambda model, x: model.requires_grad_(),
    "freeze": lambda model, x: model.stages[0].branches[1].requires_grad_(False),
    "larger state": lambda model, x: model.load_state_dict(new_model(40).state_dict()),
    "smaller state": lambda model, x: model.load_state_dict(new_model(3).state_dict()),
    "refine": lambda model, x: fk.refine(model, x, 9),
    "fit_grid": lambda model, x: fk.fit_grid(model, x, tolerance=None),
    "fix": lambda model, x: next(model.blocks()).fix_edge(FixedSpec("sin", 0, 0)),
}


def train_plainly(model, states, x, y):
    """PyTorch's AdamW, where each parameter keeps its entry of `states` for as long as it keeps its shape."""
    optimizer = torch.optim.AdamW(fk.param_groups(model, 0.1), RATE)
    for each in model.parameters():
        optimizer.state[each] = states.setdefault((id(each), each.shape), ({}, each))[0]
    for inputs, wanted in zip(x.split(2), y.split(2), strict=True):
        optimizer.zero_grad()
        mse_loss(model(inputs), wanted).backward()
        optimizer.step()


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_chunks_trains_as_in_plain_pytorch(change, backend):
    (x, y), ours, states = rows(), new_model(), {}
    ours.stages[0].branches[0].requires_grad_(False)
    plain = copy.deepcopy(ours)
    with fk.use_backend(backend):
        chunks = Trainer(ours, x, y, mse_loss, epochs=1, weight_decay=0.1, **SETTINGS).chunks()
        done = 2 * next(chunks)
        CHANGES[change](ours, x)
        assert list(chunks)
    train_plainly(plain, states, x[:done], y[:done])
    CHANGES[change](plain, x)
    train_plainly(plain, states, x[done:], y[done:])
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()))


def test_a_state_resumes_after_a_resize_and_with_other_parameters_frozen():
    (x, y), whole, resumed = rows(), new_model(), new_model()
    first, second = (Trainer(each, x, y, mse_loss, epochs=3, **SETTINGS) for each in (whole, resumed))
    first.epoch()
    fk.refine(whole, x, 9)
    whole.stages[0].branches[0].requires_grad_(False)
    first.epoch()
    with pytest.raises(ValueError, match="load the model's state first"):
        second.load_state_dict(first.state_dict())
    resumed.load_state_dict(whole.state_dict())
    second.load_state_dict(first.state_dict())
    whole.requires_grad_()
    first.epoch(), second.epoch()
    torch.testing.assert_close(list(resumed.parameters()), list(whole.parameters()), rtol=0, atol=0)


def test_a_model_that_was_frozen_whole_is_refused():
    trainer = Trainer(model := new_model(), *rows(), mse_loss, epochs=1)
    model.requires_grad_(False)
    with pytest.raises(ValueError, match="trainable parameters"):
        trainer.epoch()

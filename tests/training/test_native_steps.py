"""Many steps in one call of the kernels train as autograd and `torch.optim.AdamW` do."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fckan_kernels as fk
from fckan_kernels.training import Trainer, direct

ROWS = 49  # the last batch of 8 takes the row that is left over


def numbers():
    return torch.randn(ROWS, 3, dtype=torch.float64)


def chances():
    return torch.rand(ROWS, 3, dtype=torch.float64)


def labels():
    return torch.randint(3, (ROWS,))


def some_ignored():
    return labels().index_fill(0, torch.tensor([5, 20]), -100)


KNOWN = [
    (F.mse_loss, numbers),
    (nn.MSELoss(), numbers),
    (F.l1_loss, numbers),
    (partial(F.huber_loss, delta=0.4), numbers),
    (nn.SmoothL1Loss(beta=0.5), numbers),
    (nn.BCEWithLogitsLoss(), chances),
    (F.cross_entropy, labels),
    (nn.CrossEntropyLoss(label_smoothing=0.2), labels),
]
OTHERS = [
    (partial(F.mse_loss, reduction="sum"), numbers),
    (nn.SmoothL1Loss(beta=0.0), numbers),
    (nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2, 3]).double()), chances),
    (nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2, 3]).double()), labels),
    (nn.CrossEntropyLoss(ignore_index=1), labels),
    (F.cross_entropy, some_ignored),
    (F.cross_entropy, lambda: chances().softmax(1)),
]


def steered():
    model = fk.KAN([2, 4, 3])
    fk.edge(model, 0, 1, 2).fix("tanh", torch.randn(50, 2))
    next(model.parameters()).requires_grad_(False)
    return model


@pytest.fixture
def calls(monkeypatch):
    """The number of steps in each call of the kernels."""
    found, train = [], direct.DirectPasses.train
    monkeypatch.setattr(
        direct.DirectPasses, "train", lambda *given: found.append(len(given[5])) or train(*given)
    )
    with fk.use_backend("native"):
        yield found


def check(model, loss, y, **settings):
    """The twin's loss is a function of our own, which the kernels cannot know."""
    x, twin = torch.randn(ROWS, model.in_features, dtype=torch.float64), copy.deepcopy(model.double())
    settings |= {"epochs": 2, "batch_size": 8, "learning_rate": 0.01, "weight_decay": 0.1}
    trainers = Trainer(model, x, y, loss, **settings), Trainer(twin, x, y, lambda *a: loss(*a), **settings)
    for _ in range(2):
        torch.testing.assert_close(*(each.epoch() for each in trainers))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(*(each.state_dict() for each in trainers))


@pytest.mark.parametrize(("loss", "targets"), KNOWN)
def test_the_usual_losses_take_an_epoch_in_one_call(calls, loss, targets):
    check(fk.FCKAN([2, 4, 3]), loss, targets())
    assert calls == [6, 6]


@pytest.mark.parametrize(("loss", "targets"), OTHERS)
def test_a_loss_that_the_kernels_lack_is_not_mistaken_for_one_that_they_have(calls, loss, targets):
    check(fk.FCKAN([2, 4, 3]), loss, targets())
    assert not calls


@pytest.mark.parametrize(("loss", "targets"), [(F.mse_loss, numbers), (F.cross_entropy, labels)])
@pytest.mark.parametrize(
    "settings",
    [
        {"shuffle": False},
        {"metric": lambda y, wanted: y[:, 0] * wanted.reshape(len(y), -1)[:, 0]},
        {"augment": lambda x, generator: x + torch.rand(x.shape, generator=generator)},
    ],
)
def test_weights_metrics_and_augmentation_stay_in_one_call(calls, loss, targets, settings):
    weights = torch.rand(ROWS, dtype=torch.float64)
    check(fk.KAN([2, 4, 3]), partial(loss, reduction="none"), targets(), weights=weights, **settings)
    assert calls == [6, 6]


@pytest.mark.parametrize(
    "build",
    [
        steered,
        lambda: fk.preset("pykan", [2, 4, 3]),
        lambda: fk.preset("wav_kan", [2, 4, 3]),
        lambda: fk.preset("bsrbf_kan", [3, 4, 3]),
    ],
)
def test_steered_and_published_models_stay_in_one_call(calls, build):
    check(build(), F.mse_loss, numbers())
    assert calls == [6, 6]


def test_a_long_epoch_returns_to_python_and_pausing_changes_nothing(calls, monkeypatch):
    monkeypatch.setattr(direct, "WORK_OF_A_CALL", 1)
    x, model = torch.randn(200, 2), fk.KAN([2, 2])
    twin = copy.deepcopy(model)
    assert list(Trainer(model, x, x, F.mse_loss, epochs=1, batch_size=5).chunks()) == calls == [16, 16, 8]
    monkeypatch.setattr(direct, "WORK_OF_A_CALL", 2**30)
    Trainer(twin, x, x, F.mse_loss, epochs=1, batch_size=5).epoch()
    assert calls[3:] == [40] and all(map(torch.equal, model.parameters(), twin.parameters()))


def test_a_label_past_the_outputs_is_refused_before_any_step(calls):
    model = fk.KAN([2, 3])
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="labels from 0 to 2, got 3"):
        Trainer(model, torch.randn(9, 2), torch.arange(9) % 4, F.cross_entropy, epochs=1).epoch()
    assert all(map(torch.equal, model.parameters(), before.parameters()))


def test_a_tensor_that_augment_reads_gets_its_gradient(calls):
    x, shift = torch.randn(9, 2), torch.zeros(2, requires_grad=True)
    Trainer(fk.KAN([2, 2]), x, x, F.mse_loss, epochs=1, augment=lambda rows, _: rows + shift).epoch()
    assert shift.grad.any()

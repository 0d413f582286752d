import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import fckan_kernels as fk
from fckan_kernels.experiments.augment import Augment
from fckan_kernels.training import Trainer, predict, seeded
from fckan_kernels.training.schedules import Factors


def squared(outputs, targets):
    return (outputs - targets) ** 2


def test_the_papers_protocol_matches_a_plain_pytorch_loop():
    x, y = torch.randn(150, 6, dtype=torch.float64), torch.randint(3, (150,))
    ours = fk.preset("fc_kan", [6, 4, 3], dtype=torch.float64)
    plain = copy.deepcopy(ours)
    trainer = Trainer(
        ours,
        x,
        y,
        cross_entropy,
        epochs=3,
        batch_size=8,
        weight_decay=0.1,
        decay_all=True,
        schedule="exponential",
        shuffle=False,
        metric=lambda outputs, labels: outputs.argmax(1) == labels,
    )
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    for _ in range(3):
        totals = torch.zeros(2)
        for inputs, labels in zip(x.split(8), y.split(8), strict=True):
            optimizer.zero_grad()
            loss = cross_entropy(outputs := plain(inputs), labels)
            loss.backward()
            optimizer.step()
            totals += torch.tensor([loss.item() * len(labels), (outputs.argmax(1) == labels).sum()])
        schedule.step()
        torch.testing.assert_close(trainer.epoch(), totals / 150)
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()))


def test_one_cycle_follows_pytorchs():
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 1)
    schedule, expected = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, total_steps=2000), []
    for _ in range(2000):
        expected.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    ours = torch.cat([Factors(500, torch.device("cpu")).of("one_cycle", epoch, 4) for epoch in range(4)])
    # PyTorch's phases are one step shorter, so they agree to within the change of one step.
    assert (ours - torch.tensor(expected)).abs().max() < 1.1 * ours.diff().abs().max()


def test_shuffling_shows_each_row_once_with_its_own_target():
    x, seen = torch.arange(101.0)[:, None], []
    model = nn.Linear(1, 1)
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    def loss(outputs, targets):
        assert torch.equal(targets, -seen[-1])
        return mse_loss(outputs, targets)

    trainer = Trainer(model, x, -x, loss, epochs=2, batch_size=3)
    trainer.epoch(), trainer.epoch()
    first, second = torch.cat(seen).split(101)
    assert torch.equal(first.sort(0).values, x) and torch.equal(second.sort(0).values, x)
    assert not torch.equal(first, second)


def test_a_seed_repeats_and_the_global_generator_is_left_alone():
    x, before = torch.rand(40, 16), torch.get_rng_state()

    def weights(seed):
        with seeded(0):
            model = nn.Linear(16, 16)
        Trainer(model, x, x, mse_loss, epochs=1, batch_size=8, augment=Augment(0.1), seed=seed).epoch()
        return model.weight

    assert torch.equal(weights(1), weights(1)) and not torch.equal(weights(1), weights(2))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 0.5), ({"weights": torch.tensor([100.0, 300.0])}, 0.75), ({"penalty": "square"}, 0.25)],
)
def test_weights_and_a_penalty_move_the_optimum(options, expected):
    model = nn.Linear(1, 1, bias=False)
    if "penalty" in options:
        options = {"penalty": lambda x: model.weight.square().sum()}
    y = torch.tensor([[0.0], [1.0]])
    trainer = Trainer(model, torch.ones(2, 1), y, squared, epochs=200, learning_rate=0.1, **options)
    for _ in range(200):
        trainer.epoch()
    assert model.weight.item() == pytest.approx(expected, abs=1e-3)


def test_batch_norm_trains_when_one_row_is_left_over():
    x = torch.randn(65, 3)
    model = fk.preset("wav_kan", [3, 3])
    assert Trainer(model, x, x, mse_loss, epochs=1).epoch().isfinite().all()
    assert predict(model, x, rows=64).shape == (65, 3) and model.training


def test_moments_without_a_gradient_never_become_denormal():
    x = torch.zeros(1000, 1)
    x[0] = 1
    trainer = Trainer(nn.Linear(1, 1, bias=False), x, x, mse_loss, epochs=1, batch_size=1, shuffle=False)
    for _ in trainer.chunks():
        moment = trainer.optimizer.means[0].abs()
        assert not 0 < moment < torch.finfo(torch.float32).tiny


def test_a_finished_schedule_is_refused():
    x = torch.randn(4, 2)
    finished = Trainer(nn.Linear(2, 2), x, x, mse_loss, epochs=1)
    finished.epoch()
    with pytest.raises(RuntimeError, match="epochs of the schedule are done"):
        finished.epoch()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "linear"}, "schedule to be one of"),
        ({"batch_size": 0}, "batch_size"),
        ({"learning_rate": float("nan")}, "learning rate"),
        ({"weights": torch.ones(3)}, "expected 4 weights"),
        ({"weights": -torch.ones(4)}, "none negative"),
        ({"weights": torch.ones(4)}, "a loss for each row"),
    ],
)
def test_bad_settings_are_named(options, message):
    x = torch.randn(4, 2)
    with pytest.raises(ValueError, match=message):
        Trainer(nn.Linear(2, 2), x, x, mse_loss, epochs=1, **options).epoch()


@pytest.mark.parametrize("loss", [mse_loss, lambda y, wanted: y.sub_(wanted).square().mean()])
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_shared_frozen_and_penalised_weights_train_as_in_plain_pytorch(backend, loss):
    x, y = torch.randn(2, 40, 3, dtype=torch.float64)
    ours = fk.preset("fc_kan", [3, 4, 3], functions=("bs", "rbf"), dtype=torch.float64)
    next(ours.parameters()).requires_grad_(False)
    plain = copy.deepcopy(ours)

    def penalty(model):
        return list(model.parameters())[-1].square().sum()

    settings = {
        "epochs": 1,
        "batch_size": 10,
        "schedule": "constant",
        "shuffle": False,
        "learning_rate": 2**-7,
    }
    with fk.use_backend(backend):
        Trainer(ours, x, y, loss, penalty=lambda _: penalty(ours), **settings).epoch()
    optimizer = torch.optim.AdamW(plain.parameters(), 2**-7, weight_decay=0)
    for inputs, wanted in zip(x.split(10), y.split(10), strict=True):
        optimizer.zero_grad()
        (mse_loss(plain(inputs), wanted) + penalty(plain)).backward()
        optimizer.step()
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()))


def test_the_squared_error_without_autograd_trains_and_reports_as_with_it():
    x, y, ours = (
        torch.randn(45, 3, dtype=torch.float64),
        torch.randn(45, 2).double(),
        fk.FCKAN([3, 4, 2]).double(),
    )
    other = copy.deepcopy(ours)
    means = [
        Trainer(*run, epochs=1, batch_size=8).epoch()
        for run in ((ours, x, y, mse_loss), (other, x, y, squared))
    ]
    torch.testing.assert_close([means[0], *ours.parameters()], [means[1], *other.parameters()])


def test_a_gradient_hook_runs():
    x, model = torch.randn(8, 2), fk.KAN([2, 2])
    weight = next(model.parameters())
    before = weight.detach().clone()
    weight.register_hook(torch.zeros_like)
    Trainer(model, x, x, mse_loss, epochs=1).epoch()
    assert torch.equal(weight, before)


def test_a_state_dict_resumes_to_the_same_weights():
    x, whole, resumed = torch.randn(50, 2), fk.FCKAN([2, 3, 2]), fk.FCKAN([2, 3, 2])
    first, second = (Trainer(each, x, x, mse_loss, epochs=3, batch_size=7) for each in (whole, resumed))
    first.epoch()
    resumed.load_state_dict(whole.state_dict())
    state = first.state_dict()
    first.epoch(), first.epoch()
    second.load_state_dict(state)
    second.epoch(), second.epoch()
    torch.testing.assert_close(list(resumed.parameters()), list(whole.parameters()), rtol=0, atol=0)
    with pytest.raises(ValueError, match="same model"):
        Trainer(fk.FCKAN([2, 4, 2]), x, x, mse_loss, epochs=3).load_state_dict(state)

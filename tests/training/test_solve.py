import importlib
import math

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.training.solver.condition import Condition

# Most of these stop after a few steps. test_verdict.py checks the warning.
pytestmark = pytest.mark.filterwarnings("ignore::fckan_kernels.training.ConvergenceWarning")

TIMES = torch.linspace(0, 1, 24)[:, None]
START = ([0.0], lambda u, t: u - 1)


def d(u, x):
    return torch.autograd.grad(u.sum(), x, create_graph=True)[0]


def decay(u, t):
    return d(u, t) + u


def curve():
    return fk.KAN([1, 1], spline_order=5)


def mlp(inputs=1, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))


def error(model, expected):
    return float((model(TIMES).detach() - expected).abs().max())


@pytest.mark.parametrize(
    "build",
    [
        lambda: fk.KAN([2, (1, 1), 2], grid_size=2, spline_order=4),
        lambda: fk.FCKAN([2, 3, 2], ("dog", "rbf"), grid_size=1, learn_grid=True),
        lambda: mlp(2, 2),
    ],
    ids=["KAN", "FCKAN", "MLP"],
)
def test_the_jacobian_is_that_of_one_backward_pass_for_each_residual(build):
    model, speed = build().double(), torch.tensor([0.7, 2.0], dtype=torch.float64, requires_grad=True)
    parameters = dict(model.named_parameters())
    direct = next(reversed(parameters.values()))

    def equation(u, x):
        wave = speed[0] * d(d(u[:, 0], x)[:, 0], x)[:, 1] + u[:, 1] ** 2 * direct.sum()
        return torch.stack([wave, (u - model(-x))[:, 0] * speed[1] + model(x.new_zeros(1, 2))[0, 1]], 1)

    condition = Condition("it", torch.rand(3, 2).double(), equation, model, parameters, [speed])
    rows = [
        torch.autograd.grad(each, condition.trained, retain_graph=True, materialize_grads=True)
        for each in condition.residuals().flatten()
    ]
    expected = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    assert condition.per_row
    torch.testing.assert_close(condition.jacobian()[1], expected)


@pytest.mark.parametrize("build", [curve, mlp])
def test_an_equation_is_solved_in_place_and_the_model_is_otherwise_as_it_was(build):
    model = build()
    before = [(p, p.data_ptr()) for p in model.parameters()]
    with torch.no_grad():
        found = fk.solve(model, [(TIMES.numpy(), decay), START], steps=40)
    assert isinstance(found, fk.training.Fit) and found.rmse < 1e-4 and error(model, torch.exp(-TIMES)) < 1e-5
    assert all(p.dtype == torch.float32 and p.data_ptr() == at and p.grad is None for p, at in before)
    assert model.training and "forward" not in vars(model) and torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(("true", "guess"), [(2.0, 0.0), (2e-6, 1e-5), (2e5, 1e4)])
def test_an_unknown_constant_is_found_from_noisy_data(true, guess):
    rate, measured = torch.tensor(guess), torch.exp(-2 * TIMES) + 1e-3 * torch.randn(24, 1)
    conditions = [(TIMES, lambda u, t: d(u, t) + rate * (2 / true) * u), (TIMES, lambda u, t: u - measured)]
    fk.solve(curve(), conditions, constants=[rate], steps=30)
    assert float(rate) == pytest.approx(true, rel=5e-3) and not rate.requires_grad


@pytest.mark.parametrize("size", [1e-6, 1e6])
@pytest.mark.parametrize(
    "build",
    [
        lambda: fk.KAN([1, 2, 1], spline_order=5),
        lambda: fk.FCKAN([1, 2, 1], ("rbf", "dog"), "sum", norm=None),
        mlp,
    ],
)
def test_the_solution_may_be_in_any_units(build, size):
    model = build()
    fk.solve(model, [(TIMES, decay), ([0.0], lambda u, t: u - size)], steps=12)
    assert error(model, size * torch.exp(-TIMES)) < 1e-3 * size


def test_points_off_the_grid_are_followed_but_never_to_a_worse_model():
    model, seconds = curve(), 500 + 100 * TIMES
    fk.solve(model, [(seconds, lambda u, t: 100 * d(u, t) + u), ([500.0], START[1])], steps=12)
    torch.testing.assert_close(model(seconds), torch.exp(-TIMES), atol=1e-4, rtol=0)
    model = curve()
    before = model(seconds).detach()
    assert fk.solve(model, [(seconds, lambda u, t: u - before)], steps=1).rmse < 1e-4
    assert model(seconds).equal(before)


def test_frozen_parameters_stay():
    model = mlp()
    frozen = model[0].weight.requires_grad_(False).clone()
    assert fk.solve(model, [(TIMES, decay), START], steps=10).rmse < 1e-2 and model[0].weight.equal(frozen)


def test_a_model_that_vmap_cannot_run_is_still_solved():
    class Checked(nn.Sequential):
        def forward(self, x):
            assert x.max().item() < 2
            return super().forward(x)

    with pytest.warns(UserWarning, match="vmap"):
        assert fk.solve(Checked(*mlp()), [(TIMES, decay), START], steps=10).rmse < 1e-2


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_torchscript_model_is_solved_and_judged():
    model = torch.jit.script(mlp())
    assert fk.solve(model, [(TIMES, decay), START], steps=20).converged
    assert model(torch.ones(1, 1)).item() == pytest.approx(0.36788, abs=1e-3)


def test_ctrl_c_keeps_the_best_weights():
    model, losses = mlp(), []

    def interrupted(u, t):
        if len(losses) == 20:
            raise KeyboardInterrupt
        losses.append(float((u.detach() - t.detach().sin()).square().mean()))
        return u - t.sin()

    with pytest.raises(KeyboardInterrupt):
        fk.solve(model, [(TIMES, interrupted)])
    kept = float((model(TIMES).detach() - TIMES.sin()).square().mean())
    assert kept == pytest.approx(min(losses), rel=1e-2) and kept < losses[0] / 100


def test_progress_shows_only_on_long_work(monkeypatch, capsys):
    module = importlib.import_module("fckan_kernels.training.solver.solve")
    for seconds, progress, lines in ((math.inf, True, 0), (0, False, 0), (0, True, 2)):
        monkeypatch.setattr(module, "PROGRESS_SECONDS", seconds)
        fk.solve(mlp(), [(TIMES, decay), START], steps=2, progress=progress)
        assert capsys.readouterr().err.count("rmse") == lines


@pytest.mark.parametrize(
    ("rows", "equation", "cause"),
    [
        (24, lambda u, t: u - u.mean(), "mixes rows"),
        (24, lambda u, t: u - 1e-3 * u.roll(1, 0), "mixes rows"),
        (24, lambda u, t: d(u, t).cumsum(0), "mixes rows"),
        (24, lambda u, t: u.square().mean(), "mixes rows"),
        (24, lambda u, t: u[1:] - u[:-1], "mixes rows"),
        (24, lambda u, t: u - t[:, 0], r"use u\[:, 0\]"),
        (2, lambda u, t: u - torch.tensor([0.0, 1.0]), r"use u\[:, 0\]"),
        (24, lambda u, t: u / t, "NaN or inf in 1 rows"),
        (24, lambda u, t: (u * t).abs().sqrt(), "finite derivatives"),
        (24, lambda u, t: torch.autograd.grad(u.sum(), t)[0], "create_graph"),
        (24, lambda u, t: torch.autograd.grad(u.sum(), t)[0] - t, "create_graph"),
        (24, lambda u, t: (u, u), "one real tensor"),
    ],
)
def test_a_faulty_equation_is_named_and_changes_nothing(rows, equation, cause):
    model = mlp()
    before = model(TIMES)
    with pytest.raises((TypeError, ValueError), match=rf"conditions\[1\].*{cause}"):
        fk.solve(model, [START, (TIMES[:rows], equation)])
    assert model(TIMES).equal(before)


@pytest.mark.parametrize(
    ("model", "conditions", "options", "cause"),
    [
        (curve, [], {}, "at least one"),
        (curve, (TIMES, decay), {}, "list of such pairs"),
        (curve, [(torch.rand(5, 2), decay)], {}, r"shape \[rows, 1\]"),
        (curve, [START], {"constants": [1.0]}, "leaf tensor"),
        (curve, [START], {"constants": torch.tensor(1.0)}, "no residual depends"),
        (lambda: nn.Linear(1, 4000), [START], {}, "8,000"),
    ],
)
def test_bad_arguments_are_named(model, conditions, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fk.solve(model(), conditions, **options)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e39), (torch.float16, 1e5)])
def test_a_solution_that_overflows_the_dtype_is_refused(dtype, size):
    model, k = fk.KAN([1, 1], dtype=dtype), torch.ones((), dtype=dtype)
    before = [each.detach().clone() for each in (k, *model.parameters())]
    conditions = [(torch.linspace(0, 1, 20), lambda u, t: u - size * t), ([0.0], lambda u, t: u * 0 + k - 2)]
    with pytest.raises(ValueError, match=rf"{dtype} model.*double"):
        fk.solve(model, conditions, constants=k, steps=5)
    torch.testing.assert_close([k, *model.parameters()], before, rtol=0, atol=0)

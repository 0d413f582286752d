import copy
import math

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN, BSpline
from fckan_kernels.models import PRESETS
from fckan_kernels.training.least_squares import evidence, squared_error
from fckan_kernels.training.least_squares.jacobian import jacobian, trained
from fckan_kernels.training.least_squares.levenberg import Local, minimize
from tests.own_functions import Cauchy, Steps
from tests.symbolic.common import shaken, uniform


class Branching(Cauchy):
    """`torch.func.vmap` cannot run this."""

    def formula(self, u):
        return super().formula(u) if u.numel() and u.abs().max() > 0 else u + 1


MODELS = {
    "a function that branches": lambda: fk.KAN([2, 2, 1], Branching()),
    **{name: lambda name=name: fk.KAN([2, 2, 2], name) for name in BUILT_IN},
    **{name: lambda name=name: fk.preset(name, [3, 3, 2]) for name in PRESETS},
    "own functions": lambda: fk.FCKAN([2, 2, 1], (Steps(), Cauchy())),
    "shared weights": lambda: fk.preset("fc_kan", [3, 3, 1], functions=("bs", "rbf")),
    "products": lambda: fk.KAN([2, (1, 2), 1]),
    "every layer": lambda: fk.FCKAN([2, 2, 2], combine="concat_linear", combine_at="every_layer"),
    "learned grids of two sizes": lambda: fk.KAN([2, 2, 1], grid_size=[3, 6], learn_grid=True),
    "uneven": lambda: fk.KAN([2, 2, 1], BSpline(uneven=True)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_jacobian_is_autograds(name):
    model = shaken(MODELS[name]())
    x = uniform(3, model.in_features)
    y, parameters = model(x), list(trained(model).values())
    rows = [torch.autograd.grad(each, parameters, retain_graph=True) for each in y.flatten()]
    expected = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    outputs, slopes = jacobian(model, x)
    torch.testing.assert_close(outputs, y)
    torch.testing.assert_close(slopes.flatten(0, 1), expected)


@pytest.mark.parametrize("change", ["none", "frozen layer", "hook", "removed edge", "tied layers"])
def test_the_jacobian_is_the_same_by_the_kernel_and_by_vmap(change):
    model, x = shaken(fk.KAN([2, 2, 2])), uniform(5, 2)
    first, second = model.blocks()
    if change == "frozen layer":
        first.requires_grad_(False)
    elif change == "hook":
        model.register_forward_hook(lambda module, arguments, y: y.sin())
    elif change == "removed edge":
        fk.edge(model, 0, 0, 1).remove()
    elif change == "tied layers":
        second.terms[0].weight = first.terms[0].weight
    torch.testing.assert_close(jacobian(model, x), jacobian(torch.nn.Sequential(model), x))


def test_levenberg_marquardt_reaches_the_bottom_of_rosenbrocks_valley():
    def residuals(at):
        return torch.stack([10 * (at[1] - at[0] ** 2), 1 - at[0]])

    def loss(at):
        return float(residuals(at).square().sum())

    def linearize(at):
        slopes = torch.autograd.functional.jacobian(residuals, at)
        return Local(loss(at), slopes.T @ residuals(at), slopes.T @ slopes, loss)

    point, steps = minimize(linearize, torch.tensor([-1.2, 1], dtype=torch.float64), 100)
    torch.testing.assert_close(point, torch.ones_like(point))
    assert steps < 50


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 10))])
def test_trained_pruned_and_refined_it_reaches_3e_5_and_gives_the_formula(seed):
    torch.manual_seed(seed)
    x, test_x = torch.rand(2, 1000, 2) * 2 - 1
    y, test_y = (torch.exp(torch.sin(torch.pi * each[:, :1]) + each[:, 1:] ** 2) for each in (x, test_x))
    model = fk.KAN([2, 5, 1])
    fk.fit(model, x, y, sparsity=1e-3)
    model = fk.prune(model, x)
    fk.fit_grid(model, x)
    fk.refine(model, x, grid_size=20)
    assert fk.fit(model, x, y, steps=20).rmse < 3e-5
    assert [block.out_features for block in model.blocks()] == [1, 1]
    assert (
        model(test_x) - test_y
    ).square().mean().sqrt() < 1e-4  # a few new rows are past the training range
    assert repr(fk.formula(model, x)) == "[exp(x2**2 + sin(pi*x1))]"


def test_on_exact_data_smoothing_costs_no_steps():
    x, ratios = uniform(500, 2), []
    for _ in range(3):
        model = fk.KAN([2, 3, 1], dtype=torch.float64)
        plain, auto = (fk.fit(copy.deepcopy(model), x, x.prod(1), steps=24, smoothing=s) for s in (0, "auto"))
        ratios.append(auto.rmse / plain.rmse)
    assert math.prod(ratios) ** (1 / 3) < 1.3


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (0, 1e-4), (0, 1e5), (1000, 1)])
def test_targets_may_have_any_size(offset, scale):
    x = uniform(300, 2)
    y = offset + scale * torch.exp(x[:, 0] * x[:, 1])
    assert fk.fit(fk.KAN([2, 3, 1], dtype=torch.float64), x, y, steps=60).rmse < 2e-3 * scale


def test_it_fits_an_fc_kan_with_two_outputs_and_reports_the_true_error():
    x = torch.rand(200, 2) * 2 - 1
    y = torch.stack([x[:, 0] * x[:, 1], x[:, 0].sin()], dim=1)
    model = fk.FCKAN([2, 3, 2])
    result = fk.fit(model, x, y, steps=30)
    assert result.rmse < 2e-3 and result.steps <= 30
    assert result.rmse == pytest.approx((model(x) - y).square().mean().sqrt().item(), rel=1e-3)


def test_sparsity_keeps_a_term_of_a_twentieth_and_ends_an_unused_input():
    x = uniform(400, 3)
    model = fk.KAN([3, 1], dtype=torch.float64)
    fk.fit(model, x, x[:, 0] + 0.05 * x[:, 1], sparsity=1e-3)
    with torch.no_grad():
        steps = torch.eye(3, dtype=torch.float64) / 2
        slopes = (model(steps) - model(-steps))[:, 0]
    assert slopes.tolist() == pytest.approx([1, 0.05, 0], abs=1e-6) and slopes[2] == 0


def test_rows_of_weight_zero_do_not_count():
    x = uniform(200, 1)
    spoiled = torch.arange(200) % 2 == 0
    model = fk.KAN([1, 1], dtype=torch.float64)
    fk.fit(model, x, torch.where(spoiled, 50, x[:, 0] ** 2), weights=~spoiled)
    assert (model(x) - x**2).abs().max() < 1e-4


def test_the_result_does_not_depend_on_the_chunks(monkeypatch):
    x, whole = uniform(100, 2), fk.KAN([2, 2, 2], dtype=torch.float64)
    chunked, y = copy.deepcopy(whole), torch.stack([x.prod(1), x.sum(1)], dim=1)
    monkeypatch.setattr(evidence, "CORRECTIONS", 0)  # only a Jacobian that is held whole gets them
    expected = fk.fit(whole, x, y, steps=3)
    monkeypatch.setattr(squared_error, "CHUNK_ELEMENTS", 1000)
    found = fk.fit(chunked, x, y, steps=3)
    torch.testing.assert_close([chunked(x), found.std(x)], [whole(x), expected.std(x)])


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_it_changes_only_the_values_of_trained_parameters(context):
    model, x = fk.KAN([2, 2, 1], dropout=0.5), torch.rand(100, 2)
    frozen = next(model.blocks()).requires_grad_(False)
    parameters, before, state = list(model.parameters()), copy.deepcopy(model), torch.get_rng_state()
    with context():
        assert fk.fit(model, x.numpy(), x.sum(1).numpy(), steps=5, sparsity=1e-4).steps > 0
    assert model.training and torch.get_rng_state().equal(state)
    for new, same, old in zip(model.parameters(), parameters, before.parameters(), strict=True):
        assert new is same and new.dtype == torch.float32 and new.grad is None
        assert new.equal(old) == any(new is each for each in frozen.parameters())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": lambda: fk.KAN([2, 200, 1])}, "4,096 trained parameters .* got 5,601"),
        ({"x": torch.zeros(10, 3)}, r"x to have shape \[rows, 2\]"),
        ({"x": torch.zeros(0, 2)}, "at least one row"),
        ({"y": torch.zeros(9)}, "y to have 10 rows"),
        ({"y": torch.zeros(10, 2)}, r"y to have shape \[rows, 1\]"),
        ({"y": torch.full((10,), torch.nan)}, "y to be finite"),
        ({"weights": -torch.ones(10)}, "weights of at least 0"),
        ({"sparsity": -1}, "sparsity"),
        ({"steps": -1}, "steps"),
        ({"smoothing": "some"}, "smoothing to be 'auto'"),
        ({"smoothing": -1e-3}, "smoothing"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    arguments = {"model": lambda: fk.KAN([2, 1]), "x": torch.zeros(10, 2), "y": torch.zeros(10)} | change
    with pytest.raises(ValueError, match=message):
        fk.fit(arguments.pop("model")(), **arguments)


@pytest.mark.parametrize("power", [1, -1])
def test_targets_are_refused_only_where_their_squares_leave_float64(power):
    x = torch.linspace(-1, 1, 50, dtype=torch.float64)
    assert 0 < fk.fit(fk.KAN([1, 1]).double(), x, x.sin() * 1e140**power).rmse < 1e-3 * 1e140**power
    with pytest.raises(ValueError, match="change its unit"):
        fk.fit(fk.KAN([1, 1]).double(), x, x.sin() * 1e200**power)


@pytest.mark.parametrize(
    ("dtype", "x_scale", "y_scale", "y_shift"),
    [
        (torch.float32, 1, 1e39, 0),
        (torch.float32, 1, 1e-50, 0),
        (torch.float32, 1, 1, 1e10),
        (torch.float32, 1e39, 1, 0),
        (torch.float16, 1, 1e5, 0),
        (torch.bfloat16, 1, 1, 1e4),
    ],
)
@pytest.mark.parametrize("combine", ["sum", "product"])
def test_a_result_that_the_dtype_cannot_hold_is_refused(combine, dtype, x_scale, y_scale, y_shift):
    model, x = fk.FCKAN([1, 1], combine=combine, dtype=dtype), torch.linspace(-1, 1, 50, dtype=torch.float64)
    before, data = copy.deepcopy(model.state_dict()), (x * x_scale, (2 * x).sin() * y_scale + y_shift)
    with pytest.raises(ValueError, match=rf"{dtype} model.*double"):
        fk.fit(model, *data, steps=10)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert fk.fit(model.double(), *data, steps=20).rmse < 0.05 * y_scale

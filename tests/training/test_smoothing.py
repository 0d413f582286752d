"""`fit` chooses its smoothing by evidence, and knows its error."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch

import fckan_kernels as fk
from bench.surrogates import TUNED_ON
from fckan_kernels.functions import BSpline
from tests.symbolic.common import uniform


def law(x):
    return torch.sin(2 * x[:, :1]) * (1 + x[:, 1:2] / 2)


def noisy(rows, inputs=2, noise=0.05):
    x = uniform(rows, inputs)
    return x, law(x) + noise * torch.randn(rows, 1, dtype=x.dtype)


@torch.no_grad()
def error_of(model, x, expected):
    return float((model(x) - expected).square().mean().sqrt())


@pytest.mark.parametrize(
    "build",
    [
        lambda: fk.KAN([4, 3, 1]),
        lambda: fk.KAN([4, 2, 1], BSpline(uneven=True), grid_size=12),
        lambda: fk.KAN([4, 3, 1], "chebyshev"),
        lambda: fk.FCKAN([4, 2, 1]),
        lambda: fk.FCKAN([4, 2, 1], ("rbf", "bs"), "product"),
    ],
)
def test_more_parameters_than_rows_do_not_follow_the_noise(build):
    (x, y), new, model = noisy(100, 4), uniform(500, 4), build().double()
    result = fk.fit(model, x, y, steps=60)
    assert error_of(model, new, law(new)) < 0.05 and result.effective_parameters < 45
    assert float(result.noise) == pytest.approx(0.05, rel=0.3)


def test_no_smoothing_is_plain_least_squares_and_a_number_is_a_fixed_strength():
    x, y = noisy(60, 2)
    model = fk.KAN([2, 1], dtype=torch.float64)
    plain, some, much = (fk.fit(copy.deepcopy(model), x, y, smoothing=each) for each in (0, 1e-5, 1e-2))
    design = torch.autograd.functional.jacobian(
        lambda *values: torch.func.functional_call(
            model, dict(zip(dict(model.named_parameters()), values, strict=True)), x
        )[:, 0],
        tuple(model.parameters()),
    )
    design = torch.cat([each.flatten(1) for each in design], dim=1)
    least = (design @ torch.linalg.lstsq(design, y, driver="gelsd").solution - y).square().mean().sqrt()
    assert plain.rmse == pytest.approx(float(least), rel=0.02) and plain.rmse < some.rmse < much.rmse
    assert plain.effective_parameters > some.effective_parameters > much.effective_parameters


def test_the_standard_errors_of_a_line_are_the_textbooks():
    x = uniform(200, 1)
    y = 2 * x + 1 + 0.1 * torch.randn_like(x)
    result = fk.fit(fk.from_formula("3 * x", x, names=["x"], free=False).double(), x, y)
    design = torch.cat([x, x**0], dim=1)
    noise = ((design @ torch.linalg.lstsq(design, y).solution - y).square().sum() / 198).sqrt()
    expected = noise * ((design @ (design.T @ design).inverse()) * design).sum(1, keepdim=True).sqrt()
    assert float(result.noise) == pytest.approx(float(noise), rel=1e-3)
    torch.testing.assert_close(result.std(x), expected, rtol=0.03, atol=0)


@pytest.mark.parametrize(("rows", "noise"), [(150, 0.05), (800, 0)])
def test_the_error_bars_cover_the_truth_and_grow_away_from_the_data(rows, noise):
    (x, y), new, model = noisy(rows, 2, noise), uniform(500, 2), fk.KAN([2, 2, 1], dtype=torch.float64)
    result = fk.fit(model, x, y, steps=60)
    misses, std = (model(new).detach() - law(new)).abs(), result.std(new)
    assert (misses < 1.96 * std).double().mean() > 0.88 and std.median() < 5 * misses.median()
    for side in (-1, 1):
        away = result.std(side * torch.tensor([[0.5, 0], [1.3, 0], [2, 0], [5, 0], [50, 0]]))[:, 0]
        assert (away.diff() > 0).all()


def test_each_output_has_its_own_noise_in_its_own_units():
    x = uniform(300, 1)
    y = torch.cat(
        [1e4 * (x**2 + 0.2 * torch.randn_like(x)), 1e-3 * (x.exp() + 0.002 * torch.randn_like(x))], 1
    )
    result = fk.fit(fk.KAN([1, 2]), 40 * x.numpy() + 7, y.numpy())
    assert result.noise.tolist() == pytest.approx([2e3, 2e-6], rel=0.15)
    assert result.std(np.full((3, 4, 1), 7)).shape == (3, 4, 2) and result.std([7.0, 8.0]).shape == (2, 2)


def test_weights_are_the_rows_precisions():
    x = uniform(400, 1)
    sigma = torch.where(x > 0, 0.3, 0.01).double()
    result = fk.fit(fk.KAN([1, 1]), x, x**2 + sigma * torch.randn_like(x), weights=sigma**-2)
    precise, vague = result.std([[-0.6], [0.6]])[:, 0]
    assert precise < 0.003 and vague > 5 * precise


@pytest.mark.parametrize("copied", [8, 50])
def test_copies_of_rows_are_not_taken_for_a_lack_of_noise(copied):
    (x, y), new, model = noisy(50), uniform(500, 2), fk.KAN([2, 4, 1]).double()
    result = fk.fit(model, torch.cat([x, x[:copied]]), torch.cat([y, y[:copied]]))
    assert float(result.noise) == pytest.approx(0.05, rel=0.4) and error_of(model, new, law(new)) < 0.06


def test_a_lookup_table_that_repeats_many_times_is_fitted_exactly():
    x = torch.cartesian_prod(*[torch.arange(2.0)] * 3).repeat(20, 1)
    assert fk.fit(fk.KAN([3, 5, 1]), x, x.sum(1) % 2).rmse < 1e-5


def test_a_fast_wave_is_not_taken_for_noise():
    x, new = uniform(300, 1), 0.95 * uniform(300, 1)
    model = fk.KAN([1, 1], grid_size=80, dtype=torch.float64)
    fk.fit(model, x, (30 * x).sin() + 0.05 * torch.randn_like(x))
    assert error_of(model, new, (30 * new).sin()) < 0.05


@pytest.mark.parametrize(("rows", "build"), [(20, fk.KAN), (200, fk.KAN), (60, fk.FCKAN)])
def test_pure_noise_gives_the_mean(rows, build):
    x, y, model = uniform(rows, 3), 5 + torch.randn(rows, dtype=torch.float64), build([3, 3, 1]).double()
    result = fk.fit(model, x, y, steps=30)
    assert error_of(model, uniform(300, 3), y.mean()) < rows**-0.5
    assert float(result.noise) == pytest.approx(float(y.std()), rel=0.15)
    assert fk.fit(model, x, x[:, 0] ** 2, steps=30).rmse < 0.01  # the model has kept its curves


def test_a_weak_signal_is_kept_beside_an_output_of_pure_noise():
    x, new, model = uniform(400, 1), uniform(300, 1), fk.KAN([1, 2, 2], dtype=torch.float64)
    y = torch.cat([0.6 * x, 0 * x], 1) + torch.randn(400, 2, dtype=x.dtype)
    fk.fit(model, x, y, steps=30)
    assert error_of(model, new, torch.cat([0.6 * new, 0 * new], 1)) < 0.12


def test_a_shape_that_the_model_cannot_draw_is_misfit_and_not_noise():
    x, new, model = uniform(1000, 2), uniform(500, 2), fk.KAN([2, 1], dtype=torch.float64)
    y, expected = (each[:, :1] + 0.15 * each.prod(1, keepdim=True) for each in (x, new))
    result = fk.fit(model, x, y + 0.07 * torch.randn_like(y), steps=20)
    assert float(result.noise.hypot(result.misfit)) == pytest.approx(math.hypot(0.07, 0.05), rel=0.05)
    assert float(result.noise) == pytest.approx(0.07, rel=0.1)
    assert ((model(new) - expected).abs() < 1.96 * result.std(new)).double().mean() > 0.9


def test_the_error_bars_cover_a_misfit_that_neighbours_in_six_dimensions_hardly_share():
    (x, y), (new, expected) = (TUNED_ON["Hartmann-6"].rows(count, seed=count) for count in (1400, 500))
    result = fk.fit(model := fk.KAN([6, 4, 1]).double(), x, y, steps=70)
    misses = model(torch.tensor(new)).detach()[:, 0] - torch.tensor(expected)
    assert (misses.abs() < 1.96 * result.std(new)[:, 0]).double().mean() > 0.88


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_error_bars_cover_the_rounding_of_the_models_dtype(dtype):
    x, new, model = uniform(200, 1).to(dtype), 0.9 * uniform(300, 1), fk.KAN([1, 1], dtype=dtype)
    result, new = fk.fit(model, x, x.double() ** 2, steps=30), new.to(dtype)
    assert 0.88 < ((model(new) - new.double() ** 2).abs() < 1.96 * result.std(new)).double().mean() < 1


def test_an_overfitted_model_is_smoothed():
    (x, y), new, model = noisy(120), uniform(500, 2), fk.KAN([2, 3, 1], dtype=torch.float64)
    plain = fk.fit(model, x, y, smoothing=0, steps=60)
    smoothed = fk.fit(model, x, y)
    assert smoothed.rmse > plain.rmse and error_of(model, new, law(new)) < 0.05


def test_the_result_says_whether_it_converged_and_still_unpacks_and_pickles():
    x, y = noisy(100)
    short, full = (fk.fit(fk.KAN([2, 2, 1]), x, y, steps=steps) for steps in (3, 200))
    assert not short.converged and "raise steps" in short.reason and full.converged
    assert full.log_evidence > short.log_evidence
    rmse, steps = stored = pickle.loads(pickle.dumps(full))
    assert (rmse, steps) == (full.rmse, full.steps) and stored.std(x).equal(full.std(x))


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_too_few_rows_for_a_narrow_bump_do_not_make_it_worse_than_the_mean(combine):
    x, new, model = uniform(40, 5), uniform(1000, 5), fk.FCKAN([5, 3, 1], combine=combine).double()
    y, expected = ((-3 * (each - 0.3).square().sum(1, keepdim=True)).exp().sqrt() for each in (x, new))
    fk.fit(model, x, y, steps=60)
    assert error_of(model, new, expected) <= float((expected - y.mean()).square().mean().sqrt()) + 1e-9


def test_a_large_table_is_fitted_on_all_of_its_rows():
    x, new, model = uniform(8000, 1), uniform(300, 1), fk.KAN([1, 1], dtype=torch.float64)
    result = fk.fit(model, x, x**2 + 0.3 * torch.randn_like(x), steps=20)
    assert error_of(model, new, new**2) < 0.012 and float(result.std(new).mean()) < 0.01


def test_a_fit_that_passes_through_every_row_is_not_drawn_to_the_mean_for_that():
    circuit = TUNED_ON["OTL circuit"]
    (x, y), (new, expected) = circuit.rows(50, seed=5), map(torch.tensor, circuit.rows(500))
    torch.manual_seed(5)
    result = fk.fit(model := fk.KAN([6, 5, 1]).double(), x, y)
    assert result.rmse < 0.01 * y.std() and error_of(model, new, expected[:, None]) < 0.03 * y.std()


def test_a_fit_that_is_exact_to_rounding_has_converged():
    x = torch.rand(100, 2, dtype=torch.float64)
    model = fk.from_formula("1.2 * sin(1.7 * a) * exp(0.8 * b)", x, names=["a", "b"]).double()
    result = fk.fit(model, x, (2 * x[:, 0]).sin() * x[:, 1].exp(), steps=40)
    assert result.converged and result.rmse < 1e-14


def test_a_model_that_was_made_in_inference_mode_is_fitted():
    with torch.inference_mode():
        model, x = fk.KAN([1, 2, 1]), 300 + torch.rand(50, 1)
        result = fk.fit(model, x, (x - 300).exp(), steps=10)
        assert result.rmse < 0.01 and result.std(x).max() < 0.1

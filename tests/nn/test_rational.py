from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import func, nn
from torch.autograd import gradcheck, gradgradcheck

import fckan_kernels as fk
from tests.compat.layers import BACKENDS, assert_near, device_of, outputs_and_gradients

F64 = torch.float64


def rational(*arguments, **options):
    return fk.KANActivation(*arguments, function="rational", **options)


def trained(*arguments, **options):
    activation = rational(*arguments, **options)
    for weight in activation.parameters():
        nn.init.normal_(weight)
    return activation


def by_formula(activation, x):
    powers = x[..., None] ** torch.arange(6, device=x.device)
    denominator = activation.denominator.repeat_interleave(x.shape[-1] // activation.groups, 0)
    return (activation.numerator * powers).sum(-1) / (1 + (denominator * powers[..., 1:5]).abs().sum(-1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_its_outputs_and_gradients_are_those_of_the_formula(backend):
    activation = trained(12, 4, device=device_of(backend), dtype=F64)
    x = 3 * torch.randn(2, 5, 12).to(activation.numerator)
    assert {name: each.shape for name, each in activation.named_parameters()} == {
        "numerator": (1, 6),
        "denominator": (4, 4),
    }
    with fk.use_backend(backend):
        found = outputs_and_gradients(activation, x)
    assert_near(found, outputs_and_gradients(activation, x, lambda x: by_formula(activation, x)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_signed_form_gives_what_kat_group_torch_recorded(backend):
    kat = load_file(Path(__file__).parents[1] / "models/golden/kat.safetensors", device_of(backend))
    activation = rational(12, 4, signed=True, device=device_of(backend), dtype=F64)
    for name, weight in activation.named_parameters():
        weight.data = kat[f"state/weight_{name}"].double()
    x = kat["x"].double().requires_grad_()
    with fk.use_backend(backend):
        y = activation(x)
    assert_near([y, *torch.autograd.grad(y, x, kat["grad_y"].double())], [kat["y"], kat["grad_x"]])


def test_a_state_of_the_other_form_is_refused():
    with pytest.raises(RuntimeError, match="signed=False, got True"):
        rational(4).load_state_dict(rational(4, signed=True).state_dict())


def test_it_starts_close_to_gelu_and_every_weight_can_train():
    activation, t = trained(6, 3), torch.linspace(-4, 4, 801)
    activation.reset_parameters()
    assert (activation.curves(t) - nn.functional.gelu(t)[:, None]).abs().max() < 0.012
    assert all(grad.all() for grad in outputs_and_gradients(activation, torch.randn(9, 6))[2:])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_it_is_right_up_to_the_largest_half_precision_number(backend, dtype):
    activation = rational(4, 2, device=device_of(backend))
    sizes = torch.finfo(dtype).max ** torch.linspace(0.25, 1, 4, dtype=F64, device=device_of(backend))
    x = torch.stack([sizes, -sizes]).to(dtype).requires_grad_()
    with fk.use_backend(backend):
        y = activation(x)
    wide = x.detach().double().requires_grad_()
    exact = by_formula(activation, wide)
    found = y, *torch.autograd.grad(y, x, torch.ones_like(y))
    for ours, theirs in zip(found, (exact, *torch.autograd.grad(exact.sum(), wide)), strict=True):
        torch.testing.assert_close(ours, theirs.to(dtype))


@pytest.mark.parametrize("backend", BACKENDS)
def test_its_derivatives_match_finite_differences(backend):
    activation = trained(4, 2, device=device_of(backend), dtype=F64)
    inputs = (torch.randn(3, 4).to(activation.numerator).requires_grad_(), *activation.parameters())

    def run(x, numerator, denominator):
        return func.functional_call(activation, {"numerator": numerator, "denominator": denominator}, x)

    with fk.use_backend(backend):
        assert gradcheck(run, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
        assert gradgradcheck(run, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


def test_it_compiles_whole():
    activation, x = trained(4, 2, dtype=F64), torch.randn(2, 3, 4, dtype=F64)
    compiled = torch.compile(activation, fullgraph=True, backend="aot_eager")
    assert_near(outputs_and_gradients(activation, x, compiled), outputs_and_gradients(activation, x))


def test_it_gets_no_weight_decay():
    assert [len(group["params"]) for group in fk.param_groups(rational(8))] == [0, 2]


def test_a_plot_shows_each_group_beside_gelu():
    pytest.importorskip("matplotlib")
    activation = trained(6, 2)
    *groups, dashed = fk.plot(activation, torch.randn(9, 6)).axes[0].lines
    drawn = torch.stack([torch.as_tensor(line.get_ydata()) for line in groups], 1)
    assert dashed.get_label() == "GELU"
    assert_near(drawn, activation.curves(torch.as_tensor(dashed.get_xdata()).float()), 1e-5)


class Derived(fk.KANActivation):
    pass


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda: rational(10, 4), ValueError, "divisible by groups=4, got 10"),
        (lambda: rational(8, base=nn.GELU()), TypeError, "no base for a rational curve"),
        (lambda: rational(8, grid_size=5), TypeError, "no grid_size for a rational curve"),
        (lambda: rational(8)(torch.ones(8, 3)), ValueError, r"8 features .* shape \[8, 3\]"),
        (lambda: fk.KANActivation(8, function="rbf"), ValueError, "one of 'bs', 'rational', got 'rbf'"),
        (lambda: Derived(8, function="rational"), TypeError, "derive Derived from RationalActivation"),
    ],
)
def test_bad_input_is_named(run, error, message):
    with pytest.raises(error, match=message):
        run()

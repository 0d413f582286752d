import pytest
import torch

from .harness import BF16, F16, F32, F64, assert_same_bits, label, large

SMALL = (19, 3, 37)  # rows, groups, features in a group


def make(shape=SMALL, dtype=F32):
    """`x`, the numerator, the denominator and the incoming gradient."""
    *rows, groups, width = shape
    x, grad_output = (2 * torch.randn(2, *rows, groups * width, dtype=F64)).to(dtype)
    return x, torch.randn(1, 6).to(dtype), torch.randn(groups, 4).to(dtype), grad_output


def run(method, x, numerator, denominator, grad_output, signed=False, needs=(True, True), **options):
    y = method("rational.forward", x, numerator, denominator, signed, **options)
    return y + method("rational.backward", grad_output, x, numerator, denominator, signed, *needs, **options)


@pytest.mark.parametrize(
    "shape",
    [SMALL, (0, 2, 3), (1, 1), (2, 3, 2, 5), (33, 21, 1), large((700, 150, 2)), large((700, 2, 96))],
    ids=label,
)
def test_every_size_class_matches(target, shape):
    run(target.check, *make(shape))


@pytest.mark.parametrize("dtype", [F64, BF16, F16], ids=label)
def test_every_dtype_matches(target, dtype):
    run(target.check, *make(dtype=dtype))


@pytest.mark.parametrize("dtype", [F32, F64], ids=label)
def test_signed_powers_match(target, dtype):
    x, numerator, denominator, grad_output = make(dtype=dtype)
    x[0, :2], denominator[:, ::2] = 0, 0.01 * denominator[:, ::2]  # small odd powers make no pole
    run(target.check, x, numerator, denominator, grad_output, signed=True)


@pytest.mark.parametrize("needs", [(True, False), (False, True)], ids=label)
@pytest.mark.parametrize("width", [1, 37])
def test_only_the_needed_gradients_come_back(target, width, needs):
    run(target.check, *make((19, 3, width)), needs=needs)


@pytest.mark.parametrize("layout", ["transposed", "misaligned", "expanded"])
def test_any_strides_match(target, layout):
    run(target.check, *make((2, 5, 3, 7)), layout=layout)


def test_an_absolute_value_has_no_slope_at_zero(target):
    x, numerator, denominator, grad_output = make()
    x[:, ::2], x[0, ::2], denominator[0], denominator[1, 2] = 0.0, -0.0, 0, 0
    grad_denominator = run(target.check, x, numerator, denominator, grad_output)[-1]
    assert torch.equal(grad_denominator == 0, denominator == 0)


@pytest.mark.parametrize("size", [6e4, 1e9, 1e25])
def test_huge_inputs_match(target, size):
    x, *rest = make((4, 2, 3))
    assert all(each.isfinite().all() for each in run(target.check, size * x, *rest))


def test_a_nan_stays_in_its_place(target):
    x, *rest = make()
    x[2, 4] = torch.nan
    y, grad_x, *_ = run(target.call, x, *rest)
    assert y.isnan().nonzero().tolist() == grad_x.isnan().nonzero().tolist() == [[2, 4]]


@pytest.mark.parametrize("shape", [large((700, 2, 96))], ids=label)
def test_results_repeat_bit_for_bit(target, shape):
    tensors = make(shape)
    assert_same_bits(run(target.call, *tensors), run(target.call, *tensors))

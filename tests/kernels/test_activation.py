import pytest
import torch

from fckan_kernels.functions import BSpline

from .harness import BF16, F32, F64, assert_same_bits, label, large
from .test_contraction import make_grid

CUBIC, SMALL = BSpline(), (19, 3, 37)  # rows, groups, features in a group


def make(target, function=CUBIC, shape=SMALL, dtype=F32):
    """`x`, the offset, the weight, the grid and the incoming gradient."""
    target.require("activation", function)
    rows, groups, width = shape
    x, offset, grad_output = (2 * torch.randn(3, rows, groups * width, dtype=F64)).to(dtype)
    weight = torch.randn(groups, function.coefficients, dtype=F64).to(dtype)
    return x, offset, weight, make_grid(function, groups, dtype), grad_output


def run(method, x, offset, weight, grid, grad_output, function=CUBIC, needs=(True, True), **options):
    y = method("activation.forward", x, offset, weight, grid, function, **options)
    return y + method("activation.backward", grad_output, x, weight, grid, function, *needs, **options)


@pytest.mark.parametrize(
    "shape",
    [
        SMALL,
        (0, 2, 3),
        (1, 1, 1),
        (1, 70, 1),
        (33, 21, 1),
        (300, 5, 3),
        large((700, 150, 2)),
        large((700, 2, 96)),
    ],
    ids=label,
)
def test_every_size_class_matches(target, shape):
    run(target.check, *make(target, shape=shape))


@pytest.mark.parametrize("dtype", [F32, F64], ids=label)
@pytest.mark.parametrize(("size", "order"), [(5, 3), (1, 1), (4, 2), (9, 4), (3, 8), (100, 3)])
def test_every_grid_matches(target, size, order, dtype):
    function = BSpline(size, order)
    run(target.check, *make(target, function, (19, 2, 5), dtype), function)


def test_half_precision_matches(target):
    run(target.check, *make(target, dtype=BF16))


@pytest.mark.parametrize("needs", [(True, False), (False, True)], ids=label)
@pytest.mark.parametrize("width", [1, 37])
def test_only_the_needed_gradients_come_back(target, width, needs):
    run(target.check, *make(target, shape=(19, 3, width)), needs=needs)


@pytest.mark.parametrize("layout", ["transposed", "misaligned", "expanded"])
def test_any_strides_match(target, layout):
    run(target.check, *make(target), layout=layout)


def test_the_curve_is_zero_off_the_grid_and_keeps_a_nan(target):
    x, offset, *rest = make(target)
    x[0, :5] = torch.tensor([1e30, -1e30, torch.inf, -torch.inf, torch.nan])
    y, grad_x, _ = run(target.call, x, offset, *rest)
    assert torch.equal(y[0, :4], offset[0, :4]) and not grad_x[0, :4].any()
    assert y.isnan().nonzero().tolist() == [[0, 4]]


@pytest.mark.parametrize("shape", [large((700, 2, 96))], ids=label)
def test_results_repeat_bit_for_bit(target, shape):
    tensors = make(target, shape=shape)
    assert_same_bits(run(target.call, *tensors), run(target.call, *tensors))

from dataclasses import dataclass, replace

import pytest
import torch

from fckan_kernels.functions import (
    GELU,
    RBF,
    RSWAF,
    Basis,
    BSpline,
    Chebyshev,
    Fourier,
    GridBasis,
    Legendre,
    ReLUBump,
    SiLU,
)

from .harness import BF16, F16, F32, F64, assert_same_bits, label, large

BASES = {
    "bs": BSpline(),
    "bs_uneven": BSpline(uneven=True),
    "relu": ReLUBump(),
    "relu_uneven": ReLUBump(uneven=True),
    "rbf": RBF(),
    "rswaf": RSWAF(),
    "chebyshev": Chebyshev(),
    "legendre": Legendre(),
    "fourier": Fourier(),
    "base": SiLU(),
    "gelu": GELU(),
}
LARGE_GRIDS = {"bs_fine": BSpline(300), "relu_fine_uneven": ReLUBump(300, uneven=True)}
SMALL = (19, 7, 5)  # rows, inputs, outputs


@dataclass
class Case:
    function: Basis
    x: torch.Tensor
    factor: torch.Tensor | None
    weight: torch.Tensor | None
    base_weight: torch.Tensor | None
    bias: torch.Tensor | None
    grid: torch.Tensor | None
    grad_output: torch.Tensor
    derivative: int = 0

    def forward(self):
        tensors = (self.x, self.factor, self.weight, self.base_weight, self.bias, self.grid)
        return "contraction.forward", *tensors, self.function, self.derivative, self.grad_output.dtype

    def backward(self, need_input=True, need_weights=True):
        tensors = (self.grad_output, self.x, self.factor, self.weight, self.base_weight, self.grid)
        return "contraction.backward", *tensors, self.function, self.derivative, need_input, need_weights

    def check(self, target, **options):
        return target.check(*self.forward(), **options) + target.check(*self.backward(), **options)

    def call(self, target):
        return target.call(*self.forward()) + target.call(*self.backward())


def make_grid(function, inputs, dtype):
    if not isinstance(function, GridBasis):
        return None
    grid = function.grid_over(torch.tensor([-2.0, 1.0], dtype=F64) + torch.rand(inputs, 2, dtype=F64))
    if getattr(function, "uneven", False):
        grid = grid + (grid[:, 1:2] - grid[:, :1]) * 0.8 * torch.rand_like(grid)
    return grid.to(torch.promote_types(dtype, F32))


def make(function, shape=SMALL, dtype=F32):
    rows, inputs, outputs = shape

    def draw(*size):
        return torch.randn(size, dtype=F64).to(dtype)

    weight = None if type(function) in (SiLU, GELU) else draw(inputs, function.coefficients, outputs)
    x, grid = 1.5 * draw(rows, inputs), make_grid(function, inputs, dtype)
    return Case(function, x, None, weight, draw(inputs, outputs), draw(outputs), grid, draw(rows, outputs))


@pytest.mark.parametrize("dtype", [F32, F64], ids=label)
@pytest.mark.parametrize("name", BASES)
def test_every_basis_matches_the_reference(target, name, dtype):
    make(BASES[name], dtype=dtype).check(target)


@pytest.mark.parametrize(
    ("function", "shape", "derivative"),
    [
        (BSpline(), SMALL, 0),
        (BSpline(), (1, 21, 5), 0),
        (BSpline(300), (5, 2, 3), 0),
        (RBF(), SMALL, 2),
        large(RBF(), (130, 230, 520), 0),
    ],
    ids=["dense", "one_row", "local", "derivative", "wide"],
)
def test_the_base_term_may_be_gelu(target, function, shape, derivative):
    case = make(function.with_base("gelu"), shape)
    replace(case, derivative=derivative, factor=case.x if derivative else None).check(target)


@pytest.mark.parametrize("shape", [large((301, 37, 67)), large((1031, 3, 2))], ids=label)
@pytest.mark.parametrize("name", [name for name in BASES if name not in ("bs", "rbf")])
def test_every_basis_matches_on_many_rows(target, name, shape):
    make(BASES[name], shape).check(target)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (1, 21, 67),
        (3, 70, 1),
        (150, 2, 17),
        large((2, 33, 301)),
        large((64, 784, 64)),
        large((67, 131, 10)),
        large((4099, 8, 8)),
        large((2051, 1, 16)),
        large((1500, 17, 1)),
        large((523, 45, 131)),
        large((263, 139, 531)),
    ],
    ids=label,
)
@pytest.mark.parametrize("name", ["bs", "rbf"])
def test_every_size_class_matches(target, name, shape):
    make(BASES[name], shape).check(target)


@pytest.mark.parametrize("uneven", [False, True], ids=["even", "uneven"])
@pytest.mark.parametrize(
    ("kind", "order"),
    [*((BSpline, order) for order in (1, 2, 4, 5, 6, 7, 8)), (ReLUBump, 1), (ReLUBump, 8)],
)
def test_every_order_matches(target, kind, order, uneven):
    make(kind(4, order, uneven=uneven)).check(target)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (BSpline(1, 1), SMALL),
        (BSpline(100), (9, 3, 5)),
        (BSpline(300, uneven=True), (9, 2, 3)),
        (RBF(1, 1), SMALL),
        (Chebyshev(1), SMALL),
        (Fourier(1), SMALL),
        large(BSpline(100), (517, 19, 67)),
        large(BSpline(1000, 5, uneven=True), (131, 5, 19)),
        large(BSpline(10_000), (37, 3, 5)),
        large(ReLUBump(1000), (67, 5, 131)),
        large(RBF(1000), (37, 5, 19)),
        large(RSWAF(50, width=0.7), (37, 5, 19)),
        large(Chebyshev(256), SMALL),
        large(Legendre(41), SMALL),
        large(Fourier(256), SMALL),
    ],
    ids=lambda value: f"{value.name}{value.coefficients}" if isinstance(value, Basis) else label(value),
)
def test_few_and_many_coefficients_match(target, function, shape):
    make(function, shape).check(target)


@pytest.mark.parametrize("shape", [SMALL, large((263, 139, 531))], ids=label)
@pytest.mark.parametrize(
    ("stored", "result"), [(BF16, BF16), (F16, F16), (F32, BF16), (F32, F16), (F32, F64)], ids=label
)
def test_half_and_mixed_dtypes_match(target, stored, result, shape):
    case = make(BSpline(), shape, stored)
    replace(case, grad_output=case.grad_output.to(result)).check(target, precision=result)


def test_each_gradient_has_the_dtype_of_its_own_tensor(target):
    case = make(RBF())
    replace(case, x=case.x.to(BF16), base_weight=case.base_weight.to(F16), bias=case.bias.double()).check(
        target
    )


@pytest.mark.parametrize("derivative", range(5))
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (BSpline(), SMALL, F32),
        (BSpline(4, 5, uneven=True), SMALL, F64),
        (SiLU(), SMALL, F64),
        (GELU(), SMALL, F64),
        large(BSpline(3, 5), (1031, 2, 16), F32),
    ],
    ids=["bs", "bs_uneven", "base", "gelu", "bs_many_rows"],
)
def test_derivatives_with_a_factor_match(target, function, shape, dtype, derivative):
    case = make(function, shape, dtype)
    replace(case, factor=torch.randn_like(case.x), derivative=derivative).check(target)


@pytest.mark.parametrize(
    ("size", "shape", "dtype"),
    [(5, SMALL, F16), (300, (9, 2, 3), F32), large(5, (263, 139, 531), F32)],
    ids=label,
)
def test_derivatives_match_in_half_precision_on_large_grids_and_in_wide_layers(target, size, shape, dtype):
    case = make(BSpline(size), shape, dtype)
    replace(case, factor=torch.randn_like(case.x), derivative=1).check(target)


@pytest.mark.parametrize("shape", [SMALL, large((263, 139, 531))], ids=label)
def test_absent_parts_are_left_out(target, shape):
    replace(make(BSpline(), shape), base_weight=None, bias=None, derivative=1).check(target)


@pytest.mark.parametrize("needs", [(True, False), (False, True), (False, False)], ids=label)
@pytest.mark.parametrize("name", ["bs", "rbf"])
def test_only_the_needed_gradients_come_back(target, name, needs):
    target.check(*make(BASES[name]).backward(*needs))


@pytest.mark.parametrize("layout", ["transposed", "sliced", "misaligned", "expanded"])
@pytest.mark.parametrize("name", ["bs", "rbf"])
def test_any_strides_match(target, name, layout):
    make(BASES[name], (19, 16, 16)).check(target, layout=layout)


@pytest.mark.parametrize("name", ["bs", "rbf", "base"])
def test_an_empty_batch_gives_zero_gradients(target, name):
    make(BASES[name], (0, 7, 5)).check(target)


@pytest.mark.parametrize("name", [*BASES, *map(large, LARGE_GRIDS)])
def test_a_nan_fills_its_own_row_and_no_other(target, name):
    case = make((BASES | LARGE_GRIDS)[name])
    if case.weight is not None:
        case.base_weight = None  # SiLU would carry the NaN for a basis that dropped it
    clean = case.call(target)
    case.x[4, 2] = torch.nan
    y, slope, *_ = case.call(target)
    others = torch.arange(len(y)) != 4
    assert y[4].isnan().all()
    assert_same_bits([y[others], slope[others]], [clean[0][others], clean[1][others]])


@pytest.mark.parametrize("name", [*(name for name in BASES if name != "fourier"), *map(large, LARGE_GRIDS)])
def test_huge_inputs_match(target, name):
    case = make((BASES | LARGE_GRIDS)[name])
    if case.weight is not None:
        case.base_weight = None  # SiLU does not decay, and would hide everything else
    case.x[:6, 1] = torch.tensor([1e30, -1e30, 1e10, -1e10, 100, -100])
    case.check(target)


@pytest.mark.parametrize("uneven", [False, True], ids=["even", "uneven"])
@pytest.mark.parametrize(("order", "derivative"), [(1, 0), (3, 0), (3, 2)])
def test_inputs_on_knots_belong_to_the_interval_on_their_right(target, order, derivative, uneven):
    function = BSpline(4, order, (-1, 1), uneven=uneven)
    case = replace(make(function), grid=function.initial_grid(SMALL[1]).float(), derivative=derivative)
    case.x = torch.randint(-6, 7, case.x.shape) / 2
    case.check(target)


@pytest.mark.parametrize("name", ["bs_uneven", "relu_uneven"])
def test_repeated_and_nearly_equal_knots_match(target, name):
    case = make(BASES[name])
    case.grid[0, 4:7] = case.grid[0, 4]
    case.grid[1, 5] = case.grid[1, 4] + 1e-6
    case.grid[2] = 0.25
    case.x[0, :3] = case.grid[:3, 4]
    case.check(target)


@pytest.mark.parametrize("shape", [large((4099, 8, 8)), large((64, 784, 64))], ids=label)
@pytest.mark.parametrize("name", ["bs", "rbf"])
def test_results_repeat_bit_for_bit(target, name, shape):
    case = make(BASES[name], shape)
    assert_same_bits(case.call(target), case.call(target))

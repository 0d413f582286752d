from dataclasses import dataclass, replace

import pytest
import torch

from fckan_kernels.functions import Wavelet, resolve

from .harness import BF16, F16, F32, F64, assert_same_bits, label, large

WAVELETS = ["dog", "mexican_hat", "morlet", "shannon", "meyer"]
SMALL = (19, 7, 5)  # rows, inputs, outputs


@dataclass
class Case:
    function: Wavelet
    x: torch.Tensor
    weight: torch.Tensor
    scale: torch.Tensor
    translation: torch.Tensor
    bias: torch.Tensor | None
    grad_output: torch.Tensor
    derived: tuple = ()  # the factor and the derivative

    def forward(self):
        tensors = (self.x, self.weight, self.scale, self.translation, self.bias)
        return "edge_sum.forward", *tensors, self.function, self.grad_output.dtype, *self.derived

    def backward(self, need_input=True, need_weights=True):
        tensors = (self.grad_output, self.x, self.weight, self.scale, self.translation)
        return "edge_sum.backward", *tensors, self.function, need_input, need_weights, *self.derived

    def check(self, target, **options):
        return target.check(*self.forward(), **options) + target.check(*self.backward(), **options)

    def call(self, target):
        return target.call(*self.forward()) + target.call(*self.backward())


def make(name, shape=SMALL, dtype=F32):
    rows, inputs, outputs = shape

    def draw(*size):
        return torch.randn(size, dtype=F64).to(dtype)

    weight, spread, translation = draw(3, inputs, outputs)
    scale = spread + 0.4 * spread.sign()
    return Case(
        resolve(name), draw(rows, inputs), weight, scale, translation, draw(outputs), draw(rows, outputs)
    )


@pytest.mark.parametrize(
    ("shape", "dtype"), [(SMALL, F32), (SMALL, F64), large((131, 37, 67), F32)], ids=label
)
@pytest.mark.parametrize("name", WAVELETS)
def test_every_wavelet_matches_the_reference(target, name, shape, dtype):
    make(name, shape, dtype).check(target)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (1, 21, 67),
        (3, 70, 1),
        (70, 2, 17),
        large((2, 33, 301)),
        large((64, 784, 64)),
        large((67, 131, 10)),
        large((4099, 8, 8)),
        large((2051, 1, 16)),
        large((1500, 17, 1)),
        large((263, 75, 259)),
    ],
    ids=label,
)
def test_every_size_class_matches(target, shape):
    make("dog", shape).check(target)


@pytest.mark.parametrize("shape", [SMALL, large((131, 37, 67))], ids=label)
@pytest.mark.parametrize(("stored", "result"), [(BF16, BF16), (F16, F16), (F32, BF16), (F32, F64)], ids=label)
def test_half_and_mixed_dtypes_match(target, stored, result, shape):
    case = make("dog", shape, stored)
    replace(case, grad_output=case.grad_output.to(result)).check(target)


def test_each_gradient_has_the_dtype_of_its_own_tensor(target):
    case = make("dog")
    replace(case, x=case.x.to(BF16), weight=case.weight.to(F16), bias=None).check(target)


@pytest.mark.parametrize("needs", [(True, False), (False, True), (False, False)], ids=label)
def test_only_the_needed_gradients_come_back(target, needs):
    target.check(*make("dog").backward(*needs))


@pytest.mark.parametrize("layout", ["transposed", "sliced", "misaligned", "expanded"])
def test_any_strides_match(target, layout):
    make("dog", (19, 16, 16)).check(target, layout=layout)


def test_an_empty_batch_gives_zero_gradients(target):
    make("dog", (0, 7, 5)).check(target)


@pytest.mark.parametrize("name", WAVELETS)
def test_a_nan_fills_its_own_row_and_no_other(target, name):
    case = make(name)
    clean = case.call(target)
    case.x[4, 2] = torch.nan
    y, grad_x, *_ = case.call(target)
    others = torch.arange(len(y)) != 4
    assert y[4].isnan().all()
    assert_same_bits([y[others], grad_x[others]], [clean[0][others], clean[1][others]])


@pytest.mark.parametrize("name", WAVELETS)
def test_inputs_beyond_the_reach_have_no_gradient(target, name):
    case = make(name)
    case.x[:, 1] = 1e30 * case.x[:, 1].sign()
    _, grad_x, _, grad_scale, grad_translation = case.check(target)
    assert not grad_x[:, 1].any() and not grad_scale[1].any() and not grad_translation[1].any()


@pytest.mark.parametrize("dtype", [F32, F64], ids=label)
@pytest.mark.parametrize("name", WAVELETS)
def test_scales_below_the_floor_act_as_the_floor_and_have_no_gradient(target, name, dtype):
    case = make(name, dtype=dtype)
    case.scale[3] = torch.tensor([0.0, -0.0, 1e-7, -1e-7, -9e-5])
    case.translation[3] = 0
    case.x[:, 3] *= 1e-4
    assert not case.check(target)[3][3].any()


@pytest.mark.parametrize("name", WAVELETS)
def test_inputs_at_and_near_the_centre_match(target, name):
    case = make(name)
    case.translation.zero_()
    case.x *= torch.logspace(-6, 0, SMALL[0])[:, None]
    case.x[0] = 0
    case.check(target)


@pytest.mark.parametrize("shape", [large((4099, 8, 8)), large((64, 784, 64))], ids=label)
def test_results_repeat_bit_for_bit(target, shape):
    case = make("dog", shape)
    assert_same_bits(case.call(target), case.call(target))

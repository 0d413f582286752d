import pytest
import torch

from fckan_kernels.functions.combiners import ELEMENTWISE

from .harness import BF16, F16, F32, F64, assert_same_bits, label, large

SMALL = (19, 5)  # rows, outputs


def make(name, count=2, shape=SMALL, dtype=F32, stored=None):
    """The branches, the coefficients, the bias and the incoming gradient."""
    *branches, grad_output = torch.randn(count + 1, *shape, dtype=F64).to(dtype)
    weights = torch.randn(4, shape[1], dtype=F64).to(stored or dtype)
    return branches, weights[:3] if name == "learned" else None, weights[3], grad_output


def run(method, name, branches, coefficients, bias, grad_output, need_weights=True, **options):
    y = method("combine.forward", branches, coefficients, bias, name, **options)
    return y + method("combine.backward", grad_output, branches, coefficients, name, need_weights, **options)


@pytest.mark.parametrize(("count", "dtype"), [(2, F32), (3, F64)], ids=label)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_combiner_matches_the_reference(target, name, count, dtype):
    run(target.check, name, *make(name, count, dtype=dtype))


@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (1, 301), (1031, 3), large((4099, 131))], ids=label)
def test_every_size_class_matches(target, shape):
    run(target.check, "learned", *make("learned", shape=shape))


@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("name", ["learned", "max"])
def test_the_fewest_and_the_most_branches_match(target, name, count):
    run(target.check, name, *make(name, count))


@pytest.mark.parametrize(("stored", "result"), [(BF16, BF16), (F16, F16), (F32, BF16)], ids=label)
def test_half_and_mixed_dtypes_match(target, stored, result):
    run(target.check, "learned", *make("learned", dtype=result, stored=stored))


@pytest.mark.parametrize("layout", ["transposed", "sliced", "misaligned", "expanded"])
def test_any_strides_match(target, layout):
    run(target.check, "learned", *make("learned", shape=(19, 16)), layout=layout)


def test_the_bias_and_the_coefficients_gradient_can_be_left_out(target):
    branches, coefficients, _, grad_output = make("learned")
    run(target.check, "learned", branches, coefficients, None, grad_output, need_weights=False)


@pytest.mark.parametrize("name", ["min", "max", "product", "cubic"])
def test_ties_and_zeros_match(target, name):
    branches, *rest = make(name, 3)
    run(target.check, name, [branch.round() for branch in branches], *rest)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_a_product_that_is_not_used_cannot_overflow(target, name):
    branches, *rest = make(name)
    run(target.check, name, [1e30 * branch for branch in branches], *rest)


@pytest.mark.parametrize("branch", [0, 1])
@pytest.mark.parametrize("name", ["min", "max", "learned"])
def test_a_nan_stays_in_its_own_element(target, name, branch):
    branches, coefficients, bias, _ = make(name)
    branches[branch][4, 2] = torch.nan
    (y,) = target.call("combine.forward", branches, coefficients, bias, name)
    assert y.isnan().nonzero().tolist() == [[4, 2]]


@pytest.mark.parametrize("shape", [large((4099, 131))], ids=label)
def test_results_repeat_bit_for_bit(target, shape):
    tensors = make("learned", shape=shape)
    assert_same_bits(run(target.call, "learned", *tensors), run(target.call, "learned", *tensors))

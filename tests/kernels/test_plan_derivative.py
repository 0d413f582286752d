"""A plan's derivatives on the kernels, against the reference's in float64."""

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.backends.reference import plan as reference
from fckan_kernels.functions import BUILT_IN, BSpline
from fckan_kernels.functions.combiners import ELEMENTWISE

from ..closeness import assert_as_accurate
from ..compat.layers import assert_near
from ..plans import lower
from .test_plan import DIFFERENTIATED, kernels  # noqa: F401 (a fixture)

X, GRAD = 0, 1
_expected = {}


def problem(model, rows, order, groups=None, grouped=lambda k, of_rows: False):
    """The plan, and float64 operands that float32 holds exactly."""
    with torch.no_grad():
        plan, tensors = lower(model)
    shapes = [(rows, plan.in_features)] * (2 + order)
    shapes[GRAD] = rows, plan.out_features
    operands = []
    for k, tensor in enumerate([*map(torch.zeros, shapes), *tensors]):
        of_rows = k < len(shapes)
        if grouped(k, of_rows):
            tensor = tensor.expand(groups, *tensor.shape)
        spread = 1 if of_rows else 0 if k - len(shapes) in plan.constants else 0.1
        operands.append((tensor.detach() + spread * torch.randn(tensor.shape)).double())
    return plan, operands


@pytest.fixture
def check(kernels, request):  # noqa: F811
    def run(plan, operands, order, wanted=lambda k: True):
        needed = [wanted(k) and k - 2 - order not in plan.constants for k in range(len(operands))]
        key = request.node.originalname, repr({**request.node.callspec.params, "target": None})
        if key not in _expected:  # the same for each instruction set
            _expected[key] = reference.derivative(plan, operands, order, torch.float64, needed)
        found = kernels.derivative(plan, operands, order, torch.float64, needed)
        assert [each is not None for each in found] == needed
        assert_near(*([each for each in some if each is not None] for some in (found, _expected[key])), 1e-9)

    return run


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_every_kind_of_step(check, name, order):
    check(*problem(DIFFERENTIATED[name](), 19, order), order)


@pytest.mark.parametrize("name", ["KAN", "norms", "mlp", "concat"])
@pytest.mark.parametrize("order", [3, 4])
def test_the_highest_orders(check, name, order):
    check(*problem(DIFFERENTIATED[name](), 3, order), order)


@pytest.mark.parametrize("function", [*BUILT_IN, BSpline(4, 7), BSpline(4, 5, uneven=True), BSpline(40, 1)])
@pytest.mark.parametrize("order", range(5))
def test_every_function(check, function, order):
    check(*problem(fk.KANLayer(2, 3, function), 11, order), order)


@pytest.mark.parametrize("combine", ELEMENTWISE)
def test_every_combiner(check, combine):
    check(*problem(fk.FCKAN([2, 2, 2], ("base", "fourier", "dog"), combine, "every_layer"), 9, 2), 2)


@pytest.mark.parametrize(("widths", "rows"), [([2, 5, 2], 1301), ([9, 100, 70, 2], 70)])
def test_many_blocks_on_several_threads_and_tables_too_large_to_keep(check, widths, rows):
    check(*problem(fk.FCKAN(widths), rows, 1), 1)


@pytest.mark.parametrize("name", ["FCKAN", "norms"])
@pytest.mark.parametrize(("every", "first"), [(99, X), (99, GRAD), (99, 2), (99, 3), (3, 2), (5, 4)])
def test_only_the_gradients_asked_for(check, name, every, first):
    check(*problem(DIFFERENTIATED[name](), 9, 2), 2, lambda k: k % every == first)


GROUPED = {
    "gradients": lambda k, of_rows: k == GRAD,
    "directions": lambda k, of_rows: k == 2,
    "inputs": lambda k, of_rows: k == X,
    "all rows": lambda k, of_rows: of_rows,
    "some weights": lambda k, of_rows: not of_rows and k % 2,
    "everything": lambda k, of_rows: True,
}


@pytest.mark.parametrize("grouped", GROUPED)
@pytest.mark.parametrize(("groups", "rows"), [(21, 1), (3, 5), (2, 150)])
@pytest.mark.parametrize("trains", [False, True])
def test_groups(check, grouped, groups, rows, trains):
    plan, operands = problem(fk.FCKAN([3, 9, 2], norm="layer"), rows, 1, groups, GROUPED[grouped])
    check(plan, operands, 1, lambda k: trains or k < 3)


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_gradient_for_each_sample(check, name):
    check(*problem(DIFFERENTIATED[name](), 1, 0, 70, GROUPED["all rows"]), 0)


@pytest.mark.parametrize("rows", [0, 1, 40])
def test_a_forward_pass_needs_no_gradient(check, rows):
    plan, operands = problem(DIFFERENTIATED["FCKAN"](), rows, 1, 3, GROUPED["directions"])
    check(plan, [operands[X], None, *operands[2:]], 1, lambda k: k == GRAD)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("function", ["bs", "rbf", "legendre", "dog"])
def test_lower_precisions_are_as_accurate_as_pytorchs(kernels, function, dtype):  # noqa: F811
    plan, operands = problem(fk.KAN([2, 7, 3], function), 300, 2)
    needed = [k - 4 not in plan.constants for k in range(len(operands))]
    narrow = [each.to(dtype if need else torch.float32) for each, need in zip(operands, needed, strict=True)]
    exact = reference.derivative(plan, [each.double() for each in narrow], 2, torch.float64, needed)
    found, plain = (each.derivative(plan, narrow, 2, dtype, needed) for each in (kernels, reference))
    for k, results in enumerate(zip(found, plain, exact, strict=True)):
        assert_as_accurate(*results, f"operand {k}")


def test_data_far_from_zero_is_not_padded_with_zeros(kernels):  # noqa: F811
    model = fk.FCKAN([1, 1, 1, 1], ("linear", "linear"), "cubic", "every_layer")
    plan, operands = problem(model, 3, 1)
    with torch.no_grad():
        block = next(model.blocks())
        model.stages[0].branches[1][0].input_affine = block.input_affine = fk.nn.nodes.InputAffine(1)
        block.input_affine.shift.fill_(-1e6)
        plan, tensors = lower(model)
    rows = [(operands[X] / 10 + 1e6).float(), operands[GRAD].float(), operands[2].float()]
    found = kernels.derivative(plan, [*rows, *tensors], 1, torch.float32, [True] * (3 + len(tensors)))
    assert all(each.isfinite().all() for each in found)


def test_operands_of_the_wrong_shape_are_refused(kernels):  # noqa: F811
    plan, operands = problem(DIFFERENTIATED["layer"](), 4, 1)
    needed = [True] + [False] * (len(operands) - 1)
    for k, name in enumerate(["the input", "the output's gradient", "a direction", "a weight"]):
        with pytest.raises(ValueError, match=f"expected {name} to have shape"):
            kernels.derivative(
                plan, [*operands[:k], operands[k][..., 1:], *operands[k + 1 :]], 1, torch.float64, needed
            )
    with pytest.raises(ValueError, match="expected a tensor"):
        kernels.derivative(plan, [operands[X], None, *operands[2:]], 1, torch.float64, needed)

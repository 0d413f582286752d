"""The leading group axis."""

from dataclasses import replace

import pytest
import torch

from fckan_kernels.backends import reference
from fckan_kernels.functions import RBF, BSpline, SiLU

from . import test_combine, test_contraction, test_edge_sum
from .harness import F32, F64, assert_same_bits, call, label, large

# groups, then rows, inputs and outputs
SHAPES = [(3, (19, 4, 5)), (5, (1, 3, 2)), (1, (2, 1, 1)), large(40, (300, 9, 1)), large(3, (600, 33, 40))]
PER_ROW = ("x", "factor", "grad_output")


def stacked(cases):
    fields = [name for name, value in vars(cases[0]).items() if torch.is_tensor(value)]
    return replace(cases[0], **{name: torch.stack([vars(case)[name] for case in cases]) for name in fields})


def layers(target, function, groups, shape, dtype=F32):
    if isinstance(function, str):
        cases = [test_edge_sum.make(function, shape, dtype) for _ in range(groups)]
    else:
        cases = [test_contraction.make(function, shape, dtype) for _ in range(groups)]
    target.require(cases[0].forward()[0].split(".")[0], cases[0].function, grouped=True)
    return cases


@pytest.mark.parametrize(("groups", "shape"), SHAPES, ids=label)
@pytest.mark.parametrize("function", [BSpline(), "dog"], ids=["bs", "dog"])
def test_every_size_class_matches(target, function, groups, shape):
    stacked(layers(target, function, groups, shape)).check(target)


@pytest.mark.parametrize("function", [BSpline(uneven=True), RBF(), SiLU(), "morlet"], ids=str)
def test_each_group_is_a_layer_of_its_own(target, function):
    cases = layers(target, function, 3, (7, 4, 5), F64)
    together = stacked(cases).check(target)
    for group, case in enumerate(cases):
        for found, alone in zip(together, case.call(target), strict=True):
            torch.testing.assert_close(None if found is None else found[group], alone, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("shared", ["weights", "rows"])
@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)], ids=label)
@pytest.mark.parametrize("function", [BSpline(), "dog"], ids=["bs", "dog"])
def test_expanded_tensors_serve_every_group(target, function, needs, shared):
    case = stacked(layers(target, function, 4, (2, 3, 5), F64))
    for name, value in vars(case).items():
        if torch.is_tensor(value):
            value = value.to(target.device)
            vars(case)[name] = (
                value[:1].expand_as(value) if (name in PER_ROW) == (shared == "rows") else value
            )
    for operator, *arguments in (case.forward(), case.backward(*needs)):
        found, expected = (call(backend, operator, arguments) for backend in (target.backend, reference))
        torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "groups", "shape"),
    [(SiLU(), 3, (1, 2, 1)), large(BSpline(50), 90, (3, 2, 17)), large(RBF(), 20, (15, 131, 2))],
    ids=label,
)
def test_samples_that_share_their_weights_get_gradients_of_their_own(target, function, groups, shape):
    case = layers(target, function, 1, (groups * shape[0], *shape[1:]), F64)[0]
    case = replace(case, factor=torch.randn_like(case.x), derivative=1)
    for name, value in vars(case).items():
        if torch.is_tensor(value):
            value = value.to(target.device)
            vars(case)[name] = (
                value.view(groups, shape[0], -1) if name in PER_ROW else value.expand(groups, *value.shape)
            )
    operator, *arguments = case.backward()
    found, expected = (call(backend, operator, arguments) for backend in (target.backend, reference))
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("function", [RBF(), "dog"], ids=["rbf", "dog"])
def test_derivatives_have_groups_too(target, function):
    case = stacked(layers(target, function, 3, (7, 2, 3), F64))
    target.require(case.forward()[0].split(".")[0], case.function, 1, True)
    factor = torch.randn_like(case.x)
    changes = {"derived": (factor, (1, 0))} if function == "dog" else {"factor": factor, "derivative": 1}
    replace(case, **changes).check(target)


@pytest.mark.parametrize("axis", [0, 1], ids=["groups", "rows"])
@pytest.mark.parametrize("function", [BSpline(), "dog"], ids=["bs", "dog"])
def test_an_empty_batch_gives_zero_gradients(target, function, axis):
    case = stacked(layers(target, function, 2, (1 - axis, 3, 2)))
    kept = {name: value[: 2 * axis] for name, value in vars(case).items() if torch.is_tensor(value)}
    replace(case, **kept).check(target)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "expanded"])
@pytest.mark.parametrize("name", ["learned", "max"])
def test_combiners_match(target, name, layout):
    target.require("combine", name, grouped=True)
    *branches, grad_output = torch.randn(3, 4, 7, 5)
    coefficients = torch.randn(4, 3, 5) if name == "learned" else None
    test_combine.run(
        target.check, name, branches, coefficients, torch.randn(4, 5), grad_output, layout=layout
    )


@pytest.mark.parametrize(("groups", "shape"), [large(40, (300, 9, 1))], ids=label)
def test_results_repeat_bit_for_bit(target, groups, shape):
    case = stacked(layers(target, BSpline(), groups, shape))
    assert_same_bits(case.call(target), case.call(target))

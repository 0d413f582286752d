"""`load_state_dict` restores a model's settings or refuses, and a refusal changes nothing."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import fckan_kernels as fk
from fckan_kernels.functions import RBF, BSpline
from fckan_kernels.nn.nodes import Affine
from fckan_kernels.nn.spec import FixedSpec
from fckan_kernels.nn.state.extra_state import KEY

from .layers import Ramp, assert_identical, assert_near, outputs_and_gradients

# Most of these have just the default model's keys and shapes.
OTHERS = {
    "order": {"grid_size": 6, "spline_order": 2},
    "wavelet": {"functions": ("morlet", "bs")},
    "basis": {"functions": ("dog", "relu")},
    "own function": {"functions": (Ramp(), "bs")},
    "order of branches": {"functions": ("bs", "dog")},
    "combiner": {"combine": "cubic"},
    "combine_at": {"combine_at": "every_layer"},
    "learn_grid": {"learn_grid": True},
    "norm": {"norm": "layer"},
    "base": {"base": False},
    "bias": {"bias": False},
}


def build(**settings):
    return fk.FCKAN([3, 4, 2], **{"combine": "sum", **settings})


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("other", OTHERS)
def test_other_settings_are_refused_and_nothing_changes(other, strict):
    for source, target in ((build(), build(**OTHERS[other])), (build(**OTHERS[other]), build())):
        before = copy.deepcopy(target.state_dict())
        with pytest.raises(RuntimeError, match="other settings"):
            target.load_state_dict(source.state_dict(), strict=strict)
        assert_identical(target.state_dict(), before)


def test_the_refusal_names_the_setting_even_inside_a_parent():
    source, target = (nn.Sequential(nn.Tanh(), build(combine=name)) for name in ("min", "max"))
    with pytest.raises(RuntimeError, match=r"stages\.0\.combine is min in the state and max here"):
        target.load_state_dict(source.state_dict())


@pytest.mark.parametrize(
    "function", ["bs", "relu", "rbf", BSpline(uneven=True), RBF(learn_grid=True)], ids=str
)
@pytest.mark.parametrize("grid_range", [(-3, 2), [(-1, 1), (0, 4), (-2, 0)]], ids=["one", "each"])
def test_another_range_is_restored(function, grid_range):
    source, target = fk.KAN([3, 4, 2], function, grid_range=grid_range), fk.KAN([3, 4, 2], function)
    target.load_state_dict(source.state_dict())
    x = torch.randn(9, 3)
    assert_identical(target(x), source(x))


def test_settings_that_do_not_change_the_function_are_accepted():
    source, target = fk.KAN([3, 2], dropout=0.5).eval(), fk.KANLayer(3, 2)
    target.load_state_dict(source.state_dict())
    x = torch.randn(9, 3)
    assert_identical(target(x), source(x))


def test_a_state_cast_to_half_precision_still_loads():
    source, target, x = build(), build(), torch.randn(9, 3)
    target.load_state_dict({key: value.bfloat16() for key, value in source.state_dict().items()})
    assert_near(target(x), source(x), 0.03)


@pytest.mark.parametrize("damaged", [None, torch.tensor(3), torch.tensor([300]), torch.tensor([49]), "text"])
def test_damaged_settings_are_refused(damaged):
    with pytest.raises(RuntimeError, match="damaged"):
        build().load_state_dict(build().state_dict() | {KEY: damaged})


def test_a_state_without_settings_is_refused():
    with pytest.raises(RuntimeError, match=KEY):
        build().load_state_dict({key: value for key, value in build().state_dict().items() if key != KEY})


def test_a_state_dict_serves_functional_call():
    source, target, x = build(), build(), torch.randn(9, 3)
    assert_identical(torch.func.functional_call(target, source.state_dict(), x), source(x))


def edited():
    model = fk.FCKAN([3, 4, 2], ("rbf", BSpline(uneven=True)), "sum", grid_size=[2, 9, 4])
    first, second, *_ = model.blocks()
    first.adopt(dataclasses.replace(first.spec, input_affine=True))
    first.input_affine.shift.fill_(-0.301)
    first.remove_edges([(0, 1)])
    second.fix_edge(FixedSpec("sin", 2, 1), (2, 3, 0.1, 0), sample=torch.tensor([300.0, 301.3]))
    model.stages[0].output_affine = Affine(2)
    model.stages[0].output_affine.shift.fill_(4)
    return model


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_grids_masks_affines_and_fixed_edges_are_adopted_and_dropped(device):
    target, x = build(functions=("rbf", "bs"), device=device), torch.randn(9, 3)
    for source in (edited(), build(functions=("rbf", "bs"))):
        with torch.inference_mode(device == "cpu"):
            target.load_state_dict(source.state_dict(), assign=device == "meta")
        assert_identical(target.state_dict(), source.state_dict())
        assert_identical(outputs_and_gradients(target, x), outputs_and_gradients(source, x))


def test_training_resumes_with_an_optimizer_that_was_made_before_the_load():
    x, runs = torch.randn(9, 3), [fk.KAN([3, 2], grid_size=size) for size in (20, 5)]
    optimizers = [torch.optim.Adam(model.parameters()) for model in runs]

    def step(k):
        optimizers[k].zero_grad()
        runs[k](x).square().sum().backward()
        optimizers[k].step()

    step(0)
    runs[1].load_state_dict(runs[0].state_dict())
    optimizers[1].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
    step(0), step(1)
    assert_identical(runs[1](x), runs[0](x))


def test_a_pruned_weight_that_would_have_to_grow_is_refused_and_nothing_changes():
    target = fk.KAN([3, 4, 2])
    prune.identity(list(target.blocks())[1].terms[0], "weight")
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(RuntimeError, match="before wrapping"):
        target.load_state_dict(fk.KAN([3, 4, 2], grid_size=9).state_dict(), strict=False)
    assert_identical(target.state_dict(), before)


@pytest.mark.parametrize("assign", [False, True])
def test_rounding_a_state_spares_what_positions_the_curves(assign):
    source, target = edited(), build(functions=("rbf", "bs"))
    state = source.state_dict()
    target.load_state_dict({key: value.bfloat16() for key, value in state.items()}, assign=assign)
    exact = [key for key in state if key.endswith(("points", "input_affine.shift", "frame"))]
    assert len(exact) == 6
    assert_identical(*([each[key] for key in exact] for each in (target.state_dict(), state)))


def test_a_rounded_state_without_bits_leaves_a_model_its_own_knots():
    source, target = (fk.KANLayer(3, 2, grid_size=100) for _ in range(2))
    state, x = source.state_dict(), torch.randn(9, 3)
    target.load_state_dict({key: state[key].bfloat16() for key in state if not key.endswith("bits")})
    assert_identical(target(x), source.bfloat16().float()(x))


def test_knots_that_were_edited_in_a_state_are_taken_as_they_are():
    model, key = fk.KANLayer(3, 2), "stages.0.branches.0.0.terms.0.grid.points"
    moved = model.state_dict()[key] + 1e-3
    model.load_state_dict(model.state_dict() | {key: moved})
    assert_identical(model.get_buffer(key), moved)

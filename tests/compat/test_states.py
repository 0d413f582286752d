"""`load_state_dict` restores a model's settings or refuses, and a refusal changes nothing."""

import copy

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import RBF, BSpline
from fckan_kernels.nn.extra_state import KEY

from .layers import Ramp, assert_identical, assert_near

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

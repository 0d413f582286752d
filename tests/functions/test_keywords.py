"""A function keeps what its constructor was given, in layers, states and files."""

import pickle

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels import functions as F
from fckan_kernels.nn.state import extra_state


class Power(F.RadialBasis):
    def __init__(self, power=2, **grid):
        super().__init__(**grid)
        self.power = power

    def formula(self, x):
        return 1 / (1 + x.abs() ** self.power)


class NoGridKeywords(Power):
    def __init__(self, power):
        super().__init__(power)


class Steeper(F.Chebyshev):
    def __init__(self, power=2, degree=3):
        super().__init__(degree)
        self.power = power

    def formula(self, x):
        return super().formula(self.power * x)


def functions_of(model):
    return [term.function for block in model.blocks() for term in block.terms]


@pytest.mark.parametrize("cls", [Power, NoGridKeywords, Steeper])
def test_an_argument_without_settings_reaches_every_layer_and_copy(cls, tmp_path):
    model, x = fk.KAN([3, 4, 2], cls(4), grid_size=7), torch.randn(30, 3)
    assert [function.coefficients for function in functions_of(model)] == [4 if cls is Steeper else 10] * 2
    model = pickle.loads(pickle.dumps(model))
    fk.refine(model, x, grid_size=9, tolerance=None)
    fk.save(model, tmp_path / "m")
    loaded, rebuilt = fk.load(tmp_path / "m", functions=[cls]), fk.KAN([3, 4, 2], cls(power=4))
    rebuilt.load_state_dict(model.state_dict())
    for each in (model, loaded, rebuilt):
        assert [function.power for function in functions_of(each)] == [4, 4]
        assert torch.equal(each(x), model(x))
    with pytest.raises(RuntimeError, match="power is 4 in the state and 3 here"):
        fk.KAN([3, 4, 2], cls(3)).load_state_dict(model.state_dict())


def test_an_argument_that_json_cannot_hold_reaches_the_layers_too():
    power = torch.tensor(4.0)
    assert all(function.power is power for function in functions_of(fk.KAN([3, 4, 2], Power(power))))


def test_a_state_from_before_arguments_were_kept(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(F.Function, "_undeclared", lambda _: {})
        radial, series = (fk.KANLayer(3, 2, cls(4)).state_dict() for cls in (Power, Steeper))
    fk.KANLayer(3, 2, Steeper(4)).load_state_dict(series)
    fk.KANLayer(3, 2, Power()).load_state_dict(radial)
    with pytest.raises(RuntimeError, match="power is 2 in the state and 4 here"):  # it trained with 2
        fk.KANLayer(3, 2, Power(4)).load_state_dict(radial)


@pytest.mark.parametrize("cls", [F.BSpline, F.Fourier, F.DoG])
def test_a_new_setting_with_a_default_spares_earlier_files_and_states(cls, monkeypatch, tmp_path):
    model, x = fk.KANLayer(3, 2, cls()), torch.randn(5, 3)
    state, y, construct, settings = model.state_dict(), model(x), cls.__init__, cls.settings
    fk.save(model, tmp_path / "m")

    def with_setting(self, *args, clamped=False, **kwargs):
        construct(self, *args, **kwargs)
        self.clamped = clamped

    monkeypatch.setattr(cls, "__init__", with_setting, raising=False)
    monkeypatch.setattr(cls, "settings", lambda self: settings(self) | {"clamped": self.clamped})
    rebuilt = fk.KANLayer(3, 2, cls())
    assert len(rebuilt.state_dict()[extra_state.KEY]) > len(state[extra_state.KEY])
    rebuilt.load_state_dict(state)
    assert torch.equal(fk.load(tmp_path / "m")(x), y) and torch.equal(rebuilt(x), y)
    with pytest.raises(RuntimeError, match="clamped is False in the state and True here"):
        fk.KANLayer(3, 2, cls(clamped=True)).load_state_dict(state)


@pytest.mark.parametrize(
    "held", [nn.Parameter(torch.ones(())), [torch.ones(1, requires_grad=True)], nn.Linear(1, 1)]
)
def test_a_function_that_holds_a_parameter_is_refused(held):
    with pytest.raises(TypeError, match=r"Power\.power holds one, which would never be trained"):
        fk.FCKANLayer(3, 2, ("dog", Power(held)))

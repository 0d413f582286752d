import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from torch.nn.utils import prune

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.models import PRESETS
from fckan_kernels.nn.spec import FixedSpec
from fckan_kernels.symbolic.from_network import extract
from tests.own_functions import Cauchy
from tests.symbolic.common import fitted, shaken, uniform

x1, x2, x3 = sympy.symbols("x1:4")
pytestmark = pytest.mark.filterwarnings("error::fckan_kernels.FormulaWarning", "error::RuntimeWarning")


def by_sympy(found, x):
    columns = sympy.lambdify(found.symbols, list(found))(*np.asarray(x).T)
    return np.stack([np.broadcast_to(column, len(x)) for column in columns], axis=1)


def assert_follows(model, share):
    """The formula is within `share` of the model on new rows, and says truly how close it is."""
    x, fresh = uniform(200, model.in_features), uniform(100, model.in_features, -0.9, 0.9)
    with warnings.catch_warnings(action="ignore", category=fk.FormulaWarning):
        found = fk.formula(model, x)
    with torch.no_grad():
        y, fresh_y = model(x).numpy(), model(fresh).numpy()
    assert len(found) == model.out_features
    assert (np.sqrt(((by_sympy(found, fresh) - fresh_y) ** 2).mean(0)) < share * y.std(0)).all()
    np.testing.assert_allclose(found.rmse, np.sqrt(((by_sympy(found, x) - y) ** 2).mean(0)), atol=1e-9)


@pytest.mark.parametrize("function", [*BUILT_IN, Cauchy()], ids=str)
def test_any_function_fitted_to_a_formula_gives_it_back(function):
    x = uniform(200, 1)
    y = torch.exp(-2 * x**2) if function != "linear" else 2 * x
    # A narrow wavelet can start where it never reaches the target, so a model gets a few starts.
    models = (fitted([1, 6, 1], x, y, function=function, base=function != "linear") for _ in range(3))
    found = fk.formula(next(model for model in models if (model(x) - y).std() < 2e-3), x, y)
    assert found == [sympy.exp(-2 * x1**2) if function != "linear" else 2 * x1]


@pytest.mark.parametrize("combine", COMBINERS)
def test_each_combiner_is_written_out(combine):
    assert_follows(shaken(fk.FCKANLayer(2, 1, ("linear", "base"), combine), 1), 0.01)


@pytest.mark.parametrize("combine_at", ["output", "every_layer"])
def test_the_branches_of_a_deep_fc_kan_are_followed(combine_at):
    assert_follows(shaken(fk.FCKAN([2, 2, 1], combine_at=combine_at), 0.05), 0.03)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_followed_unless_it_has_a_layer_norm(name):
    model = shaken(fk.preset(name, [3, 3, 1]), 0.02)
    if any(isinstance(module, torch.nn.LayerNorm) for module in model.modules()):
        with pytest.raises(ValueError, match="LayerNorm"):
            fk.formula(model, uniform(20, 3))
    else:
        assert_follows(shaken(fk.preset(name, [2, 1, 1]), 0.1), 0.1)


def test_a_deep_network_does_not_stall_sympy():
    assert_follows(fk.KAN([3, 4, 4, 4, 1], dtype=torch.float64), 0.1)


def test_hyperbolic_functions_are_sympys_own():
    x = uniform(300, 2)
    y = torch.tanh(-3 * x[:, 0]) + torch.cosh(3 * x[:, 1])
    found = fk.formula(fitted([2, 1], x, y, grid_size=20), x, y)
    assert found == [sympy.cosh(3 * x2) - sympy.tanh(3 * x1)]


def test_branches_that_are_only_elementary_together_are_fitted_together():
    x, model = uniform(300, 2), fk.FCKANLayer(2, 1, combine="sum", dtype=torch.float64)
    y = x[:, 0] ** 3 + x[:, 1].exp()
    fk.fit(model, x, y, steps=20)
    assert fk.formula(model, x, y) == [x1**3 + sympy.exp(x2)]


def test_a_product_node_becomes_a_product():
    x = uniform(300, 2)
    y = x[:, 0] * torch.sin(2 * x[:, 1])
    assert fk.formula(fitted([2, (0, 1)], x, y, 1e-3), x, y) == [x1 * sympy.sin(2 * x2)]


def test_each_output_has_its_formula_and_an_unused_input_is_left_out():
    x = uniform(300, 3)
    y = torch.stack([x[:, 0] ** 2 - x[:, 1], torch.cos(2 * x[:, 1]), torch.full((300,), 3)], dim=1)
    found = fk.formula(fitted([3, 3], x, y), x, y)
    assert found == [x1**2 - x2, sympy.cos(2 * x2), 3]
    assert isinstance(found, list) and pickle.loads(pickle.dumps(found)).rmse == found.rmse


def test_constants_are_polished_past_the_model_and_not_rounded_to_what_they_are_near():
    x = uniform(300, 1)
    y = 2.003 * torch.sin(3.14 * x)
    model = fitted([1, 1], x, y)
    assert (model(x) - y).std() > 1e-3
    assert fk.formula(model, x, y) == [2.003 * sympy.sin(3.14 * x1)]


def test_noise_shows_in_the_error_and_not_in_the_formula():
    x = uniform(1000, 2)
    y = x[:, 0] ** 2 + torch.sin(3 * x[:, 1]) + 0.05 * torch.randn(1000)
    found = fk.formula(fitted([2, 1], x, y), x, y)
    assert found == [x1**2 + sympy.sin(3 * x2)]
    assert found.rmse == pytest.approx([0.05], rel=0.1)
    assert found.relative_error == pytest.approx([0.05 / y.std().item()], rel=0.1)
    assert found.held_out_error == pytest.approx(found.relative_error, rel=0.2)
    assert f"{100 * found.held_out_error[0]:.2g} % of the spread, on held-out rows" in str(found)


def test_a_wider_tolerance_gives_a_simpler_formula():
    x = uniform(300, 1)
    model = fitted([1, 1], x, x + 0.02 * x**2)
    assert sympy.degree(fk.formula(model, x)[0]) == 2
    assert sympy.degree(fk.formula(model, x, tolerance=0.3)[0]) == 1


def test_an_edge_that_fits_nothing_is_named():
    x = uniform(600, 2)
    y = x[:, 0] + torch.sin(9 * x[:, 1] ** 2 + 4 * x[:, 1])
    with pytest.warns(fk.FormulaWarning, match="edge from rough to node 0 of layer 0 fits nothing"):
        found = fk.formula(fitted([2, 1], x, y, grid_size=40), x, names=["smooth", "rough"])
    (misfit,) = found.unfitted
    assert misfit.error > 0.1 and found.relative_error[0] > 0.1
    assert "fits nothing" in str(found)


def test_names_stay_literal():
    x, names = uniform(100, 4), ["price in $", "lambda", "sin(x)", "E"]
    found = fk.formula(fitted([4, 1], x, x.sum(1)), x, x.sum(1), names=names)
    assert found == [sum(map(sympy.Symbol, names))]
    np.testing.assert_allclose(found.evaluate(x)[:, 0], x.sum(1))


def test_units_are_folded_into_the_constants():
    x = uniform(300, 2)
    raw = torch.tensor([300, 0.002]) + torch.tensor([100, 0.001]) * x
    y = (2 * raw[:, 0] + 1 / raw[:, 1] - 1000) / 200
    units = {
        "input_units": (torch.tensor([300, 0.002]), torch.tensor([100, 0.001])),
        "output_units": (1000, 200),
    }
    assert fk.formula(fitted([2, 1], x, y), x, y, **units) == [2 * x1 + 1 / x2]


def test_a_column_far_from_zero_keeps_its_origin():
    x = uniform(300, 1)
    y = torch.exp(3 * x)
    found = fk.formula(fitted([1, 1], x, y), x, y, names=["year"], input_units=(2000, 3))
    assert "year - 2000" in str(found[0])
    np.testing.assert_allclose(by_sympy(found, 2000 + 3 * x), y, rtol=1e-5)


def test_the_formula_is_defined_on_rows_that_were_not_sampled(monkeypatch):
    monkeypatch.setattr(extract, "ROWS", 100)
    x = uniform(3000, 1, 0, 1)
    found = fk.formula(fitted([1, 1], x, x.sqrt(), grid_range=(0, 1), grid_size=20), x, x.sqrt())
    assert found == [sympy.sqrt(x1)]


@pytest.mark.parametrize("x", [torch.zeros(1, 2), torch.ones(30, 2), torch.eye(2).repeat(15, 1)])
def test_few_distinct_rows_are_no_obstacle(x):
    model = fk.KAN([2, 3, 1])
    np.testing.assert_allclose(fk.formula(model, x).evaluate(x), model(x).detach(), atol=1e-3)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_model_and_the_generator_are_left_alone(context):
    model, x = fk.KAN([2, 1], "base", dropout=0.5), torch.randn(4, 25, 2)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with context():
        assert fk.formula(model, x).relative_error[0] < 0.01
    assert model.training and torch.get_rng_state().equal(state)
    assert all(parameter.requires_grad for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": lambda: fk.KAN([2, 500, 1])}, "at most 1,000 edges .* got 1,500"),
        ({"x": torch.full((10, 2), torch.inf)}, "x to be finite"),
        ({"y": torch.zeros(4)}, "y to have 10 rows"),
        ({"names": ["a", "a"]}, "2 different names"),
        ({"names": "ab"}, "2 names, got 1"),
        ({"input_units": ([0, 0, 0], 1)}, r"input_units to be \(offset, scale\)"),
        ({"output_units": (0, 0)}, "no scale of 0"),
        ({"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    arguments = {"model": lambda: fk.KAN([2, 1]), "x": torch.zeros(10, 2)} | change
    with pytest.raises(ValueError, match=message):
        fk.formula(arguments.pop("model")(), **arguments)


def test_a_dataframe_is_evaluated_by_its_column_names():
    table = pd.DataFrame(uniform(100, 2).numpy(), columns=["a", "b"])
    y = (table.a - 2 * table.b).to_numpy()
    found = fk.formula(fitted([2, 1], table, y), table, y)
    np.testing.assert_allclose(found.evaluate(table.assign(other=1)[["other", "b", "a"]])[:, 0], y)
    with pytest.raises(ValueError, match="named 'b'"):
        found.evaluate(table.rename(columns={"b": "c"}))


def test_a_deep_formula_prints_with_its_repeated_parts_named():
    with warnings.catch_warnings(action="ignore", category=fk.FormulaWarning):
        found = fk.formula(shaken(fk.KAN([2] * 6 + [1]), 1), uniform(40, 2))
    for text in (str(found), repr(found), str(found[0]), sympy.latex(found[0]), *found.latex()):
        assert len(text) < 20_000
    whole, *parts = found.text()[0].split("\n  where ")
    assert parts
    x = uniform(5, 2, -0.5, 0.5)
    known = {x1: x[0, 0].item(), x2: x[0, 1].item()}
    for name, part in (each.split(" = ") for each in parts):
        known[sympy.Symbol(name)] = sympy.sympify(part).xreplace(known)
    assert float(sympy.sympify(whole).xreplace(known)) == pytest.approx(found.evaluate(x)[0, 0], rel=1e-6)


def test_a_model_pruned_by_torch_is_read():
    model = fk.KAN([2, 1], "base")
    prune.l1_unstructured(next(model.blocks()).terms[0], "weight", amount=1)
    x = uniform(100, 2)
    found = fk.formula(model, x)
    assert len(found[0].free_symbols) == 1
    np.testing.assert_allclose(found.evaluate(x), model(x.float()).detach(), atol=1e-3)


def test_removed_and_fixed_edges_show_in_the_users_units():
    model, x = fk.KAN([3, 1], dtype=torch.float64), uniform(200, 3)
    block = next(model.blocks())
    block.remove_edges([(1, 0)])
    block.fix_edge(FixedSpec("erf", 0, 0), (3, 2, 0, 0))
    block.fix_edge(FixedSpec("identity", 2, 0), (1, 4, 0, 0))
    assert fk.formula(model, x, input_units=(0, 2)) == [3 * sympy.erf(x1) + 2 * x3]


def test_the_formula_does_not_depend_on_an_outputs_offset_or_scale():
    x = uniform(300, 2)
    y = torch.stack([300 + x[:, 0] ** 2, 1e-6 * torch.sin(3 * x[:, 1]), 1e6 * x[:, 1]], dim=1)
    model = fitted([2, 3], 50 * x + 300, y)
    found = fk.formula(model, 50 * x + 300, y, input_units=(-6, 0.02))
    assert found[0] == 300 + x1**2 and max(found.relative_error) < 1e-5
    assert found[1].atoms(sympy.Function) == {sympy.sin(3 * x2)}

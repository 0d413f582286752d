import copy
import io

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.analysis import input_importance
from fckan_kernels.analysis.elementary_fit import fit_elementary
from fckan_kernels.functions.elementary import ELEMENTARY, elementary
from fckan_kernels.models import PRESETS
from fckan_kernels.training.least_squares.jacobian import jacobian
from fckan_kernels.training.least_squares.sparse import SparseError
from fckan_kernels.training.least_squares.squared_error import SquaredError

from ..own_functions import Cauchy
from .models import GRIDS, NO_GRID, Monomials, change, misfit, shaken, trained

T = torch.linspace(-1, 1, 9)


def is_its_formula(edge, t=T):
    a, b, c, d = edge.coefficients
    return torch.allclose(edge(t).double(), a * elementary(edge.function)(b * t.double() + c) + d, atol=1e-4)


def edited(model=None):
    model, x = shaken(model or fk.FCKAN([3, 4, 2])), 2 * torch.rand(60, 3) - 1
    fk.edge(model, 0, 2, 1).remove()
    fk.edge(model, 0, 1, 3).fix("tanh", x)
    fk.edge(model, 1, 3, 1).fix("sin", x)
    return model, x


@pytest.mark.parametrize("function", [*GRIDS, *NO_GRID, "linear", Monomials(), Cauchy()], ids=str)
def test_edges_add_up_to_the_output_and_edits_last_through_training(function):
    model, x = shaken(fk.KAN([3, 1], function)), 50 * torch.rand(40, 3) + 300
    fk.fit_grid(model, x, tolerance=None)
    edges, y = [fk.edge(model, 0, source, 0) for source in range(3)], torch.sin(x[:, 1:2] / 9)
    edges[0].remove()
    edges[1].fix("sin", x)
    before = edges[1].coefficients
    trained(model, x, y, 5)
    total = sum(edge(column) for edge, column in zip(edges, x.T, strict=True))
    torch.testing.assert_close(total + next(model.blocks()).bias, model(x)[:, 0], rtol=1e-4, atol=1e-4)
    assert not edges[0](x).any() and is_its_formula(edges[1], x[:, 1]) and edges[1].coefficients != before
    assert [(edge.removed, edge.function) for edge in edges] == [(True, None), (False, "sin"), (False, None)]


@pytest.mark.parametrize("name", [*ELEMENTARY, "x^4", "1/x^2", "x^-1.5"])
@pytest.mark.parametrize("sign", [1, -1])
def test_each_function_is_found_again_in_any_units(name, sign):
    function, t = elementary(name), 300 + 50 * torch.rand(200, dtype=torch.float64)
    low, high = {"sin": (-20, 27), "cos": (1, 5), "tan": (-0.4, 1.4)}.get(name, (-0.7, 1.9))
    low, high = (0.05, 0.97) if function.domain[0] > -2 or (function.exponent or 0) < 0 else (low, high)
    y = -4e3 * function((low + high) / 2 + sign * (high - low) * (t - 325) / 50) + 1e4
    a, b, c, d = fit_elementary(function, t, y)
    assert (a * function(b * t + c) + d - y).std() < 1e-5 * y.std()


def test_fixing_every_edge_of_a_fitted_model_gives_the_law_to_rounding():
    x = 2 * torch.rand(300, 2, dtype=torch.float64) - 1
    y = 300 + torch.sin(3 * x[:, :1]) + 2 * (x[:, 1:] + 1.2).log()
    model = fk.KAN([2, 1], dtype=torch.float64)
    fk.fit(model, x, y)
    assert fk.edge(model, 0, 0, 0).fix("exp", x) > 0.3
    fk.edge(model, 0, 0, 0).restore()
    assert fk.edge(model, 0, 0, 0).fix("sin", x) < 0.05 and fk.edge(model, 0, 1, 0).fix("log", x) < 0.05
    assert fk.fit(model, x, y).rmse < 1e-9
    assert abs(fk.edge(model, 0, 0, 0).coefficients[1]) == pytest.approx(3)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_can_be_edited_and_has_the_right_jacobian(name):
    model, x = edited(fk.preset(name, [3, 4, 2]).eval())
    model, x = model.double(), x[:3].double()
    expected = torch.autograd.grad(model(x).sum(), list(model.parameters()))
    torch.testing.assert_close(
        jacobian(model, x)[1].sum((0, 1)), torch.cat([each.flatten() for each in expected])
    )
    assert change(fk.prune(model, x, 0)(x), model(x)) < 1e-9


def test_edits_last_through_grids_fit_prune_and_files(tmp_path):
    model, x = edited(fk.FCKAN([3, 4, 2], ("bs", "dog")))
    fk.fit_grid(model, x)
    fk.refine(model, x, 8)
    fk.fit(model, x, x[:, :2].sin(), steps=3, sparsity=1e-6)
    for target in range(2):
        fk.edge(model, 1, 0, target).remove()
    small = fk.prune(model, x, 1e-9)
    assert change(small(x), model(x)) < 1e-5
    fk.save(small, tmp_path / "small")
    small = fk.load(tmp_path / "small")
    assert fk.edge(small, 0, 2, 0).removed and not fk.edge(small, 0, 2, 0, branch=1).removed
    for place, name in (((0, 1, 2), "tanh"), ((1, 2, 1), "sin")):
        assert fk.edge(small, *place).function == name and is_its_formula(fk.edge(small, *place))


def test_edits_are_compiled_and_exported():
    model, x = edited()
    fk.edge(model, 0, 0, 0, branch=1).fix("log", x)
    fk.edge(model, 0, 1, 0, branch=1).fix("square", x)
    batch = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model.eval(), (x[:5],), dynamic_shapes=batch)
    torch.testing.assert_close(program.module()(3 * x), model(3 * x))


@pytest.mark.slow
def test_edits_reach_onnx_and_one_compiled_graph():
    model, x = edited()
    fk.edge(model, 0, 0, 0, branch=1).fix("log", x)
    fk.edge(model, 0, 1, 0, branch=1).fix("square", x)
    fk.fit_grid(model, x := 9 * x + 30, tolerance=None)
    program = torch.onnx.export(model.eval(), (x[:5],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program(x)[0], model(x), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(torch.compile(model, backend="aot_eager", fullgraph=True)(x), model(x))


def test_an_optimizer_outlasts_a_removal_and_edits_work_in_inference_mode():
    model, x = fk.KAN([2, 2, 1]), torch.rand(20, 2)
    with torch.inference_mode():
        fk.edge(model, 0, 0, 0).fix("exp", x)
        fk.edge(model, 0, 0, 1).fix("sin", x)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), fk.edge(model, 0, 0, 1).coefficients
    fk.edge(model, 0, 0, 0).remove()
    model(x).sum().backward()
    optimizer.step()
    assert fk.edge(model, 0, 0, 1).coefficients != before


def test_the_plot_leaves_out_removed_edges_and_names_fixed_ones():
    model, x = edited(fk.KAN([3, 4, 2]))
    panels = {axes.get_label()[-7:]: axes for axes in fk.plot(model, x).axes[1:]}
    assert len(panels) == 19 and "0[2, 1]" not in panels
    assert "tanh" in [text.get_text() for text in panels["0[1, 3]"].texts]
    xs, ys = map(torch.tensor, panels["1[3, 1]"].lines[0].get_data())
    torch.testing.assert_close(fk.edge(model, 1, 3, 1)(xs), ys.float())
    fk.edge(empty := fk.KAN([1, 1]), 0, 0, 0).remove()
    fk.plot(empty, x[:, :1]).savefig(io.BytesIO())


def test_importance_is_each_inputs_share_of_the_variance():
    x = 2 * torch.rand(500, 4) - 1
    model = fk.KAN([4, 1])
    fk.fit(model, x, 3 * x[:, 0] - x[:, 2])
    seed = torch.get_rng_state()
    assert fk.importance(model, x.numpy()).tolist() == pytest.approx([0.9, 0, 0.1, 0], abs=0.02)
    assert fk.importance(model, x[:1]).tolist() == [0.25] * 4 and seed.equal(torch.get_rng_state())


def test_importance_is_the_same_when_only_the_swapped_edges_are_evaluated(monkeypatch):
    model, x = edited()
    fk.fit_grid(model, x := 9 * x + 30, tolerance=None)
    whole = fk.importance(model, x)
    monkeypatch.setattr(input_importance, "MANY_INPUTS", 0)
    torch.testing.assert_close(fk.importance(model, x), whole)


def test_prune_cuts_off_unused_inputs_and_drops_their_columns_on_request():
    x = 2 * torch.rand(200, 4) - 1
    y, model = (x[:, 3:] ** 2 + x[:, 1:2].sin()), fk.KAN([4, 2, 1], grid_size=[3, 5, 4, 6])
    fk.fit(model, x, y, sparsity=1e-3, steps=30)
    small = fk.prune(model, x)
    assert small(x).equal(small(x * torch.tensor([-1, 1, 9, 1]))) and misfit(small, x, y)[0] < 0.05
    used = fk.importance(small, x) > 0
    assert used.tolist() == [False, True, False, True]
    torch.testing.assert_close(fk.prune(small, x, keep_inputs=used)(x[:, used]), small(x))
    torch.testing.assert_close(fk.prune(small, x, keep_inputs=[3, 1])(x[:, [3, 1]]), small(x))


def test_the_penalty_for_minibatches_is_the_one_that_fit_lowers():
    model, x = edited()
    model, x = model.double(), x.double()
    error = SquaredError(model, x, 1.01 * model(x).detach())
    problem = SparseError(error, 1.0)
    penalty = fk.sparsity_penalty(model, x, error.spreads)
    assert problem.measure(error.start)[0] - error(error.start) == pytest.approx(penalty.item())
    problem.steps = 100
    expected = 2 * (problem.linearize(error.start).gradient - error.linearize(error.start).gradient)
    grads = torch.autograd.grad(penalty, list(model.parameters()), materialize_grads=True)
    found = error.coordinates(list(grads)) * error.units
    torch.testing.assert_close(found[problem.penalized], expected[problem.penalized])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: fk.edge(model, 2, 0, 0), "layer to be a whole number from 0 to 1"),
        (lambda model, x: fk.edge(model, 0, -1, 0), "source to be a whole number from 0 to 2"),
        (lambda model, x: fk.edge(model, 0, 0, 0, branch=1), "branch"),
        (lambda model, x: fk.edge(model, 0, 0, 0).fix("sine", x), "among identity, .* got 'sine'"),
        (lambda model, x: fk.edge(model, 0, 0, 0).fix("sin", x[:, 0]), r"shape \[rows, 3\]"),
        (lambda model, x: fk.importance(model, x / 0), "x to be finite"),
        (lambda model, x: fk.prune(model, x, keep_inputs=[1, 1]), "each once"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(call, message):
    model, x = fk.KAN([3, 2, 1]), torch.rand(10, 3)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        call(model, x)
    assert model.spec == before.spec

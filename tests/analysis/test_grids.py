import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import fckan_kernels as fk
from fckan_kernels.analysis.grids import regrid
from fckan_kernels.functions import RBF, BSpline, RadialBasis
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.ops import patches

from ..own_functions import Cauchy
from .models import GRIDS, NO_GRID, Monomials, change, shaken, snapshot, trained, unchanged

CALLS = [fk.fit_grid, fk.refine]
DATA = {
    "unit": lambda n, d: 2 * torch.rand(n, d) - 1,
    "wide": lambda n, d: 5 * torch.randn(n, d),
    "shifted": lambda n, d: 10 + 4 * torch.rand(n, d),
    "tiny": lambda n, d: 1e-3 * torch.randn(n, d),
    "skewed": lambda n, d: torch.randn(n, d).exp(),
    "constant": lambda n, d: torch.linspace(0, 7, d).expand(n, d),
    "two-valued": lambda n, d: (torch.rand(n, d) > 0.8).float(),
    "outlier": lambda n, d: torch.randn(n, d).index_fill(0, torch.tensor(0), 1e4),
}


class Lorentzians(RadialBasis):
    def formula(self, x):
        return 1 / (1 + x**2)


def first_term(model):
    return next(model.blocks()).terms[0]


def bounds(model):
    term = first_term(model)
    return term.function.bounds(term.grid.points)


@pytest.mark.filterwarnings("ignore:to keep the outputs")
@pytest.mark.parametrize("call", CALLS)
@given(
    function=st.sampled_from(GRIDS),
    data=st.sampled_from(sorted(DATA)),
    rows=st.sampled_from([1, 3, 200]),
    widths=st.sampled_from([[3, 2], [3, 5, 1], [3, (3, 2), 4, 2]]),
    combine=st.sampled_from([None, *COMBINERS]),
    options=st.fixed_dictionaries(
        {
            "grid_size": st.sampled_from([5, 1, 10, [2, 9, 5]]),
            "spline_order": st.sampled_from([3, 1, 5]),
            "norm": st.sampled_from([None, "layer"]),
            "learn_grid": st.booleans(),
            "base": st.booleans(),
        }
    ),
    steps=st.sampled_from([0, 15]),
)
def test_ordinary_use_keeps_the_outputs(call, function, data, rows, widths, combine, options, steps):
    torch.manual_seed(0)
    if combine is None:
        model = fk.KAN(widths, function, **options)
    else:
        model = fk.FCKAN(widths, ("dog", function), combine, "every_layer" if steps else "output", **options)
    x = DATA[data](rows, 3)
    before = trained(model, x, x.sum(1, keepdim=True).sin(), steps)(x)
    seed, reported = torch.get_rng_state(), call(model, x)
    assert (model(x) - before).abs().max() <= (reported + 1e-6) * before.abs().max().clamp(min=1e-20)
    assert reported <= 0.02 and seed.equal(torch.get_rng_state())


@pytest.mark.parametrize("function", [*GRIDS, Lorentzians(), RBF(width=1.0)], ids=str)
def test_a_model_learns_data_far_from_zero_only_after_fit_grid(function):
    x = 20 + 6 * torch.rand(200, 1)
    y, model = x.sin(), fk.KANLayer(1, 1, function, base=False)
    if type(function) is not Lorentzians:
        assert (trained(copy.deepcopy(model), x, y)(x) - y).std() > 0.5
    # The faint tails of these bumps are all that the new model gives here, and need not be kept closely.
    fk.fit_grid(model, x, 0.5 if type(function) is Lorentzians else 0.02)
    low, high = bounds(model)[0]
    assert 18 < low <= x.min() + 1e-4 and x.max() - 1e-4 <= high < 28
    assert (trained(model, x, y, 300)(x) - y).std() < 0.1


def test_knots_follow_the_data_and_stay_even_where_it_is():
    skewed, even = fk.KANLayer(1, 1, grid_size=10), fk.KANLayer(1, 1)
    x = torch.randn(2000, 1).exp()
    fk.fit_grid(skewed, x, tolerance=None)
    assert first_term(skewed).function.grid_size == 10
    assert (first_term(skewed).grid.points[0, 3:-3] < x.quantile(0.9)).sum() >= 7
    fk.fit_grid(even, torch.rand(2000, 1))
    assert not first_term(even).function.uneven


def test_a_learned_grid_keeps_its_precision_beside_an_outlier(tmp_path):
    model, x = fk.KANLayer(1, 2, learn_grid=True, base=False), torch.randn(200, 1)
    x[0] = 1e8
    before = model(x)
    fk.fit_grid(model, x)
    fk.refine(model, x, 50)
    fk.save(model, tmp_path / "model.safetensors")
    assert change(fk.load(tmp_path / "model.safetensors")(x), before) <= 0.02


def test_fit_grid_stops_growing_when_repeated():
    model, x = shaken(fk.KAN([3, 5, 2])), 2 * torch.randn(300, 3)
    fk.fit_grid(model, x)
    count = sum(p.numel() for p in model.parameters())
    for _ in range(5):
        fk.fit_grid(model, x)
    assert sum(p.numel() for p in model.parameters()) == count


def test_fit_grid_can_keep_splines_exactly():
    model, x = shaken(fk.KAN([3, 5, 2], dtype=torch.float64)), 2 * torch.randn(300, 3, dtype=torch.float64)
    before = model(x)
    fk.fit_grid(model, x, tolerance=1e-9)
    assert change(model(x), before) <= 1e-9


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("sizes", [(10,), (11, 23), (7, 300), ([10, 5, 40], 80)], ids=str)
@pytest.mark.parametrize("start", ["even", "learned", "moved"])
def test_refined_splines_are_the_same_everywhere(order, sizes, start):
    model = shaken(fk.KAN([3, 4, 2], spline_order=order, learn_grid=start == "learned")).double()
    x, elsewhere = torch.rand(4, 3).double(), 4 * torch.randn(500, 3).double()
    if start == "moved":
        fk.fit_grid(model, x, tolerance=None)
    before = model(elsewhere)
    for size in sizes:
        fk.refine(model, x, size)
        assert first_term(model).function.grid_size == (size if isinstance(size, int) else tuple(size))
    assert change(model(elsewhere), before) < 1e-8


@pytest.mark.parametrize("function", GRIDS)
def test_a_refined_model_fits_finer_detail(function):
    x = 2 * torch.rand(300, 1) - 1
    y = torch.sin(12 * x)
    model = trained(fk.KANLayer(1, 1, function), x, y)
    assert (model(x) - y).std() > 0.5
    fk.refine(model, x, 40)
    assert (trained(model, x, y)(x) - y).std() < 0.05


@pytest.mark.parametrize("function", GRIDS)
def test_a_smooth_model_can_be_made_coarser(function):
    model, x = fk.KAN([2, 3, 1], function), 2 * torch.rand(300, 2) - 1
    fk.refine(model, x, 40)
    before = model(x)
    fk.refine(model, x, [12, 50] if function == "bs" else 12)
    assert change(model(x), before) <= 0.02


@pytest.mark.parametrize("function", GRIDS)
def test_a_broken_tolerance_leaves_the_model_and_its_optimizer_working(function):
    model, x = shaken(fk.KAN([2, 3, 1], function, grid_size=40, learn_grid=True), 0.3), torch.randn(300, 2)
    state, parameters, optimizer = (
        snapshot(model),
        list(model.parameters()),
        torch.optim.SGD(model.parameters()),
    )
    with pytest.raises(ValueError, match=r"tolerance=0\.02"):
        fk.refine(model, x, 2)
    assert unchanged(model, state) and all(
        p is q for p, q in zip(parameters, model.parameters(), strict=True)
    )
    assert all(p.grad is None for p in parameters)
    optimizer.step()
    assert fk.refine(model, x, 2, tolerance=None) > 0.02


def test_bumps_that_cannot_get_finer_say_so():
    model, x = shaken(fk.KANLayer(3, 2, "relu", spline_order=1, base=False), 1), torch.randn(300, 3)
    with pytest.warns(UserWarning, match="wider instead of finer") as caught:
        assert fk.refine(model, x, 9) < 1e-4
    assert caught[0].filename == __file__


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("function", [*NO_GRID, Monomials(), Cauchy()], ids=str)
def test_functions_with_no_grid_are_left_alone(call, function):
    model = fk.KAN([2, 3, 1], function)
    state, optimizer = snapshot(model), torch.optim.SGD(model.parameters())
    assert call(model, torch.randn(10, 2)) == 0 and unchanged(model, state)
    optimizer.step()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "make",
    [torch.optim.SGD, torch.optim.LBFGS, lambda p: torch.optim.AdamW(p, fused=True)],
    ids=lambda make: make.__name__,
)
def test_a_stale_optimizer_raises(call, make):
    model, x = fk.FCKAN([2, 3, 1]), torch.randn(20, 2)
    stale = make(model.parameters())
    call(model, x)
    with pytest.raises(RuntimeError, match="make a new optimizer"):
        stale.step(lambda: model(x).sum().backward() or 0.0)
    before = first_term(model).weight.clone()
    assert not first_term(trained(model, x, x[:, :1], 2)).weight.equal(before)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_the_result_keeps_its_dtype_and_modes_and_survives_saving(call, dtype, tmp_path):
    model = fk.FCKAN([3, 4, 2], ("rbf", BSpline(learn_grid=True)), "sum", dropout=0.3, dtype=dtype)
    x = torch.randn(2, 30, 3).exp().to(dtype) - 1
    first_term(model).requires_grad_(False)
    before = model.eval()(x)
    with torch.inference_mode():
        call(model.train(), x.clone())
    assert all(module.training for module in model.modules()) and not first_term(model).weight.requires_grad
    assert {p.dtype for p in model.parameters()} == {dtype}
    model(x).sum().backward()
    fk.save(model.eval(), tmp_path / "model.safetensors")
    assert fk.load(tmp_path / "model.safetensors")(x).equal(model(x))
    assert change(model(x), before) <= 0.02


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", ["fc_kan", "fast_kan", "faster_kan", "efficient_kan", "pykan"])
def test_presets_keep_their_outputs(call, name):
    model, x = shaken(fk.preset(name, [5, 6, 3]), 0.05), torch.randn(200, 5)
    for block in (block for block in model.blocks() if block.mask is not None):
        block.mask[1] = 0
    before, weight = model(x), [*model.blocks()][-1].terms[0].weight
    call(model, x)
    assert change(model(x), before) <= 0.02 and [*model.blocks()][-1].terms[0].weight is not weight


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name, reason", [("bsrbf_kan", "shares them"), ("spline_mlp", "spline activation")])
def test_what_cannot_be_refitted_is_refused_by_name(call, name, reason):
    with pytest.raises(ValueError, match=reason):
        call(fk.preset(name, [5, 6, 3]), torch.randn(20, 5))


def test_a_compiled_model_follows_its_new_grids():
    model, x = fk.KAN([2, 3, 1]), torch.randn(50, 2).exp()
    compiled = torch.compile(model, backend="aot_eager")
    compiled(x)
    assert fk.fit_grid(compiled, x) > 0
    torch.testing.assert_close(compiled(x), model(x))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = fk.FCKANConv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4)
        self.twice, self.unused = fk.KANLayer(4, 4, "rbf"), fk.KANLayer(4, 4)

    def forward(self, x):
        hidden = self.norm(self.convolution(x)).mean((2, 3))
        return {"hidden": hidden, "scores": self.twice(self.twice(hidden) + 3)}


@pytest.mark.parametrize("call", CALLS)
def test_layers_inside_a_users_module_are_found(call, monkeypatch):
    monkeypatch.setattr(patches, "CPU_TILE", 1)
    monkeypatch.setattr(regrid, "WHOLE_DATA", 100)
    model, x = Classifier(), 3 + torch.rand(6, 2, 12, 12)
    before, parameters = model.eval()(x)["scores"], dict(model.named_parameters())
    call(model.train(), x)
    assert model.norm.num_batches_tracked == 0
    assert change(model.eval()(x)["scores"], before) <= 0.02
    replaced = [name for name, parameter in model.named_parameters() if parameter is not parameters[name]]
    assert [name.split(".")[0] for name in replaced] == ["convolution", "convolution", "twice"]


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"x": torch.full((4, 2), torch.nan)}, ValueError, "x to be finite"),
        ({"x": torch.zeros(0, 2)}, ValueError, "at least one sample"),
        ({"x": torch.zeros(4, 3)}, ValueError, "expected 2 features"),
        ({"x": [[0.0, 1.0]]}, TypeError, "x to be a tensor"),
        ({"grid_size": 0}, ValueError, "grid_size"),
        ({"grid_size": [9, 9, 9]}, ValueError, "each of the 2 inputs"),
        ({"tolerance": -1}, ValueError, "tolerance"),
        ({"model": nn.Linear(2, 2)}, ValueError, "Linear"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    model = fk.KAN([2, 3, 1])
    state = snapshot(model)
    with pytest.raises(error, match=message):
        fk.refine(**{"model": model, "x": torch.randn(4, 2), "grid_size": 10} | arguments)
    assert unchanged(model, state)


@pytest.mark.parametrize("function", ["bs", "rbf"])
def test_bfloat16_weights_are_rounded_better_than_by_a_cast(function):
    layer, x = shaken(fk.KANLayer(6, 4, function), 1).bfloat16(), (2 * torch.rand(500, 6) - 1).bfloat16()
    cast, before = copy.deepcopy(layer).float(), copy.deepcopy(layer).float()(x.float())
    fk.refine(layer, x, 40), fk.refine(cast, x.float(), 40)
    ours, plain = ((each.float()(x.float()) - before).norm() for each in (layer, cast.bfloat16()))
    assert ours < 0.8 * plain


@pytest.mark.parametrize("call", CALLS)
def test_rounding_to_bfloat16_is_no_reason_to_refuse(call):
    model, x = shaken(fk.KAN([2, 4, 4, 1]), 0.5).bfloat16(), torch.randn(200, 2).bfloat16()
    before = model(x)
    with pytest.warns(UserWarning, match="rounding the new weights to torch.bfloat16") as caught:
        assert call(model, x, tolerance=1e-4) > 1e-4
    assert caught[0].filename == __file__ and change(model(x), before) <= 0.02

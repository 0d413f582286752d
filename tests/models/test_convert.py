import copy
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import fckan_kernels as fk

from . import stand_ins as theirs
from .foreign import golden
from .stand_ins import Efficient, Stack

pytestmark = pytest.mark.filterwarnings("error:convert left")

ROWS = (12, 4)
LAYERS = {
    "efficient": (lambda: Efficient(4, 3), (2, 6, 4)),
    "efficient, no scaler": (lambda: Efficient(4, 3, 7, 2, (-3, 2), nn.Identity, scaler=False), ROWS),
    "efficient, GELU": (lambda: Efficient(4, 3, activation=nn.GELU), ROWS),
    "fast": (lambda: theirs.Fast(4, 3, 5, denominator=0.3), (2, 6, 4)),
    "faster": (lambda: theirs.Faster(4, 3), ROWS),
    "faster, scaled": (lambda: theirs.Faster(4, 3, version="scaled"), ROWS),
    "faster, cuda": (lambda: theirs.Faster(4, 3, version="cuda"), ROWS),
    "bsrbf": (lambda: theirs.Mixed(4, 3), ROWS),
    "mlp": (lambda: theirs.Plain(4, 3), ROWS),
    "fc_kan": (lambda: theirs.Combined([4, 5, 3]), ROWS),
    "wav": (lambda: theirs.Wavy(4, 3), ROWS),
    "wav, shannon": (lambda: theirs.Wavy(4, 3, "shannon"), ROWS),
    "cheby": (lambda: theirs.Polynomial(4, 3), (2, 6, 4)),
    "pykan": (lambda: theirs.Graph([4, 5, 3]), ROWS),
    "conv1d": (lambda: theirs.Conv(2, 3, 3, 1, dilation=2, padding="same", dropout=0.3), (4, 2, 9)),
    "conv2d": (
        lambda: theirs.Conv(4, 6, (3, 2), 2, 2, norm=nn.BatchNorm2d, padding=1, stride=2),
        (3, 4, 6, 5),
    ),
    "conv2d, reflect": (
        lambda: theirs.Conv(2, 2, 3, activation=nn.SiLU, padding=1, padding_mode="reflect"),
        (2, 2, 5, 4),
    ),
    "conv3d": (lambda: theirs.Conv(2, 4, 2, 3, 2, dropout=0.3, padding=1), (2, 2, 3, 4, 3)),
    "kat": (theirs.Rational, (2, 5, 8)),
}
ONE_OF_EACH_CLASS = ["efficient", "cheby", "conv2d", "kat"]


def assert_near(actual, expected, share=1e-4):
    assert (actual.shape, actual.device) == (expected.shape, expected.device)
    assert (actual.double() - expected).abs().max() <= share * expected.abs().max()


def has_foreign_layers(model):
    return any(
        type(each).__module__ == theirs.__name__ and type(each) is not Stack for each in model.modules()
    )


def pair(name):
    """A model with the layer inside, a converted copy of it, and an input."""
    make, shape = LAYERS[name]
    old = nn.Sequential(make())
    return old, fk.convert(copy.deepcopy(old)), torch.randn(shape)


def assert_left(model, reason):
    before = list(model.modules())
    with pytest.warns(UserWarning, match=f"(?s)convert left.*{reason}"):
        assert fk.convert(model) is model
    assert list(model.modules()) == before


def recorded_model(state, source, options):
    """A stand-in of the shapes in a recorded state."""
    if source in ("conv_kan", "kat"):
        return theirs.Conv(**options) if source == "conv_kan" else theirs.Rational(**options, signed=True)
    if source == "cheby_kan":
        i, o, count = state["cheby_coeffs"].shape
        return theirs.Polynomial(i, o, count - 1)
    if source == "pykan":
        return theirs.Graph([len(state["act_fun.0.coef"]), *(len(state[f"node_bias_{k}"]) for k in (0, 1))])
    mark = ("base_weight", "base_linear.weight", "weight1")
    shapes = [value.shape[::-1] for key, value in state.items() if key.endswith(mark)]
    if source == "fc_kan":
        return theirs.Combined([shapes[0][0], *(o for _, o in shapes)])
    kinds = {
        "efficient_kan": Efficient,
        "fast_kan": theirs.Fast,
        "bsrbf_kan": theirs.Mixed,
        "mlp": theirs.Plain,
    }
    return Stack(kinds.get(source, theirs.Wavy)(*shape, *options.values()) for shape in shapes)


@pytest.mark.parametrize(
    "name",
    "efficient_kan-uneven_knots fast_kan bsrbf_kan mlp fc_kan-dog-bs-quadratic wav_kan-shannon cheby_kan "  # noqa: SIM905
    "pykan conv_kan kat".split(),
)
def test_a_converted_model_loads_its_librarys_checkpoint_and_gives_the_recorded_results(name):
    state, source, options, recorded = golden(name)
    old = recorded_model(state, source, options).eval()
    new = fk.convert(copy.deepcopy(old))
    assert not has_foreign_layers(new)
    for model in (old, new):
        model.load_state_dict(state, strict=True)
        x = recorded["x"].clone().requires_grad_()
        assert_near(y := model(x), recorded["y"])
        assert_near(torch.autograd.grad(y, x, recorded["grad_y"])[0], recorded["grad_x"])


@pytest.mark.parametrize("name", LAYERS)
def test_training_goes_on_as_it_would_have(name):
    old, new, x = pair(name)
    assert not has_foreign_layers(new)
    results = []
    for model in (old, new):
        torch.manual_seed(1)
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), x.clone().requires_grad_()
        for _ in range(3):
            optimizer.zero_grad()
            (y := model(seen)).sub(torch.randn(y.shape)).square().mean().backward()
            optimizer.step()
        results.append([y, seen.grad, model.eval()(x)])
    for expected, found in zip(*results, strict=True):
        assert_near(found, expected)


@pytest.mark.parametrize("name", ONE_OF_EACH_CLASS)
def test_both_kinds_of_checkpoint_load_after_a_copy_or_a_pickle(name):
    _, new, x = pair(name)
    other, other_converted, _ = pair(name)
    for clone in (copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))):
        for state in (other.state_dict(), other_converted.state_dict()):
            model, keys = clone(new), list(state)
            model.load_state_dict(state, strict=True)
            assert_near(model.eval()(x), other.eval()(x))
            assert list(state) == keys


def test_a_checkpoint_that_does_not_fit_raises_even_without_strict():
    old, new, x = pair("efficient")
    state = old.state_dict()
    with pytest.raises(RuntimeError, match=r"expected base_weight of shape \[3, 4\], got \[5, 4\]"):
        new.load_state_dict(nn.Sequential(Efficient(4, 5)).state_dict(), strict=False)
    del state["0.spline_scaler"]
    with pytest.raises(RuntimeError, match="cannot load 0 from efficient_kan: it lacks spline_scaler"):
        new.load_state_dict(state, strict=False)
    assert_near(new(x), old(x))


@pytest.mark.parametrize("name", ONE_OF_EACH_CLASS)
@pytest.mark.parametrize(("dtype", "share"), [(torch.float64, 1e-5), (torch.bfloat16, 4e-2)])
def test_dtype_mode_and_frozen_weights_are_kept(name, dtype, share):
    make, shape = LAYERS[name]
    old, x = make().to(dtype).eval(), torch.randn(shape, dtype=dtype)
    next(old.parameters()).requires_grad_(False)
    new = fk.convert(old)

    def sizes(model):
        return sorted((each.requires_grad, each.numel(), each.dtype) for each in model.parameters())

    assert new is not old and sizes(new) == sizes(old)
    assert not any(module.training for module in new.modules())
    y = new(x)
    assert y.dtype == dtype
    assert_near(y, old.double()(x.double()), share)


@pytest.mark.parametrize("name", ["efficient", "pykan", "wav", "conv2d", "kat"])
def test_a_model_on_the_meta_device_stays_there_until_it_is_loaded(name):
    make, shape = LAYERS[name]
    old, x = make().eval(), torch.randn(shape)
    new = fk.convert(copy.deepcopy(old).to("meta"))
    assert not has_foreign_layers(new) and all(each.is_meta for each in new.parameters())
    new.load_state_dict(old.state_dict(), assign=True)
    assert_near(new(x), old(x))


def test_a_norm_keeps_its_settings_and_its_own_mode():
    old = Stack([theirs.Fast(4, 4), theirs.Wavy(4, 4), theirs.Wavy(4, 3)])
    old.layers[0].layernorm.eps, old.layers[1].bn.momentum, old.layers[2].bn.training = 0.1, 0.7, False
    new, x = fk.convert(copy.deepcopy(old)), torch.randn(ROWS)
    assert_near(new(x), old(x))
    assert_near(new.eval()(x), old.eval()(x))


def test_converting_disturbs_neither_the_generator_nor_the_old_layers():
    layers, calls = [theirs.Wavy(4, 3), theirs.Conv(2, 2, 1, dropout=0.5, norm=nn.BatchNorm2d)], []
    model = Stack(layers)
    layers[1].prelus[0].register_forward_hook(lambda *_: calls.append(1))
    states, generator = [copy.deepcopy(each.state_dict()) for each in layers], torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        fk.convert(model)
    assert torch.get_rng_state().equal(generator) and not calls
    for layer, state in zip(layers, states, strict=True):
        torch.testing.assert_close(layer.state_dict(), state, rtol=0, atol=0)
        assert all(each.grad is None for each in layer.parameters()) and layer.training
    assert all(each.requires_grad and not each.is_inference() for each in model.parameters())


def test_parents_keep_efficient_kans_attributes_and_methods():
    old, x = Stack([Efficient(4, 5), Efficient(5, 3)]), torch.randn(ROWS)
    new = fk.convert(copy.deepcopy(old))
    parameters = list(new.parameters())
    for model in (old, new):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(x, update_grid=True)
        penalty = sum(layer.regularization_loss(2.0) for layer in model.layers)
        (model(x).square().mean() + penalty).backward()
        optimizer.step()
    assert_near(new(x), old(x))
    assert all(a is b for a, b in zip(parameters, new.parameters(), strict=True))
    for name in ("grid", "base_weight", "spline_weight", "spline_scaler", "scaled_spline_weight"):
        assert_near(getattr(new.layers[0], name), getattr(old.layers[0], name))
    assert_near(new.layers[0].b_splines(x), old.layers[0].b_splines(x))
    assert (new.layers[0].grid_size, new.layers[0].spline_order) == (5, 3)
    assert not hasattr(new.layers[0], "weight")
    with pytest.raises(AttributeError, match="grid cannot be replaced"):
        new.layers[0].grid = 2 * old.layers[0].grid


def test_a_layer_is_called_with_its_old_arguments():
    old, new, x = pair("fast")
    for arguments, keywords in [((x, False), {}), ((), {"x": x, "use_layernorm": False}), ((x, True), {})]:
        assert_near(new[0](*arguments, **keywords), old[0](*arguments, **keywords))
    with pytest.raises(TypeError, match="expected the arguments x, use_layernorm"):
        new[0](x, mask=None)
    old, new, x = pair("pykan")
    assert_near(new[0](x, singularity_avoiding=False), old(x))
    with pytest.raises(ValueError, match="expected singularity_avoiding to be False"):
        new[0](x, singularity_avoiding=True)


def test_pykans_layer_returns_its_tuple():
    old, x = theirs.Edges(4, 3), torch.randn(ROWS)
    for found, expected in zip(fk.convert(old)(x), old(x), strict=True):
        assert_near(found, expected)


def test_pykans_symbolic_edges_go_on_training():
    old, x = theirs.Graph([4, 2, 1]), torch.randn(ROWS)
    old.symbolic_fun[0].mask[1, 2], old.act_fun[0].mask[2, 1] = 1, 0
    old(x)  # it now holds tensors that `deepcopy` refuses
    new = fk.convert(old)
    for model in (old, new):
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.01).step()
    assert next(new.blocks()).fixed.specs[0].function == "sin"
    assert_near(new(x), old(x))


def changed(base, forward):
    return type("Changed", (base,), {"forward": lambda self, x: forward(self, base.forward, x)})


def only_in_eval(layer, forward, x):
    return forward(layer, x) * (1 if layer.training else 0.99)


def with_spare_weight(layer, forward, x):
    return forward(layer, x) + x @ layer.weight1.T


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, f, x: f(self, x.clamp(-10, 10)), "output .* differs"),
        (lambda self, f, x: f(self, x) + 0.002, "output .* differs"),
        (only_in_eval, "output .* differs"),
        (lambda self, f, x: f(self, x if x.dim() == 2 else x.flip(1)), r"shape \[6, 2, 4\] differs"),
        (lambda self, f, x: (f(self, x), x), "another shape or type"),
        (lambda self, f, x: nn.functional.dropout(f(self, x), 1e-9, self.training), "random numbers"),
        (lambda self, f, x: f(self, x.detach().lerp(x, 0.5)), "input's gradient differs"),
        (lambda self, f, x: f(self, x) + (self.base_weight - self.base_weight.detach()).sum(), "base_weight"),
        (lambda self, f, x: f(self, x[:, 0, 0]), "raised IndexError"),
    ],
)
def test_a_copy_whose_forward_was_changed_is_left(forward, reason):
    assert_left(nn.Sequential(changed(Efficient, forward)(4, 3)), reason)


def test_a_copy_that_keeps_its_grid_and_activation_elsewhere_is_converted():
    class Terse(Efficient):
        def forward(self, x):
            curves = torch.einsum("big,oig->bo", self.b_splines(x), self.scaled_spline_weight)
            return curves + nn.functional.gelu(x) @ self.base_weight.T

    old, x = Terse(4, 3, span=(-2, 3)), torch.randn(ROWS)
    old.register_buffer("grid", old.grid, persistent=False)
    del old.base_activation
    new = fk.convert(old)
    assert_near(new.grid, old.grid)
    for model in (old, new):
        model.update_grid(x)
    assert_near(new(x), old(x))


def test_a_change_that_todays_weights_hide_is_found():
    layer = changed(theirs.Wavy, with_spare_weight)(4, 3)
    nn.init.zeros_(layer.weight1)
    assert_left(layer, "differs")


def test_a_change_inside_a_grid_in_odd_units_is_found():
    class Coarser(Efficient):
        def b_splines(self, x):
            return super().b_splines(x.round())

    assert_left(Coarser(4, 3, span=(1000, 1010)), "differs")
    assert not has_foreign_layers(fk.convert(Efficient(4, 3, span=(1000, 1010))))


def edited(layer, edit):
    edit(layer)
    return nn.Sequential(layer)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Efficient(4, 3, activation=nn.Tanh), r"base_activation is Tanh\(\)"),
        (lambda: Efficient(4, 3, activation=lambda: nn.GELU("tanh")), "base_activation is GELU"),
        (lambda: Efficient(4, 3, activation=lambda: nn.SiLU(inplace=True)), "differs"),
        (
            lambda: edited(Efficient(4, 3), lambda it: setattr(it, "bias", theirs.drawn(3))),
            "unknown keys bias",
        ),
        (lambda: edited(theirs.Fast(4, 3), lambda it: it.rbf.requires_grad_()), "trains rbf.grid"),
        (lambda: edited(theirs.Fast(4, 3).half(), lambda it: it.layernorm.float()), "differ in dtype"),
        (lambda: edited(theirs.Fast(4, 3), lambda it: it.rbf.register_forward_hook(print)), "rbf has a hook"),
        (lambda: edited(Efficient(4, 3), lambda it: it.base_weight.register_hook(print)), "has a hook"),
        (lambda: edited(Efficient(4, 3), lambda it: prune.identity(it, "base_weight")), "pruned"),
        (
            lambda: edited(Efficient(4, 3), lambda it: parametrizations.orthogonal(it, "base_weight")),
            "parametrized",
        ),
        (lambda: edited(Efficient(4, 3), lambda it: setattr(it, "forward", abs)), "wrapped"),
        (lambda: edited(theirs.Graph([4, 2]), lambda it: it.input_id.add_(1)), "prune_input"),
        (lambda: theirs.Branches(4, 3, ["bs"]), "only a whole FC_KAN"),
        (lambda: theirs.Wavy(4, 3, "bump"), "expected wavelet to be one of"),
        (
            lambda: type("TaylorKAN", (nn.Linear,), {})(2, 2),
            r"the model \(TaylorKAN\): its tensors are those of no",
        ),
    ],
)
def test_a_layer_with_something_that_ours_lacks_is_left(make, reason):
    assert_left(make(), reason)


def test_kat_is_converted_without_its_gpu_kernel_but_not_on_images(capsys):
    def needs_gpu(*_):
        raise RuntimeError("Found no NVIDIA driver on your system")

    def on_images(layer, forward, x):
        assert x.dim() == 4
        return forward(layer, x.flatten(2).mT).mT.reshape(x.shape)

    working, broken, x = theirs.Rational(), changed(theirs.Rational, needs_gpu)(), torch.randn(2, 3, 16)
    broken.load_state_dict(working.state_dict())
    new = fk.convert(broken)
    assert isinstance(new, fk.KANActivation) and "not compared" in capsys.readouterr().out
    assert_near(new(x=x), working(x))
    with pytest.raises(ValueError, match="at most 3 dimensions"):
        new(x[None])
    assert_near(new.curves(x)[..., 0], working(x.view(1, -1, 1).expand(1, -1, 4))[0, :, 0].view_as(x))
    assert_left(changed(theirs.Rational, on_images)(), "AssertionError")


def test_a_converted_kat_activation_is_plotted_from_its_usual_input():
    pytest.importorskip("matplotlib")
    old, x = theirs.Rational(), torch.randn(2, 3, 16)
    t, y = map(torch.tensor, fk.plot(fk.convert(old), x).axes[0].lines[1].get_data())
    assert_near(y.float(), old(t.float().view(1, -1, 1).expand(1, -1, 4))[0, :, 1])


def test_fasterkans_wrong_gradient_is_reported_and_not_copied(capsys):
    old, x = theirs.Faster(4, 3, version="published"), torch.randn(ROWS, requires_grad=True)
    new = fk.convert(old)
    assert "ours is exact" in capsys.readouterr().out
    assert_near(*(torch.autograd.grad(y.sum(), x)[0] for y in (new(x), 2 * old(x))))


def test_shared_layers_and_tied_weights_stay_so():
    first, second, x = Efficient(4, 4), Efficient(4, 4), torch.randn(ROWS)
    second.spline_weight = first.spline_weight
    old = nn.Sequential(first, second, first)
    new = fk.convert(copy.deepcopy(old))
    assert new[0] is new[2] and not has_foreign_layers(new)
    assert len(list(new.parameters())) == 5
    for model in (old, new):
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.01).step()
    assert_near(new(x), old(x))


def test_layers_that_others_would_go_on_using_are_left():
    model = nn.Sequential(Efficient(4, 4), Efficient(4, 4), nn.Linear(4, 4))
    model[0].spline_weight, model[1].base_weight = model[1].spline_weight, model[2].weight
    assert_left(model, "base_weight is tied to 2.weight.*spline_weight is tied to 1.spline_weight")
    model = nn.Sequential(Efficient(4, 4))
    model.order = {"first": [model[0]]}
    assert_left(model, "order refers to it")
    model = nn.Sequential(theirs.Wavy(4, 4), theirs.Wavy(4, 4))
    model[1].bn = model[0].bn
    assert_left(model, "shares its BatchNorm")


def test_hooks_on_a_layer_move_to_its_replacement():
    model, x = nn.Sequential(Efficient(4, 3)), torch.randn(ROWS)
    expected = model(x)
    handle = model[0].register_forward_hook(lambda _, args, keywords, y: 2 * y, with_kwargs=True)
    fk.convert(model)
    assert_near(model(x), 2 * expected)
    handle.remove()
    assert_near(model(x), expected)


def test_an_optimizer_from_before_raises():
    model = nn.Sequential(Efficient(4, 3), nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    fk.convert(model)(torch.randn(ROWS)).sum().backward()
    with pytest.raises(RuntimeError, match="parameters that convert replaced"):
        optimizer.step()


def test_the_report_names_what_was_replaced_and_left(capsys):
    model = Stack([Efficient(4, 4), Efficient(4, 4), Efficient(4, 4, activation=nn.ReLU), theirs.Fast(4, 3)])
    with pytest.raises(UserWarning, match=r"convert left 1 layer\n  layers.2 \(Efficient\): its base_act"):
        fk.convert(model)
    assert type(model.layers[0]) is Efficient  # the warning was an error, so nothing changed
    with warnings.catch_warnings(action="ignore"):
        fk.convert(model, skip="layers.3")
    assert (
        capsys.readouterr().out
        == "convert replaced 2 layers\n  layers.0, layers.1 (Efficient): efficient_kan\n"
    )
    first = model.layers[0]
    fk.convert(model, skip=["layers.2"], verbose=False)
    assert (
        model.layers[0] is first and isinstance(model.layers[3], fk.Network) and not capsys.readouterr().out
    )
    with pytest.raises(ValueError, match=r"expected skip to name modules of the model, got 'layers\.9'"):
        fk.convert(model, skip=["layers.9"])
    with pytest.raises(TypeError, match="from_state_dict takes a state"):
        fk.convert(model.state_dict())


def test_a_converted_layer_can_be_refined_and_saved(tmp_path):
    old, new, x = pair("efficient")
    fk.refine(new, x, 10)
    fk.save(new[0], tmp_path / "layer.safetensors")
    assert_near(fk.load(tmp_path / "layer.safetensors")(x), new(x))
    new.load_state_dict(old.state_dict())
    assert_near(new(x), old(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ONE_OF_EACH_CLASS, "fast"])
def test_a_converted_model_compiles_whole(name):
    old, new, x = pair(name)
    compiled = torch.compile(new, fullgraph=True, backend="aot_eager")
    x.requires_grad_()
    found, expected = ([y := model(x), torch.autograd.grad(y.sin().sum(), x)[0]] for model in (compiled, old))
    for each in zip(found, expected, strict=True):
        assert_near(*each)

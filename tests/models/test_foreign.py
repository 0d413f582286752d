import re

import numpy as np
import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import Basis

from .foreign import GOLDEN, golden, random_state, their_output

pytestmark = pytest.mark.filterwarnings("ignore:FasterKAN's two versions")

NAMES = [path.stem for path in GOLDEN if path.stem not in ("conv_kan", "kat")]  # only `convert` takes those
SOURCES = list(fk.models.SOURCES)
REQUIRED = {"fc_kan": {"functions": ("dog", "bs"), "combine": "quadratic"}, "wav_kan": {"wavelet": "shannon"}}


def assert_near(actual, expected, share=1e-4):
    assert actual.shape == expected.shape
    assert (actual.double() - expected).abs().max() <= share * expected.abs().max()


def convert(state, source, **options):
    return fk.from_state_dict(state, source, **REQUIRED.get(source, {}) | options)


def assert_converts(state, source, options=None, **their_options):
    model = convert(state, source, dtype=torch.float64, **options or their_options)
    x = 1.5 * torch.randn(20, model.in_features, dtype=torch.float64)
    assert_near(model(x), their_output(state, source, x, **REQUIRED.get(source, {}) | their_options))
    return model


def without(state, pattern):
    return {key: value for key, value in state.items() if not re.search(pattern, key)}


@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_input_gradients_are_the_librarys(name):
    state, source, options, recorded = golden(name)
    x = recorded["x"].requires_grad_()
    y = fk.from_state_dict(state, source=source, **options)(x)
    assert_near(y, recorded["y"])
    if "grad_x" in recorded:
        assert_near(torch.autograd.grad(y, x, recorded["grad_y"])[0], recorded["grad_x"])


@pytest.mark.parametrize("name", NAMES)
def test_the_numpy_statement_of_each_library_is_right(name):
    state, source, options, recorded = golden(name)
    assert_near(their_output(state, source, recorded["x"], **options), recorded["y"], 1e-5)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("widths", "size", "order", "reach", "uneven"),
    [
        ([1, 2, 1], 1, 1, 1.0, False),
        ([2, 9, 3, 17, 4], 11, 2, 3.0, False),
        ([5, 3], 400, 4, 2.2, False),
        ([4, 4, 4], 4, 5, 0.7, True),
        ([3] * 13, 2, 3, 2.0, False),
    ],
)
def test_widths_depth_grid_and_order_are_read_from_the_state(source, widths, size, order, reach, uneven):
    size = min(size, 11) if source == "cheby_kan" else size
    assert_converts(random_state(source, widths, size, order, reach, uneven), source)


@pytest.mark.parametrize("source", SOURCES)
def test_a_bare_layer_converts(source):
    state = random_state(source, [4, 3])
    layer = {
        match[1]: state[key] for key in state if (match := re.match(r"(?:layers|act_fun)\.0\.(.*)", key))
    }
    assert_converts(layer, source)


@pytest.mark.parametrize("source", SOURCES)
def test_the_result_trains_on_and_survives_a_file(source, tmp_path):
    state = random_state(source, [4, 5, 2], uneven=True)
    original = {key: value.clone() for key, value in state.items()}
    model, x, losses = convert(state, source).train(), torch.randn(32, 4), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(parameter.grad is not None and parameter.is_contiguous() for parameter in model.parameters())
    assert all(torch.equal(state[key], original[key]) for key in state)
    fk.save(model.eval(), tmp_path / "m")
    assert torch.equal(fk.load(tmp_path / "m")(x), model(x))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_the_states_dtype_and_its_rounded_knots_are_kept(source, dtype):
    state = random_state(source, [4, 3], reach=1.5)
    state = {key: value.to(dtype) if value.is_floating_point() else value for key, value in state.items()}
    assert {parameter.dtype for parameter in convert(state, source).parameters()} == {dtype}
    assert_converts(state, source)


@pytest.mark.parametrize("source", SOURCES)
def test_a_converted_model_has_the_presets_parameters(source):
    converted = convert(random_state(source, [4, 6, 3]), source)
    preset = fk.preset(source, [4, 6, 3], **REQUIRED.get(source, {}))
    preset.load_state_dict(converted.state_dict())
    x = torch.randn(5, 4)
    assert torch.equal(preset.eval()(x), converted(x))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."])
def test_prefixes_of_ddp_and_compile_are_accepted(prefix):
    state, source, _, recorded = golden("pykan")
    wrapped = {prefix + key.replace(".0.", ".0._orig_mod."): value for key, value in state.items()}
    assert_near(fk.from_state_dict(wrapped, source)(recorded["x"]), recorded["y"])


def test_converting_draws_no_random_numbers():
    state = random_state("efficient_kan", [3, 2])
    before = torch.get_rng_state()
    convert(state, "efficient_kan")
    assert torch.equal(torch.get_rng_state(), before)


def test_even_knots_become_an_even_grid_even_if_they_differ_by_input():
    state = random_state("efficient_kan", [3, 2], size=12)
    assert next(convert(state, "efficient_kan").blocks()).terms[0].function.grid_range == (-1, 1)
    state["layers.0.grid"] *= torch.tensor([[1], [np.pi], [0.01]])
    assert not next(assert_converts(state, "efficient_kan").blocks()).terms[0].function.uneven
    state["layers.0.grid"][1, 9] += 1e-4
    assert next(assert_converts(state, "efficient_kan").blocks()).terms[0].function.uneven


@pytest.mark.parametrize(
    ("source", "left_out"),
    [
        ("efficient_kan", "spline_scaler"),
        ("fast_kan", "base_linear"),
        ("fast_kan", "layernorm"),
        ("fast_kan", "0.layernorm|base_linear"),
    ],
)
def test_parts_that_a_library_can_switch_off(source, left_out):
    assert_converts(without(random_state(source, [3, 4, 2]), left_out), source)


@pytest.mark.parametrize("combine", ["cubic", "concat", "concat_linear", "min"])
@pytest.mark.parametrize(
    "functions",
    [["rbf"], ["base", "dog"], ["dog", "dog"], ["rbf", "base", "bs"], ["bs", "dog", "rbf", "base"]],
)
def test_fc_kan_with_any_number_and_order_of_functions(functions, combine):
    state = random_state("fc_kan", [3, 4, 2], branches=len(functions))
    assert_converts(state, "fc_kan", functions=functions, combine=combine)


@pytest.mark.parametrize("widths", [[2, 5, 2], [3, 2, 2]])
def test_pykans_multiplication_nodes(widths):
    assert_converts(random_state("pykan", widths, products=1), "pykan")
    state = random_state("pykan", widths, products=2)
    assert_converts(state, "pykan", {"mult_arity": 2})
    with pytest.raises(ValueError, match="pass the mult_arity"):  # one product of three has these shapes too
        convert(state, "pykan")


def test_pykans_symbolic_edges_become_fixed_edges_and_its_pruned_edges_stay_pruned():
    state, x = random_state("pykan", [3, 2]), torch.rand(9, 3, dtype=torch.float64)
    state["act_fun.0.mask"] = torch.tensor([[0.0, 1], [0, 0], [0, 0]])
    state["symbolic_fun.0.mask"] = torch.tensor([[1.0, 1, 0], [0, 1, 1]])
    state["symbolic_fun.0.affine"] = affine = 0.5 + torch.rand(2, 3, 4)
    names = [["sin", "1/x^2", "0"], ["0", "0", "1/sqrt(x)"]]
    curves = {(0, 0): torch.sin, (0, 1): lambda u: u**-2, (1, 1): torch.zeros_like, (1, 2): torch.rsqrt}
    expected = their_output(state, "pykan", x)
    for (node, source), curve in curves.items():
        a, b, c, d = affine[node, source].tolist()
        scale = state["node_scale_0"][node] * state["subnode_scale_0"][node]
        expected[:, node] += scale * (c * curve(a * x[:, source] + b) + d)
    assert_near(convert(state, "pykan", funs_name=[names], dtype=torch.float64)(x), expected)


def test_fasterkans_cuda_version_uses_its_inv_denominator():
    state = random_state("faster_kan", [3, 4, 2])
    state["layers.1.rbf.inv_denominator"] = torch.tensor(-2.5)
    assert_converts(state, "faster_kan", use_inv_denominator=True)
    assert_converts(state, "faster_kan", cuda_version=True)
    with pytest.warns(UserWarning, match="cuda_version=True"):
        convert(state, "faster_kan")


def test_a_pykan_grid_fitted_to_a_constant_leaves_only_the_base_term():
    state = random_state("pykan", [2, 3])
    flat, silent = dict(state), dict(state)
    flat["act_fun.0.grid"] = state["act_fun.0.grid"] * torch.tensor([[0.0], [1.0]])
    silent["act_fun.0.coef"] = state["act_fun.0.coef"] * torch.tensor([0.0, 1.0])[:, None, None]
    x = torch.randn(9, 2) * torch.tensor([0, 1])
    assert_near(convert(flat, "pykan")(x), their_output(silent, "pykan", x))


def test_trained_centres_keep_the_width_that_they_were_built_with():
    for source, reach, options in [("faster_kan", 3, {}), ("fast_kan", 3, {"denominator": 0.3})]:
        state = random_state(source, [3, 2], reach=reach)
        state["layers.0.rbf.grid"] = torch.randn(8)
        assert_converts(state, source, **options)
    with pytest.raises(ValueError, match="pass denominator="):
        convert(state, "fast_kan")
    state["layers.0.rbf.grid"] = torch.linspace(-2, 2, 8) + 0.05 * torch.randn(8)
    assert_converts(state, "fast_kan", {"base_activation": "silu"}, denominator=4 / 7)


class Tanh(Basis):
    coefficients = 1

    def formula(self, x):
        return x.tanh()[..., None]


@pytest.mark.parametrize("source", ["efficient_kan", "fast_kan", "bsrbf_kan", "fc_kan", "pykan"])
@pytest.mark.parametrize(("ours", "theirs"), [(nn.Identity, np.array), (Tanh(), np.tanh)])
def test_other_base_activations(source, ours, theirs):
    shared = {"functions": ("dog", "base")} if source == "fc_kan" else {}
    options = {"base_fun" if source == "pykan" else "base_activation": ours}
    assert_converts(random_state(source, [3, 4, 2]), source, options | shared, base=theirs, **shared)


def test_no_base_term_in_pykan_and_no_activation_in_the_mlp():
    assert_converts(random_state("pykan", [3, 2]), "pykan", {"base_fun": "zero"}, base=np.zeros_like)
    assert_converts(random_state("mlp", [3, 2]), "mlp", {"base_activation": "identity"}, base=np.array)


@pytest.mark.parametrize("source", SOURCES)
def test_every_missing_misshapen_or_unknown_key_is_refused_by_name(source):
    state = random_state(source, [3, 4, 2])
    for key, value in state.items():
        with pytest.raises(ValueError, match=f"missing key {key}"):
            convert({name: each for name, each in state.items() if name != key}, source)
        with pytest.raises(ValueError, match=f"expected {key} of shape"):
            convert(state | {key: value[None]}, source)
    for key in ("head.weight", "layers.0.bn2.weight"):
        with pytest.raises(ValueError, match=f"unknown keys {key}"):
            convert(state | {key: torch.ones(2)}, source)


@pytest.mark.parametrize("actual", SOURCES)
def test_a_state_of_another_source_is_refused_and_recognised(actual):
    state = random_state(actual, [3, 4, 2])
    for claimed in set(SOURCES) - {actual}:
        with pytest.raises(ValueError, match=f"from {claimed}.*looks like a state of {actual}"):
            convert(state, claimed)


@pytest.mark.parametrize(
    ("source", "changes", "options", "message"),
    [
        ("pykan", {"symbolic_fun.0.mask": torch.eye(4, 3)}, {}, "symbolic edges"),
        (
            "pykan",
            {"node_scale_0": torch.ones(2), "node_bias_0": torch.ones(2)},
            {"mult_arity": 3},
            "mult_arity",
        ),
        (
            "pykan",
            {"node_scale_0": torch.ones(1), "node_bias_0": torch.ones(1)},
            {"mult_arity": 2},
            "mult_arity",
        ),
        ("pykan", {"act_fun.0.grid": torch.arange(12.0).clamp(min=1).repeat(3, 1)}, {}, "distinct"),
        ("efficient_kan", {"layers.0.grid": -torch.arange(12.0).repeat(3, 1)}, {}, "ascending"),
        ("efficient_kan", {"layers.0.grid": torch.full((3, 12), torch.nan)}, {}, "grid to be finite"),
        ("efficient_kan", {"layers.0.grid": torch.arange(9.0).repeat(3, 1)}, {}, "spline order"),
        ("efficient_kan", {}, {"base_activation": nn.GELU("tanh")}, "base_activation.*GELU"),
        ("efficient_kan", {"epoch": 3}, {}, "epoch to be a tensor"),
        ("mlp", {"module.layers.0.base_weight": torch.ones(4, 3)}, {}, "twice"),
        ("mlp", {"layers.2.base_weight": torch.ones(4, 4)}, {}, "missing key layers.1"),
        ("fc_kan", {}, {"functions": ("dog", "relu")}, "'relu'"),
        ("fc_kan", {}, {"functions": ("dog", "bs", "rbf")}, "the 2 functions"),
        ("fc_kan", {}, {"combine": "attention"}, "'attention'"),
        ("wav_kan", {}, {"wavelet": "bump"}, "'bump'"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(source, changes, options, message):
    with pytest.raises(ValueError, match=message):
        convert(random_state(source, [3, 4]) | changes, source, **options)


def test_layers_that_do_not_fit_together_are_refused():
    state = random_state("mlp", [3, 4]) | without(random_state("mlp", [3, 5, 2]), "layers.0")
    with pytest.raises(ValueError, match="layer 1 to take 4 inputs, got 5"):
        convert(state, "mlp")


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="functions and combine"):
        fk.from_state_dict(random_state("fc_kan", [3, 2]), "fc_kan")
    with pytest.raises(TypeError, match="wavelet"):
        fk.from_state_dict(random_state("wav_kan", [3, 2]), "wav_kan")
    with pytest.raises(TypeError, match="got grid_size"):
        fk.from_state_dict({}, "pykan", grid_size=3)
    with pytest.raises(TypeError, match=r"state_dict.*Linear"):
        fk.from_state_dict(nn.Linear(2, 2), "mlp")
    with pytest.raises(ValueError, match=r"efficient_kan.*'efficientkan'"):
        fk.from_state_dict({}, "efficientkan")

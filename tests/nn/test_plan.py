"""A network runs as one operator, and notices whatever would make that wrong."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.backends.steps import decode
from fckan_kernels.functions import RSWAF
from fckan_kernels.limits import MAX_BRANCHES
from fckan_kernels.nn.block import Block
from fckan_kernels.nn.spec import BlockSpec, FixedSpec, NetworkSpec, StageSpec, TermSpec
from fckan_kernels.plan import cache as plan
from fckan_kernels.plan import lowering, watch

from ..compat.layers import assert_near, exact, outputs_and_gradients


def steered():
    model = fk.KAN([3, 4, 2])
    fk.edge(model, 0, 1, 2).remove()
    fk.edge(model, 1, 0, 1).fix("sin", torch.randn(50, 3))
    return model


MODELS = {
    "layer": lambda: fk.FCKANLayer(3, 2),
    "deep": lambda: fk.FCKAN([3, (4, 1), 2], combine_at="every_layer", norm="layer"),
    "learned, padded grids": lambda: fk.KAN([3, 4, 2], grid_size=[2, 6, 3], learn_grid=True),
    "steered": steered,
    **{name: lambda name=name: fk.preset(name, [3, 4, 2]) for name in fk.models.PRESETS},
}


@pytest.fixture(autouse=True)
def native():
    with fk.use_backend("native"):
        yield


def is_one_node(y):
    return type(y.grad_fn).__name__ == "FusedPlanBackward"


def check(model, x, run=None):
    assert_near(outputs_and_gradients(model, x, run), exact(outputs_and_gradients, model, x))


@pytest.mark.parametrize("name", MODELS)
def test_a_network_is_one_autograd_node(name):
    model, x = MODELS[name]().double(), torch.randn(5, 3, dtype=torch.float64)
    assert is_one_node(model(x))
    check(model, x)


@pytest.mark.parametrize(
    "name", ["layer", "deep", "learned, padded grids", "fc_kan", "steered", "spline_mlp"]
)
def test_a_compiled_network_is_one_node_of_the_graph(name):
    model, x, graphs = MODELS[name]().double(), torch.randn(5, 3, dtype=torch.float64), []
    torch.compiler.reset()
    check(
        model, x, torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    assert [str(node.target) for node in graphs[0].graph.nodes if "fckan" in str(node.target)] == [
        "fckan.plan"
    ]


def test_compiled_networks_of_equal_shapes_keep_their_own_structure():
    torch.compiler.reset()
    x = torch.randn(5, 3)
    for function, combine in (("rbf", "sum"), ("rswaf", "sum"), ("rbf", "max")):
        model = fk.FCKANLayer(3, 2, ("dog", function), combine)
        assert_near(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_dropout_draws_as_the_modules_do():
    model, x = fk.FCKAN([3, 4, 2], dropout=0.5), torch.randn(5, 3)
    for mode in (True, False):
        torch.manual_seed(1)
        y = model.train(mode)(x)
        torch.manual_seed(1)
        with fk.use_backend("reference"):
            assert_near(y, model(x), 1e-5)
        assert is_one_node(y)


class Doubled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *arguments):
        return 2 * self.inner(*arguments)


class Negated(Block):
    def forward(self, *arguments):
        return -super().forward(*arguments)


def last(model):
    return model.stages[0].branches[1][-1]


def doubling_hook(module):
    module.register_forward_hook(lambda _, __, y: 2 * y)


def hook_in_a_new_dict(model):
    last(model)._forward_hooks = OrderedDict()
    doubling_hook(last(model))


def patched_forward(model):
    term = last(model).terms[0]
    term.forward = lambda *arguments: 2 * type(term).forward(term, *arguments)


CHANGES = {
    "a hook on a stage": lambda model: doubling_hook(model.stages[0]),
    "a hook on a term": lambda model: doubling_hook(last(model).terms[0]),
    "a hook on a norm": lambda model: doubling_hook(last(model).norm),
    "a hook in a new dict": hook_in_a_new_dict,
    "a patched forward": patched_forward,
    "a wrapped block": lambda model: model.stages[0].branches[1].__setitem__(1, Doubled(last(model))),
    "another class": lambda model: setattr(last(model), "__class__", Negated),
    "a new step": lambda model: last(model).steps.update({"squash": nn.Tanh()}),
    "a new parameter": lambda model: setattr(
        last(model).terms[0], "weight", nn.Parameter(torch.ones(4, 8, 2))
    ),
    "a new bias": lambda model: setattr(last(model), "bias", nn.Parameter(torch.ones(2))),
    "no bias": lambda model: setattr(model.stages[0].branches[1][0], "bias", None),
    "a mask": lambda model: setattr(last(model), "mask", torch.eye(4, 2)),
    "another function": lambda model: setattr(last(model).terms[0], "function", RSWAF()),
    "another epsilon": lambda model: setattr(last(model).norm, "eps", 1.0),
    "a parametrization": lambda model: nn.utils.parametrize.register_parametrization(
        last(model).terms[0], "weight", nn.Sigmoid()
    ),
}


@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_first_call_is_noticed(change, in_python, monkeypatch):
    if in_python:
        monkeypatch.setattr(plan, "quickest_current_tensors", lambda: watch.current_tensors)
    model, x = fk.FCKAN([3, 4, 2], ("dog", "rbf"), norm="layer"), torch.randn(5, 3)
    with torch.no_grad():
        model.stages[0].branches[1][0].bias.normal_()
    before = model(x)
    assert is_one_node(before)
    CHANGES[change](model)
    after = model(x)
    assert not torch.allclose(after, before)
    with fk.use_backend("reference"):
        assert_near(after, model(x), 1e-5)


def test_a_global_hook_sees_every_module_until_it_is_removed():
    model, x, seen = fk.KAN([3, 4, 2]), torch.randn(5, 3), []
    model(x)
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: seen.append(module)):
        model(x)
    assert set(model.blocks()) < set(seen) and is_one_node(model(x))


def test_the_plan_outlives_modes_hooks_and_swapped_weights():
    model, x = fk.FCKAN([3, 4, 2]), torch.randn(5, 3)
    first = plan.cached(model)[0]
    model.eval()(x)
    last(model).register_forward_hook(lambda *_: None).remove()
    zeros = {name: torch.zeros_like(each) for name, each in model.named_parameters()}
    assert not torch.func.functional_call(model, zeros, x).any()
    assert plan.cached(model)[0] is first


def test_the_plan_is_not_copied_or_pickled_and_holds_no_weight():
    model, x = fk.KAN([3, 2]), torch.randn(5, 3)
    fresh = pickle.dumps(model)
    with torch.no_grad():
        model(x)
    assert len(pickle.dumps(model)) == len(fresh) and plan.CACHE not in vars(copy.deepcopy(model))
    term = next(model.blocks()).terms[0]
    weight = weakref.ref(term.weight)
    term.weight = nn.Parameter(term.weight.detach().clone())
    gc.collect()
    assert weight() is None


def test_higher_derivatives_count_each_use_of_a_weight_once():
    def twice(model, x):
        (slope,) = torch.autograd.grad(model(model(x.requires_grad_())).sum(), x, create_graph=True)
        grads = torch.autograd.grad(slope.square().sum(), list(model.parameters()), create_graph=True)
        return [slope, *grads]

    model, x = fk.preset("bsrbf_kan", [3, 4, 3]).double(), torch.randn(5, 3, dtype=torch.float64)
    assert_near(twice(model, x), exact(twice, model, x), 1e-8)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_one_call_a_pass_on_the_forward_pass_backend_for_just_the_wanted_gradients(
    compiled, frozen, monkeypatch
):
    kernels, calls = fk.ops.backend.load("native").plan, []
    for name in ("forward", "backward"):
        run = getattr(kernels, name)
        monkeypatch.setattr(kernels, name, lambda *given, run=run: calls.append(given) or run(*given))
    torch.compiler.reset()
    layer = fk.FCKANLayer(3, 2).requires_grad_(not frozen)
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    y = run(torch.randn(4, 3, requires_grad=frozen))
    with fk.use_backend("reference"):
        y.sum().backward()
    _, (*_, (for_input, *for_tensors)) = calls
    assert (for_input, any(for_tensors)) == (frozen, not frozen)


def test_a_repeated_call_checks_its_input_and_follows_the_context_as_the_first_did():
    model, x = fk.FCKAN([3, 4, 2]), torch.randn(5, 3)
    y = model(x)
    assert vars(model)[plan.CACHE].repeat(model._modules, x).equal(y)
    for bad, error, message in [
        (torch.randn(5, 4), ValueError, "expected 3 features"),
        (x.double(), TypeError, "the model's dtype"),
        (x.to("meta"), RuntimeError, "where the model is"),
        (x.numpy(), TypeError, "expected a tensor"),
    ]:
        with pytest.raises(error, match=message):
            model(bad)
    assert model(x.to_sparse()).equal(y) and model(x[None]).equal(y[None])
    assert model(torch.nested.nested_tensor([x[0], x[1]])).is_nested
    with torch.autocast("cpu", torch.bfloat16):
        assert model(x).dtype == torch.bfloat16
    assert model(x).equal(y)
    with fk.use_backend("reference"):
        assert not is_one_node(model(x))
    assert model(x).equal(y) and not model.requires_grad_(False)(x).requires_grad
    with pytest.raises(TypeError, match="the model's dtype"):
        model.double()(x)


def test_a_repeated_call_does_not_try_the_kernels_of_a_device_that_the_model_has_left(monkeypatch):
    model, x = fk.FCKAN([3, 4, 2]), torch.randn(5, 3)
    model(x)
    monkeypatch.setattr(fk.ops.backend.load("native").plan, "forward", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):  # no error of a kernel is swallowed
        model(x)
    assert model.to("meta")(x.to("meta")).is_meta


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_bias_that_is_set_after_construction_counts_with_and_without_a_hook(backend):
    model, x = fk.FCKAN([3, 4, 2], bias=False), torch.randn(5, 3)
    with fk.use_backend(backend):
        expected = model(x) + 3
        model.stages[0].bias = nn.Parameter(torch.full((2,), 3.0))
        assert_near(model(x), expected, 1e-6)
        model.stages[0].register_forward_hook(lambda *_: None)
        assert_near(model(x), expected, 1e-6)


HALF = MODELS | {
    "wide": lambda: fk.KAN([3, 256, 256, 2]),
    "wide and combined": lambda: fk.FCKAN([3, 256, 256]),
    "wide and linear": lambda: fk.FCKAN([3, 130, 130], ("linear", "bs"), "concat_linear", "every_layer"),
}


@pytest.mark.parametrize("name", HALF)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_hook_that_does_nothing_changes_nothing_in_bfloat16(name, autocast):
    dtype = torch.float32 if autocast else torch.bfloat16
    model, x = HALF[name]().to(dtype).eval(), torch.randn(130, 3).to(dtype)
    with torch.autocast("cpu", enabled=autocast):
        expected = model(x)
        for kind in dict.fromkeys(map(type, model.modules())):
            hooked = copy.deepcopy(model)
            for module in (each for each in hooked.modules() if type(each) is kind):
                module.register_forward_hook(lambda *_: None)
            y = hooked(x)
            # Kernels add in different orders, and the last bit of float32 now and then decides a rounding.
            assert y.dtype is torch.bfloat16 and (y != expected).float().mean() < 0.01, kind


def move_a_knot(model):
    for block in model.blocks():
        block.terms[0].grid.points[0, 0] += 0.3


EDITS = {
    "removing an edge": lambda model: fk.edge(model, 1, 2, 0).remove(),
    "restoring an edge": lambda model: fk.edge(model, 0, 1, 2).restore(),
    "moving a knot": move_a_knot,
    "moving a fixed edge's frame": lambda model: list(model.blocks())[1].fixed.frame.add_(0.5),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("route", ["first call", "repeated call", "hooked", "reference", "second order"])
def test_an_edit_between_the_two_passes_leaves_the_gradients_of_the_forward_pass(edit, route):
    model, x = steered(), torch.randn(5, 3, requires_grad=True)
    before = copy.deepcopy(model)
    if route == "repeated call":
        model(x)
    for term in (block.terms[0] for block in model.blocks() if route == "hooked"):
        term.register_forward_hook(lambda *_: None)
    with fk.use_backend("reference" if route == "reference" else "native"):
        y, wanted = model(x), [x, *model.parameters()]
    EDITS[edit](model)
    found = torch.autograd.grad(y.sum(), wanted, create_graph=route == "second order")
    assert_near(found, torch.autograd.grad(before(x).sum(), [x, *before.parameters()]), 1e-5)


def test_a_batch_norm_moves_once_a_call_and_has_right_higher_derivatives():
    model, x = fk.preset("wav_kan", [2, 3, 2], dtype=torch.float64), torch.randn(6, 2, dtype=torch.float64)

    def slope(x):
        return torch.autograd.grad(model(x)[0].sum(), x, create_graph=True)[0]

    once = copy.deepcopy(model)
    once(x), slope(x.requires_grad_())
    torch.testing.assert_close(list(model.buffers()), list(once.buffers()))
    assert torch.autograd.gradgradcheck(slope, x)
    with pytest.raises(ValueError, match="more than one row"):
        model(x[:1])
    assert model.eval()(x[:1]).isfinite().all()


def test_a_batch_norm_with_a_cumulative_average_is_left_to_pytorch():
    model, batches = fk.preset("wav_kan", [2, 3]), torch.randn(2, 9, 2)
    block = next(model.blocks())
    block.steps.batch_norm.momentum = None
    for x in batches:
        model(x)
    torch.testing.assert_close(
        block.steps.batch_norm.running_mean, block.sums(batches.flatten(0, 1), x.dtype).mean(0)
    )


def one_block(terms, **settings):
    block = BlockSpec(3, 2, tuple(terms), **settings)
    return fk.Network.from_spec(NetworkSpec((StageSpec(((block,),)),)), dtype=torch.float64)


def test_a_norm_that_no_term_reads_changes_no_gradient():
    model = one_block([TermSpec(RSWAF(), normalized=False)], norm="layer")
    x = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model, x)
    model(x).sum().backward()
    assert next(model.blocks()).norm.weight.grad is None


def test_a_block_with_the_most_terms_also_takes_a_fixed_edge():
    model = one_block([TermSpec(RSWAF())] * MAX_BRANCHES, fixed=(FixedSpec("sin", 0, 0),))
    check(model, torch.randn(5, 3, dtype=torch.float64))


def test_a_grid_that_is_unfrozen_after_the_first_call_gets_its_gradient():
    model, x = fk.KAN([3, 2], "rbf", dtype=torch.float64), torch.randn(5, 3, dtype=torch.float64)
    grid = next(model.blocks()).terms[0].grid
    grid.points = nn.Parameter(grid.points, requires_grad=False)
    assert is_one_node(model(x))
    check(model.requires_grad_(), x)


@pytest.mark.parametrize(
    ("preset", "path"),
    [
        ("fast_kan", "norm.weight"),
        ("fast_kan", "norm.bias"),
        ("fast_kan", "terms.0.grid.points"),
        ("mlp", "terms.0.weight"),
        ("wav_kan", "terms.0.scale"),
        ("wav_kan", "terms.0.weight"),
    ],
)
def test_a_needed_tensor_that_was_set_to_none_is_named(preset, path):
    model, (owner, _, name) = fk.preset(preset, [3, 4, 2]), path.rpartition(".")
    setattr(list(model.blocks())[-1].get_submodule(owner), name, None)
    with pytest.raises(ValueError, match=f"the {name} of a .* got None"):
        model(torch.randn(5, 3))


def test_inner_modules_take_any_leading_dimensions():
    model, x = fk.KAN([3, 2], norm="layer"), torch.randn(4, 5, 3)
    block = next(model.blocks())
    for each in (x, x[0, 0]):
        assert_near(block.normalize(each), nn.functional.layer_norm(each, [3]), 1e-5)
    activation = next(fk.preset("spline_mlp", [3, 4, 2]).blocks()).steps.activation
    assert_near(activation.curves(x)[..., 0], nn.functional.silu(x), 1e-5)


@pytest.mark.parametrize("number", [np.float32, torch.tensor])
def test_a_batch_norm_takes_the_momenta_that_pytorch_takes(number):
    model, x = fk.preset("wav_kan", [3, 2]), torch.randn(9, 3)
    block = next(model.blocks())
    block.steps.batch_norm.momentum = number(0.25)
    model(x)
    torch.testing.assert_close(block.steps.batch_norm.running_mean, block.sums(x, x.dtype).mean(0) / 4)


def test_an_added_step_that_has_only_buffers_gets_their_dtype():
    model, x = fk.KAN([3, 2]).eval(), torch.randn(5, 3)
    expected = model(x)
    next(model.blocks()).steps["norm"] = nn.BatchNorm1d(2, affine=False).eval()
    assert_near(model.bfloat16()(x.bfloat16()), expected, 0.05)


def test_analysis_sees_a_scaler_and_biases_that_are_set_after_construction():
    model, x = fk.FCKAN([3, 4, 2], bias=False), torch.randn(9, 3)
    model.stages[0].bias, last(model).bias = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2))
    assert_near(fk.prune(model, x, threshold=0)(x), model(x), 1e-5)
    term = last(model).terms[0]
    term.scaler = nn.Parameter(torch.full((4, 2), 2.0))
    assert term.curves().weight.equal(2 * term.weight)


@pytest.mark.parametrize("name", ["layer", "steered"])
def test_compiled_autograd_takes_an_eager_forward_pass_whole(name):
    torch.compiler.reset()
    decode.cache_clear(), lowering._shared_plan.cache_clear()  # another test may have traced these plans
    model, x = MODELS[name]().double(), torch.randn(5, 3, dtype=torch.float64)
    expected = exact(outputs_and_gradients, model, x)[2:]
    loss = model(x).sin().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    assert_near([each.grad for each in model.parameters()], expected)


def test_groups_with_fixed_edges_compile_once_for_every_batch():
    torch.compiler.reset()
    conv = fk.FCKANConv1d(2, 2, 2, groups=2, functions="bs")
    for layer in conv.layers:
        next(layer.blocks()).fix_edge(FixedSpec("sin", 1, 0))
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend="eager")
    for rows, stance in ((7, "default"), (9, "fail_on_recompile")):
        x = torch.randn(rows, 2, 5)
        with torch.compiler.set_stance(stance):
            assert_near(compiled(x), conv(x), 1e-5)

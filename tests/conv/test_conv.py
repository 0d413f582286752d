import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.fsdp import FSDPModule
from torch.testing import assert_close

from fckan_kernels import FCKANConv1d, FCKANConv2d, FCKANConv3d, fit_grid, use_backend
from fckan_kernels.backends.boxes import split_box
from fckan_kernels.nn.conv import modules
from fckan_kernels.ops import backend_name, patches

DOUBLE = {"dtype": torch.float64}


def tiles_of(count):
    """A context in which a tile holds `count` patches, and traced code works in bands."""
    patch = pytest.MonkeyPatch()
    patch.setattr(patches, "CPU_TILE", 1)
    for module in (patches, modules):
        patch.setattr(module, "patches_per_tile", lambda *_: count)
    return patch


@pytest.fixture
def tiled():
    patch = tiles_of(20)
    yield
    patch.undo()


def patch_by_patch(conv, x):
    """PyTorch's own convolution, with one-hot kernels, says what each patch is."""
    features = conv.layers[0].in_features
    picker = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(conv.AXES) - 1](
        conv.in_channels,
        features * conv.groups,
        *(conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, False, conv.padding_mode),
        device="meta",
    )
    one_hot = torch.eye(features, dtype=x.dtype).repeat(conv.groups, 1).view_as(picker.weight)
    picker.weight = nn.Parameter(one_hot, requires_grad=False)
    shares = picker(x).movedim(1, -1).chunk(conv.groups, -1)
    return torch.cat([layer(share) for layer, share in zip(conv.layers, shares, strict=True)], -1).movedim(
        -1, 1
    )


def with_gradients(run, conv, x):
    x = x.clone().requires_grad_()
    y = run(x)
    return y, torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=30)
@given(
    data=st.data(), axes=st.sampled_from([1, 2, 3]), tile=st.sampled_from([30, 10**6]), learned=st.booleans()
)
def test_equals_the_layer_on_each_patch(data, axes, tile, learned):
    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * axes))

    groups = data.draw(st.integers(1, 2))
    padding = data.draw(st.sampled_from(["same", "valid", None, None])) or sizes(0, 2)
    conv = (FCKANConv1d, FCKANConv2d, FCKANConv3d)[axes - 1](
        2 * groups,
        3 * groups,
        sizes(1, 3),
        1 if padding == "same" else sizes(1, 3),
        padding,
        sizes(1, 2),
        groups,
        data.draw(st.booleans()),
        data.draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"])),
        learn_grid=learned,
        **DOUBLE,
    )
    x = torch.randn(2, 2 * groups, *sizes(5, 7), **DOUBLE)
    patch = tiles_of(tile)
    try:
        found = with_gradients(conv, conv, x)
    finally:
        patch.undo()
    assert found[0].is_contiguous()
    assert_close(found, with_gradients(lambda x: patch_by_patch(conv, x), conv, x))


@pytest.mark.parametrize(
    "options",
    [
        {"functions": "rbf", "learn_grid": True},
        {"functions": ("chebyshev", "morlet", "relu"), "combine": "concat"},
        {"combine": "concat_linear", "norm": "layer"},
        {"grid_size": [3, 9], "grid_range": [(-1, 1), (-3, 2)], "dropout": 0.3},
        {"dropout": 0.5, "groups": 2},
    ],
    ids=str,
)
def test_takes_the_layers_options_and_draws_one_dropout_mask_for_all_tiles(tiled, options):
    conv, x = FCKANConv2d(2, 4, 3, padding=1, **options, **DOUBLE), torch.randn(2, 2, 5, 6, **DOUBLE)
    results = []
    for run in (conv, lambda x: patch_by_patch(conv, x)):
        torch.manual_seed(1)
        results.append(with_gradients(run, conv, x))
    assert_close(*results)
    assert results[0][0].shape[1] == conv.out_channels


def without_outer_taps(conv, x):
    """Each position by the layer with a mask on the edges of the taps that fall outside the signal."""
    inside = nn.functional.pad(torch.ones_like(x[0]), (2, 2)).unfold(1, 3, 2).transpose(0, 1)
    layer, rows = conv.layers[0], torch.cat([rows for _, rows in conv.patches(x)])
    columns = []
    for mask, patch in zip(inside, rows.view(len(x), len(inside), -1).unbind(1), strict=True):
        for block in layer.blocks():
            block.mask = mask.reshape(-1, 1).expand(-1, block.spec.nodes).clone()
        columns.append(layer(patch))
    for block in layer.blocks():
        block.mask = None
    return torch.stack(columns, -1)


@pytest.mark.parametrize("way", ["plain", "reference", "hooked", "transformed", "second derivative"])
@pytest.mark.parametrize(
    "options",
    [{}, {"functions": ("rbf", "linear"), "combine": "concat_linear", "learn_grid": True, "norm": "layer"}],
    ids=["default", "on patches"],
)
def test_a_skipped_tap_adds_nothing(tiled, options, way):
    conv = FCKANConv1d(2, 3, 3, stride=2, padding=2, padding_mode="skip", **options, **DOUBLE)
    x = torch.randn(4, 2, 9, **DOUBLE)
    for parameter in conv.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)

    def results(run):
        def slope(x):
            return torch.autograd.grad(run(x).square().sum(), x, create_graph=True)[0]

        return with_gradients(slope if way == "second derivative" else run, conv, x)

    expected = results(lambda x: without_outer_taps(conv, x))
    if way == "hooked":
        next(conv.layers[0].blocks()).register_forward_hook(lambda *_: None)
    with use_backend("reference" if way == "reference" else backend_name("cpu")):
        assert_close(results(torch.vmap(conv) if way == "transformed" else conv), expected)


def test_skip_refuses_a_layer_that_fsdp_shards_on_its_own():
    conv = FCKANConv1d(2, 3, 3, padding=1, padding_mode="skip")
    layer = conv.layers[0]
    # `fully_shard` marks a unit in the same way, but needs a process group.
    layer.__class__ = type("Sharded", (FSDPModule, type(layer)), {})
    layer.register_forward_pre_hook(lambda *_: None)
    with pytest.raises(ValueError, match="expected FSDP to wrap the whole convolution"):
        conv(torch.randn(1, 2, 5))


def test_skip_is_an_ordinary_convolution_of_the_curves():
    conv = FCKANConv3d(
        4, 2, 3, padding="same", groups=2, padding_mode="skip", functions="chebyshev", **DOUBLE
    )
    x, blocks = torch.randn(2, 4, 3, 4, 5, **DOUBLE), [next(layer.blocks()) for layer in conv.layers]
    weight = torch.cat([block.terms[0].weight.view(2, 3, 3, 3, 5, 1) for block in blocks], -1)
    curves = torch.cos(torch.arange(5.0) * x.tanh().acos()[..., None]).movedim(-1, 2).flatten(1, 2)
    expected = nn.functional.conv3d(curves, weight.permute(5, 0, 4, 1, 2, 3).flatten(1, 2), None, 1, 1, 1, 2)
    assert_close(conv(x) - conv(x)[:1], expected - expected[:1])


def test_a_shared_basis_saves_only_its_input():
    if backend_name("cpu") == "reference":
        pytest.skip("the reference saves its patches")
    conv, x, saved = FCKANConv2d(4, 8, 3, padding=1, functions="bs"), torch.randn(32, 4, 8, 8), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        conv(x)
    largest = max(map(torch.numel, conv.parameters()))
    assert [each.data_ptr() for each in saved if each.numel() > largest] == [x.data_ptr()]


@pytest.mark.parametrize(("function", "tolerance"), [("bs", 0.02), ("rbf", 0.02), ("bs", None)])
def test_fit_grid_gives_the_taps_of_a_channel_one_grid(function, tolerance):
    conv = FCKANConv2d(2, 3, 3, padding=1, functions=function)
    x = torch.randn(4, 2, 6, 6) * torch.tensor([0.2, 2.0]).view(2, 1, 1) * (1 if tolerance else 100)
    fit_grid(conv, x, tolerance)
    block = next(conv.layers[0].blocks())
    for each in [block.terms[0].grid.points] + ([] if tolerance else [block.input_affine.scale]):
        by_tap = each.view(2, 9, -1)
        assert (by_tap == by_tap[:, :1]).all()
    assert not by_tap[0].equal(by_tap[1])
    assert_close(conv(x), patch_by_patch(conv, x))


def test_a_grid_setting_follows_its_channel():
    conv = FCKANConv1d(4, 2, 2, groups=2, functions="bs", grid_size=[3, 4, 5, 6])
    sizes = [next(layer.blocks()).terms[0].function.grid_size for layer in conv.layers]
    assert sizes == [(3, 3, 4, 4), (5, 5, 6, 6)]


@given(st.lists(st.integers(1, 9), min_size=3, max_size=3), st.integers(1, 200))
def test_boxes_cover_each_position_once_within_the_limit(shape, limit):
    seen = torch.zeros(shape)
    for box in split_box(shape, limit):
        assert 0 < seen[box].numel() <= limit
        seen[box] += 1
    assert (seen == 1).all()


def test_patches_come_in_chunks_in_the_order_of_the_output(tiled):
    conv, x = FCKANConv2d(2, 3, 3, stride=2, padding=1), torch.randn(2, 2, 11, 11)
    outputs = [layer(rows) for layer, rows in conv.patches(x)]
    assert max(map(len, outputs)) <= 20
    assert_close(torch.cat(outputs), conv(x).movedim(1, -1).flatten(0, 2))


@pytest.mark.parametrize(
    ("name", "value"), [("stride", 2), ("padding", (0, 2)), ("dilation", (2, 1)), ("padding_mode", "skip")]
)
def test_a_setting_that_is_changed_later_takes_effect(name, value):
    conv, x = FCKANConv2d(2, 3, 3, padding=1, functions="chebyshev"), torch.randn(2, 2, 6, 5)
    built = FCKANConv2d.from_layers(conv.layers, **conv.geometry() | {name: value})
    setattr(conv, name, value)
    assert_close(conv(x), built(x))
    with pytest.raises(ValueError, match=name):
        setattr(conv, name, -1)
    assert conv.geometry() == built.geometry()


def test_sizes_may_be_arrays_as_in_conv2d():
    conv = FCKANConv2d(1, 2, np.array([3, 1]), stride=np.int64(2))
    assert (conv.kernel_size, conv.stride) == ((3, 1), (2, 2))


def test_unbatched_and_empty_inputs():
    conv, x = FCKANConv2d(2, 3, 3, padding=1, padding_mode="reflect"), torch.randn(2, 4, 5)
    assert_close(conv(x), conv(x[None])[0])
    y, gradients = with_gradients(conv, conv, torch.empty(0, 2, 4, 5))
    assert y.shape == (0, 3, 4, 5)
    assert not any(gradient.any() for gradient in gradients)


def test_a_nan_reaches_only_the_patches_that_hold_it(tiled):
    x = torch.randn(2, 1, 30)
    x[1, 0, 10] = torch.nan
    assert FCKANConv1d(1, 1, 3)(x).isnan().nonzero().tolist() == [[1, 0, 8], [1, 0, 9], [1, 0, 10]]


def test_third_derivatives_pass_through_the_tiles(tiled):
    conv, x = FCKANConv1d(2, 2, 3, **DOUBLE), torch.randn(2, 2, 15, **DOUBLE, requires_grad=True)

    def derivatives(run):
        found = [run(x)]
        for _ in range(2):
            found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=True)
        return found, torch.autograd.grad(found[-1].square().sum(), list(conv.parameters()))

    assert_close(derivatives(conv), derivatives(lambda x: patch_by_patch(conv, x)))


def test_transforms_agree_with_autograd_on_large_inputs(tiled):
    conv, x = FCKANConv1d(1, 2, 2, **DOUBLE), torch.randn(2, 1, 12, **DOUBLE)
    jacobian = torch.autograd.functional.jacobian(lambda x: patch_by_patch(conv, x), x)
    assert_close(torch.func.jacrev(conv)(x), jacobian)
    assert_close(torch.func.jacfwd(conv)(x), jacobian)
    assert_close(torch.autograd.functional.jacobian(conv, x, vectorize=True), jacobian)
    assert_close(torch.vmap(conv)(x), conv(x))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(conv(forward_ad.make_dual(x, x.cos()))).tangent
    assert_close(tangent, torch.tensordot(jacobian, x.cos(), 3))


def test_backward_uses_the_weights_that_forward_was_given(tiled):
    conv, other, x = FCKANConv1d(2, 2, 3), FCKANConv1d(2, 2, 3), torch.randn(2, 2, 15)
    state = dict(other.named_parameters())
    found = with_gradients(lambda x: torch.func.functional_call(conv, state, x), other, x)
    assert_close(found, with_gradients(other, other, x))


def test_threads_share_one_convolution(tiled):
    conv, inputs = FCKANConv1d(2, 2, 3), torch.randn(4, 2, 2, 30)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: with_gradients(conv, conv, x), inputs))
    assert_close(found, [with_gradients(conv, conv, x) for x in inputs], rtol=0, atol=0)


def test_frozen_parameters_and_inference_mode(tiled):
    conv, x = FCKANConv1d(2, 2, 3), torch.randn(2, 2, 30, requires_grad=True)
    y, (gradient, *_) = with_gradients(conv, conv, x)
    with torch.inference_mode():
        assert_close(conv(x), y)
    conv.requires_grad_(False)(x).sin().sum().backward()
    assert_close(x.grad, gradient)


def test_autocast_holds_in_the_recomputed_tiles(tiled):
    conv, x = FCKANConv2d(2, 3, 3), torch.randn(2, 2, 8, 8)
    y, gradients = with_gradients(torch.autocast("cpu", torch.bfloat16)(conv), conv, x)
    assert y.dtype == torch.bfloat16
    for found, exact in zip(gradients, with_gradients(conv, conv, x)[1], strict=True):
        assert found.dtype == torch.float32
        assert (found - exact).abs().max() < 0.03 * exact.abs().max()


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 1e-12},
        pytest.param({"learn_grid": True, "dropout": 1e-12, "padding_mode": "skip"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_compiles_to_one_graph_for_every_large_batch(tiled, options):
    torch.compiler.reset()
    conv = FCKANConv2d(2, 2, (1, 2), padding=1, **options, **DOUBLE)
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch, stance in ((3, "default"), (9, "fail_on_recompile")):
        x = torch.randn(batch, 2, 5, 7, **DOUBLE)
        with torch.compiler.set_stance(stance):
            assert_close(with_gradients(compiled, conv, x), with_gradients(conv, conv, x))


def test_builds_on_meta_and_copies():
    conv = FCKANConv2d(2, 4, 3, groups=2, device="meta")
    assert conv(torch.empty(5, 2, 900, 900, device="meta")).shape == (5, 4, 898, 898)
    conv.to_empty(device="cpu").reset_parameters()
    x = torch.randn(1, 2, 4, 4)
    assert_close(copy.deepcopy(conv)(x), conv(x))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FCKANConv2d(3, 4, 3, groups=2), "in_channels to be divisible by groups=2, got 3"),
        (lambda: FCKANConv2d(3, 4, (3, 3, 3)), "kernel_size to be a whole number or a sequence of 2"),
        (lambda: FCKANConv2d(3, 4, 3, stride=0), "stride .* at least 1, got 0"),
        (lambda: FCKANConv2d(3, 4, 3, stride=2, padding="same"), "stride of 1"),
        (lambda: FCKANConv2d(3, 4, 3, padding="full"), "'same', 'valid', got 'full'"),
        (lambda: FCKANConv2d(3, 4, 3, padding_mode="wrap"), "got 'wrap'"),
        (
            lambda: FCKANConv2d(3, 4, 3)(torch.zeros(1, 2, 5, 5)),
            r"\[batch, 3, height, width\].*\[1, 2, 5, 5\]",
        ),
        (
            lambda: FCKANConv1d(3, 4, 3, dilation=3)(torch.zeros(3, 6)),
            "length of at least the kernel's 7, got 6",
        ),
    ],
)
def test_errors_say_what_was_expected_and_what_came(build, message):
    with pytest.raises(ValueError, match=message):
        build()


PEAK = """
import resource, sys, torch
from fckan_kernels import FCKANConv2d
conv = FCKANConv2d(64, 64, 3, padding=1)
x = torch.randn(*map(int, sys.argv[1:]), requires_grad=True)
with open("/proc/self/statm") as pages:
    before = int(pages.read().split()[1]) * resource.getpagesize()
conv(x).sum().backward()
with open("/proc/self/status") as status:
    print(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("shape", [(32, 64, 56, 56), pytest.param((1, 64, 316, 316), marks=pytest.mark.slow)])
def test_both_passes_add_under_300_mb(shape):
    if backend_name("cpu") != "native":
        pytest.skip("takes minutes without the native kernels")
    command = [sys.executable, "-c", PEAK, *map(str, shape)]
    added = int(subprocess.run(command, capture_output=True, check=True).stdout)
    print(f"{added / 1e6:.0f} MB")
    assert added < 300e6

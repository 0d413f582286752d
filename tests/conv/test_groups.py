"""Groups share each call of an operator, and give what their layers do one by one."""

import pytest
import torch
from torch.testing import assert_close

import fckan_kernels as fk
from fckan_kernels.nn.conv import kernel
from fckan_kernels.ops import patches

from .test_conv import DOUBLE, patch_by_patch, tiles_of, with_gradients


def operator_calls(conv, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        conv(x).sum().backward()
    return sum(event.name.startswith("fckan::") for event in profile.events())


def test_more_groups_make_no_more_calls():
    few, many = (operator_calls(fk.FCKANConv2d(n, n, 3, groups=n), torch.randn(2, n, 5, 5)) for n in (2, 16))
    assert few == many


@pytest.mark.parametrize("tile", [10, 10**6])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"functions": "rbf", "learn_grid": True, "norm": "layer"},
        {"functions": ("chebyshev", "morlet", "linear"), "combine": "concat"},
        {"combine": "concat_linear", "dropout": 0.3},
        {"grid_size": [3, 9, 9, 4, 9, 5], "grid_range": [(-k, 1) for k in range(6)]},
    ],
    ids=str,
)
def test_stacked_layers_equal_each_layer_on_its_patches(options, tile, monkeypatch):
    conv = fk.FCKANConv2d(6, 6, (2, 3), (2, 1), 1, (1, 2), 3, **options, **DOUBLE)
    x, results = torch.randn(2, 6, 4, 6, **DOUBLE), []
    for parameter in conv.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    monkeypatch.delattr(kernel, "_alone")
    patch = tiles_of(tile)
    try:
        for run in (conv, lambda x: patch_by_patch(conv, x)):
            torch.manual_seed(1)
            results.append(with_gradients(run, conv, x))
    finally:
        patch.undo()
    assert_close(*results)


def test_layers_that_differ_or_are_hooked_run_one_by_one():
    conv, x, seen = fk.FCKANConv1d(2, 2, 3, groups=2), torch.randn(2, 2, 9), []
    with conv.layers[1].register_forward_hook(lambda *_: seen.append(True)):
        conv(x)
    assert seen == [True]
    fk.refine(conv.layers[0], torch.randn(50, 3), grid_size=8)
    assert_close(conv(x), patch_by_patch(conv, x))


def test_a_frozen_group_gets_no_gradient_and_a_nan_stays_in_its_group():
    conv, x = fk.FCKANConv1d(2, 2, 3, groups=2), torch.randn(2, 2, 9)
    conv.layers[0].requires_grad_(False)
    x[0, 0, 4] = torch.nan
    conv(x).sum().backward()
    assert all(parameter.grad is None for parameter in conv.layers[0].parameters())
    assert all(parameter.grad.isfinite().all() for parameter in conv.layers[1].parameters())


def test_compiled_groups_share_each_call_in_bands(monkeypatch):
    def counted(graph, _):
        counts.append(sum("fckan.edge_sum" in str(node.target) for node in graph.graph.nodes))
        return graph

    monkeypatch.setattr(patches, "CPU_TILE", 1)
    torch.compiler.reset()
    conv, x, counts = (
        fk.FCKANConv1d(3, 3, 2, groups=3, learn_grid=True, **DOUBLE),
        torch.randn(2, 3, 9, **DOUBLE),
        [],
    )
    found = with_gradients(torch.compile(conv, fullgraph=True, backend=counted), conv, x)
    assert_close(found, with_gradients(lambda x: patch_by_patch(conv, x), conv, x))
    assert counts == [2 * (fk.ops.backend_name("cpu") != "reference")]  # one for each band

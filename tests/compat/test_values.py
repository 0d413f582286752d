"""Extreme values, unusual tensors, half precision and refused settings."""

import copy

import numpy as np
import pytest
import torch

import fckan_kernels as fk
from fckan_kernels import limits
from fckan_kernels.functions import BUILT_IN, BSpline, Chebyshev, ReLUBump, Wavelet
from fckan_kernels.functions.combiners import COMBINERS

from .layers import assert_near, device_of, exact, outputs_and_gradients

WAVELETS = [name for name, kind in BUILT_IN.items() if issubclass(kind, Wavelet)]
UNEVEN = [BSpline(uneven=True), ReLUBump(uneven=True)]


def assert_finite_and_right(layer, x, share=1e-4):
    found, expected = outputs_and_gradients(layer, x), exact(outputs_and_gradients, layer, x)
    assert all(each.isfinite().all() for each in found)
    assert_near(found, expected, share)


@pytest.mark.parametrize("function", [*BUILT_IN, *UNEVEN], ids=str)
@pytest.mark.parametrize("out_features", [1, 33])
def test_a_nan_makes_its_own_row_nan_and_no_other(backend, function, out_features):
    layer = fk.KANLayer(5, out_features, function, base=False, device=device_of(backend))
    x = torch.randn(40, 5, device=device_of(backend))
    x[17, 3] = torch.nan
    assert torch.equal(layer(x).isnan(), x.isnan().any(1, keepdim=True).expand(-1, out_features))


@pytest.mark.parametrize("combine", COMBINERS)
def test_every_combiner_hands_on_a_nan(backend, combine):
    layer = fk.FCKANLayer(3, 2, combine=combine, device=device_of(backend))
    y = layer(torch.tensor([[0.1, torch.nan, 0.3], [0.1, 0.2, 0.3]], device=device_of(backend)))
    assert y[0].isnan().all() and y[1].isfinite().all()


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("kind", [BSpline, ReLUBump])
@pytest.mark.parametrize("uneven", [False, True])
def test_values_on_knots(backend, kind, order, uneven):
    layer = fk.KANLayer(2, 3, kind(4, order, (-1, 1), uneven=uneven), device=device_of(backend))
    knots = torch.arange(-2 - order, 3 + order, device=device_of(backend)) / 2
    assert_finite_and_right(layer, torch.stack([knots, knots.flip(0)], dim=1))


@pytest.mark.parametrize("function", WAVELETS)
def test_a_wavelet_scale_of_zero(backend, function):
    layer = fk.KAN([3, 2], function, device=device_of(backend))  # its translations are 0, near `x`
    with torch.no_grad():
        next(layer.blocks()).terms[0].scale[:2] = torch.tensor([[0.0, -0.0], [1e-42, -1e-9]])
    x = 1e-4 * torch.randn(8, 3, device=device_of(backend))
    x[0] = 0
    assert_finite_and_right(layer, x)
    assert all(each.isfinite().all() for each in outputs_and_gradients(layer, 1e34 * x))


@pytest.mark.parametrize("function", ["bs", "relu", "rbf", "rswaf", "legendre", *WAVELETS, *UNEVEN], ids=str)
@pytest.mark.parametrize("learn_grid", [False, True])
def test_huge_values_in_a_function_that_decays(backend, function, learn_grid):
    layer = fk.KANLayer(3, 2, function, base=False, learn_grid=learn_grid, device=device_of(backend))
    huge = torch.tensor([1e10, -1e10, 3e19, -3e19, 1e30, -1e30])
    x = torch.stack([huge, torch.randn(6), huge.roll(1)], dim=1).to(device_of(backend))
    assert_finite_and_right(layer, x)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"functions": "bs"},
        {"functions": "rbf"},
        {"functions": UNEVEN[0]},
        {"combine": "cubic"},
        {"norm": "layer"},
        {"learn_grid": True},
    ],
    ids=str,
)
def test_a_grid_of_100_stays_within_one_percent_in_bfloat16(backend, settings, autocast):
    layer = fk.FCKANLayer(16, 8, grid_size=100, device=device_of(backend), **settings)
    for parameter in layer.parameters():
        if parameter.dim() == 3:  # rough curves, which show a misplaced knot
            torch.nn.init.normal_(parameter, std=0.2)
    x = torch.randn(256, 16, device=device_of(backend)).bfloat16()
    with torch.autocast(device_of(backend), torch.bfloat16, enabled=autocast):
        y = (layer if autocast else copy.deepcopy(layer).bfloat16())(x)
    assert y.dtype == torch.bfloat16
    assert_near(y, layer(x.float()), 0.01)


@pytest.mark.parametrize("shape", [(1, 1), (2, 1, 3, 1), (0, 4, 1), (4, 0, 1), (1,)])
def test_sizes_of_one_and_any_leading_dimensions(backend, shape):
    layer = fk.FCKAN([1, 1, 1], grid_size=1, spline_order=1, device=device_of(backend), dtype=torch.float64)
    x = torch.randn(shape, device=device_of(backend), dtype=torch.float64)
    found, expected = outputs_and_gradients(layer, x), exact(outputs_and_gradients, layer, x.reshape(-1, 1))
    assert_near(found, [expected[0].view(shape), expected[1].view(shape), *expected[2:]])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_tensors(layout):
    layer, parts = fk.FCKANLayer(3, 3), [torch.randn(2, 3), torch.randn(5, 3)]
    x = torch.nested.nested_tensor(parts, layout=layout)
    assert_near((x + layer(x)).unbind(), [part + layer(part) for part in parts], 1e-6)


def test_a_layer_swapped_into_a_transformer_works_in_eval_mode():
    block, x = torch.nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True), torch.randn(2, 5, 4)
    block.linear1, block.linear2 = fk.FCKANLayer(4, 6), fk.KANLayer(6, 4)
    expected = block(x)
    with torch.no_grad():
        assert_near(block.eval()(x), expected, 1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(fk.FCKANLayer, (3, 2)), (fk.KANLayer, (3, 2)), (fk.FCKAN, ([3, 2],)), (fk.KAN, ([3, 2],))],
)
def test_skip_init_then_loading(kind, arguments):
    source, target, x = kind(*arguments), torch.nn.utils.skip_init(kind, *arguments), torch.randn(4, 3)
    target.load_state_dict(source.state_dict())
    assert torch.equal(target(x), source(x))


def test_sparse_tensors():
    layer, x = fk.FCKANLayer(3, 2), torch.randn(4, 3).relu()
    assert torch.equal(layer(x.to_sparse()), layer(x))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(2, 2, 2), ValueError, r"expected 4 features .* got 2 .*flatten the image"),
        (torch.zeros(()), ValueError, "got a scalar"),
        (torch.zeros(4, dtype=torch.float64), TypeError, "dtype torch.float32, got torch.float64"),
        (torch.zeros(4, dtype=torch.int64), TypeError, "got torch.int64"),
        (torch.zeros(4, device="meta"), RuntimeError, "on cpu, where the model is, got one on meta"),
        ([0.0] * 4, TypeError, "expected a tensor, got list"),
    ],
)
def test_a_wrong_input_is_named(x, error, message):
    with pytest.raises(error, match=message):
        fk.FCKANLayer(4, 2)(x)


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda n: fk.KANLayer(2, 2, grid_size=n), limits.MAX_GRID_SIZE),
        (lambda n: fk.KANLayer(2, 2, grid_size=[3, n]), limits.MAX_GRID_SIZE),
        (lambda n: fk.KANLayer(2, 2, spline_order=n), limits.MAX_SPLINE_ORDER),
        (lambda n: fk.KANLayer(2, 2, Chebyshev(n)), limits.MAX_DEGREE),
        (lambda n: fk.FCKANLayer(2, 2, ["dog"] * n), limits.MAX_BRANCHES),
    ],
    ids=["grid", "grids", "order", "degree", "branches"],
)
def test_a_limit_itself_works_and_more_is_refused(build, limit):
    layer, x = build(limit).double(), torch.randn(5, 2, dtype=torch.float64)
    assert_near(outputs_and_gradients(layer, x), exact(outputs_and_gradients, layer, x), 1e-8)
    with pytest.raises(ValueError, match=f"to {limit:,}, got {limit + 1}"):
        build(limit + 1)


@pytest.mark.slow
@pytest.mark.parametrize("function", ["bs", "rbf", "dog"])
@pytest.mark.parametrize("widths", [(1024, 1), (1, 1024)])
def test_tensors_of_more_than_two_to_the_31_elements(function, widths):
    """Needs 9 GB on a CPU: NumPy's zeros take no memory until they are written."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = fk.KANLayer(*widths, function, base=function != "dog", device=device)  # one operator call
    x, incoming = (torch.from_numpy(np.zeros((2**21 + 8, width), np.float32)).to(device) for width in widths)
    x[-8:], incoming[-8:] = torch.randn_like(x[-8:]), torch.randn_like(incoming[-8:])

    def last_rows(layer, x):
        y = layer(x.requires_grad_())
        grad_x, *others = torch.autograd.grad(y, [x, *layer.parameters()], incoming[-len(x) :].to(y.dtype))
        return [y[-8:], grad_x[-8:], *others]

    tail = x[-8:].clone()
    assert_near(last_rows(layer, x), exact(last_rows, layer, tail), 1e-4)

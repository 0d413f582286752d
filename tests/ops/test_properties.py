"""Random models, shapes, strides and dtypes against the float64 reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fckan_kernels as fk
from fckan_kernels import functions
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.nn.network import DTYPES
from tests.closeness import assert_as_accurate
from tests.compat.layers import BACKENDS, assert_near, device_of, exact

KERNELS = [name for name in BACKENDS if name != "reference"]
SIZES = st.sampled_from([1, 2, 3, 7, 8, 15, 16, 17, 33, 65])
FUNCTIONS = st.one_of(
    st.sampled_from(sorted(functions.BUILT_IN)),
    st.builds(functions.BSpline, uneven=st.booleans()),
    st.builds(functions.ReLUBump, uneven=st.booleans()),
    st.builds(functions.Legendre, st.integers(1, 9)),
    st.builds(functions.Fourier, st.integers(1, 9)),
)


@st.composite
def grids(draw, in_features):
    size, ends = st.integers(1, 40), st.tuples(st.floats(-3, -0.5), st.floats(0.5, 3))
    return {
        "grid_size": draw(size | st.lists(size, min_size=in_features, max_size=in_features)),
        "grid_range": draw(ends | st.lists(ends, min_size=in_features, max_size=in_features)),
        "spline_order": draw(st.integers(1, 5)),
    }


def strided(draw, shape, **factory):
    """Random values, in a random order of dimensions, with gaps and an offset."""
    order = draw(st.permutations(range(len(shape))))
    steps, offset = [draw(st.integers(1, 2)) for _ in shape], draw(st.integers(0, 1))
    room = torch.randn([shape[k] * steps[k] + offset for k in order], **factory)
    room = room.permute([order.index(k) for k in range(len(shape))])
    return room[tuple(slice(offset, None, step) for step in steps)]


def inputs(draw, layer, **factory):
    leading = draw(st.lists(st.sampled_from([0, 1, 2, 5, 19]), max_size=2))
    return (strided(draw, [*leading, width], **factory) for width in (layer.in_features, layer.out_features))


def differentiate(layer, x, incoming):
    x = x.detach().requires_grad_()
    y = layer(x)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], incoming.to(y.dtype))]


@pytest.mark.parametrize("backend", KERNELS)
@settings(max_examples=150)
@given(data=st.data(), function=FUNCTIONS, widths=st.tuples(SIZES, SIZES), dtype=st.sampled_from(DTYPES))
def test_a_layer_is_as_accurate_as_plain_pytorch(backend, data, function, widths, dtype):
    torch.manual_seed(0)
    factory = {"device": device_of(backend), "dtype": dtype}
    options = data.draw(grids(widths[0])) | {name: data.draw(st.booleans()) for name in ("base", "bias")}
    layer = fk.KANLayer(*widths, function, **options, **factory)
    x, incoming = inputs(data.draw, layer, **factory)
    with fk.use_backend(backend):
        found = differentiate(layer, x, incoming)
    with fk.use_backend("reference"):
        plain = differentiate(layer, x, incoming)
    expected = exact(lambda *given: differentiate(*given, incoming), layer, x)
    for k, results in enumerate(zip(found, plain, expected, strict=True)):
        assert_as_accurate(*results, f"result {k}")


@pytest.mark.parametrize("backend", KERNELS)
@settings(max_examples=80)
@given(
    data=st.data(),
    branches=st.lists(FUNCTIONS, min_size=1, max_size=3),
    widths=st.tuples(st.integers(3, 9), st.tuples(st.integers(3, 18), st.integers(0, 2)), SIZES),
    options=st.fixed_dictionaries(
        {
            "combine": st.sampled_from(list(COMBINERS)),
            "combine_at": st.sampled_from(["output", "every_layer"]),
            "norm": st.sampled_from([None, "layer"]),
            "dropout": st.sampled_from([0.0, 0.3]),
            "learn_grid": st.booleans(),
        }
    ),
)
def test_a_network_equals_the_reference(backend, data, branches, widths, options):
    torch.manual_seed(0)
    factory = {"device": device_of(backend), "dtype": torch.float64}
    model = fk.FCKAN(widths, branches, **options, **data.draw(grids(widths[0])), **factory)
    x, incoming = inputs(data.draw, model, **factory)

    def run(model, x):
        torch.manual_seed(1)  # the same dropped edges
        return differentiate(model, x, incoming)

    with fk.use_backend(backend):
        assert_near(run(model, x), exact(run, model, x), 1e-8)

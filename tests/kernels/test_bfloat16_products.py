"""The route that processors with bfloat16 instructions take, forced on any."""

import pytest
import torch

import fckan_kernels as fk

from ..compat.layers import assert_near, exact, outputs_and_gradients

expanded = pytest.importorskip("fckan_kernels.backends.native.expanded", exc_type=ImportError)


@pytest.fixture
def calls(monkeypatch):
    for name, value in {"HAS_BFLOAT16": True, "MIN_ROWS": 9, "MIN_OUTPUTS": 5, "BASIS_ELEMENTS": 1}.items():
        monkeypatch.setattr(expanded, name, value)
    made, expand = [], expanded._expand
    monkeypatch.setattr(expanded, "_expand", lambda *given: made.append(given) or expand(*given))
    with fk.use_backend("native"):
        yield made


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("function", "base"), [("bs", True), ("rbf", False), ("bs", "gelu"), ("base", False)]
)
def test_it_agrees_with_the_reference_over_several_chunks(calls, function, base, autocast):
    dtype = torch.float32 if autocast else torch.bfloat16
    layer, x = fk.KANLayer(37, 7, function, base=base, dtype=dtype), torch.randn(83, 37).to(dtype)
    found = outputs_and_gradients(layer, x, torch.autocast("cpu", torch.bfloat16, autocast)(layer.forward))
    assert len(calls) == 6 and [each.dtype for each in found] == [torch.bfloat16] + [dtype] * (len(found) - 1)
    assert_near(found, exact(outputs_and_gradients, layer, x), 4 * torch.finfo(torch.bfloat16).eps)


def test_a_nan_stays_in_its_row_and_frozen_weights_get_no_gradient(calls):
    layer, x = fk.KANLayer(3, 6, dtype=torch.bfloat16).requires_grad_(False), torch.randn(20, 3).bfloat16()
    x[4, 1] = torch.nan
    y, grad_x = outputs_and_gradients(layer, x)
    assert calls and y.isnan().any(1).nonzero().tolist() == grad_x.isnan().any(1).nonzero().tolist() == [[4]]

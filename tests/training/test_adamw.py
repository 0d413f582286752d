import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels import _torch
from fckan_kernels.training import adamw

LAYOUTS = {
    "contiguous": lambda values: values.clone(),
    "transposed": lambda values: values.T.contiguous().T,
    "with gaps": lambda values: values.repeat_interleave(2, dim=1)[:, ::2],
}


@pytest.mark.parametrize("route", ["native", "reference", "public"])
@pytest.mark.parametrize("dtypes", [(torch.float32,) * 3, (torch.float64, torch.float32, torch.float64)])
def test_late_gradients_and_any_strides_give_pytorchs_update(route, dtypes, monkeypatch):
    starts = [torch.randn(7, 5, dtype=dtype) for dtype in dtypes for _ in LAYOUTS]
    layouts = list(LAYOUTS.values())
    ours = [nn.Parameter(layouts[k % 3](start)) for k, start in enumerate(starts)]
    theirs = [nn.Parameter(start.clone()) for start in starts]
    if route == "public":
        monkeypatch.setattr(adamw, "fused_adamw", _torch._public_adamw)
    with fk.use_backend("native" if route == "native" else "reference"):
        optimizer = adamw.AdamW(nn.ParameterList(ours), weight_decay=0.1)
    expected = torch.optim.AdamW(theirs, 0.01, weight_decay=0.1)
    for step in range(12):
        for k, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            other.grad = torch.randn_like(other) if step >= k else None
            one.grad = None if other.grad is None else layouts[k // 3](other.grad)
        optimizer.step(0.01)
        expected.step()
    torch.testing.assert_close(ours, theirs)

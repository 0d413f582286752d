"""With no Apple GPU here, the `meta` device stands in for one that lacks float64."""

import torch
from torch import nn

from fckan_kernels.nn.state import devices


def test_only_mps_lacks_float64():
    widest = [devices.widest(torch.device(name)) for name in ("cpu", "cuda", "mps")]
    assert widest == [torch.float64, torch.float64, torch.float32]


def test_a_value_leaves_such_a_device_before_it_is_cast(monkeypatch):
    def moved(tensor):
        assert tensor.dtype == torch.float32
        return torch.zeros(tensor.shape)

    assert devices.in_float64(torch.ones(2, device="meta")).is_meta
    monkeypatch.setattr(devices, "widest", lambda device: torch.float32)
    monkeypatch.setattr(torch.Tensor, "cpu", moved)
    layer = devices.in_float64(nn.Linear(2, 2, device="meta"))
    for found in (devices.in_float64(torch.ones(2, device="meta")), layer.weight):
        assert (found.device.type, found.dtype) == ("cpu", torch.float64)

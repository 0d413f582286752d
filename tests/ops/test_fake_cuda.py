"""What can be checked of a CUDA model without a GPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import fckan_kernels as fk


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_a_cuda_model_is_captured_whole_on_the_fused_operators():
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = fk.FCKANLayer(5, 3, device="cuda").requires_grad_(False)
        x = torch.empty(7, 5, device="cuda")
    graph = torch.export.export(model, (x,), strict=True).graph
    calls = [str(node.target) for node in graph.nodes if node.op == "call_function"]
    assert calls == ["fckan.edge_sum.default", "fckan.contraction.default", "fckan.combine.default"]

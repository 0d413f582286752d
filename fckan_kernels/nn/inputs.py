"""The inputs that a network accepts, which are the same as `nn.Linear`'s."""

from typing import Any

import torch
from torch import Tensor, nn

from .._torch import ragged_dimension
from ..integrations.accelerate import is_wrapped


def result_dtype(network: Any, x: Tensor, weight: Tensor) -> torch.dtype:
    """Check `x` against a network's width and one of its weights, and return the dtype of the output."""
    shape, dtype, in_features = x.shape, x.dtype, network.in_features
    if not shape or shape[-1] != in_features:
        hint = "; flatten the image first" if len(shape) > 2 and shape[1:].numel() == in_features else ""
        raise ValueError(
            f"expected {in_features} features in the last dimension, "
            f"got {shape[-1] if shape else 'a scalar'} (shape {list(shape)}){hint}"
        )
    if x.device != weight.device and not is_wrapped(network):
        raise RuntimeError(f"expected an input on {weight.device}, where the model is, got one on {x.device}")
    device = "cpu" if x.is_cpu else x.device.type
    autocast = (
        x.is_cpu or x.is_cuda or torch.amp.is_autocast_available(device)
    ) and torch.is_autocast_enabled(device)
    if autocast and dtype.is_floating_point and torch.float64 not in (dtype, weight.dtype):
        return torch.get_autocast_dtype(device)
    if dtype != weight.dtype and not (dtype.is_floating_point and is_wrapped(network)):
        raise TypeError(f"expected an input of the model's dtype {weight.dtype}, got {dtype}")
    return dtype


def as_traced_step(module: nn.Module, x: Any) -> Any:
    """Record `module(x)` as one step of a `torch.fx` graph, as PyTorch's own layers are."""
    path = x.tracer.path_of_module(module)
    if not path:
        raise TypeError("torch.fx traces a KAN as one step of a larger module; wrap it in nn.Sequential")
    return x.tracer.create_proxy("call_module", path, (x,), {})


def forward_other(network: nn.Module, x: Any) -> Any:
    """`network.forward` of anything but a dense tensor."""
    if isinstance(x, torch.fx.Proxy):
        return as_traced_step(network, x)
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a tensor, got {type(x).__name__}")
    if x.layout == torch.jagged:
        ragged: Any = x
        y = network.forward(ragged.values())
        return torch.nested.nested_tensor_from_jagged(
            y, ragged.offsets(), ragged.lengths(), ragged_dimension(x)
        )
    if x.is_nested:
        return torch.nested.as_nested_tensor([network.forward(part) for part in x.unbind()])
    return network.forward(x.to_dense())

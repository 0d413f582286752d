"""The one module that holds every model."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .block import Block
from .spec import NetworkSpec, one_of
from .stage import Stage

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Network(nn.Module):
    """A sequence of stages, from `[..., in_features]` to `[..., out_features]`."""

    KINDS: ClassVar[dict[str, type["Network"]]] = {}

    def __init__(self, spec: NetworkSpec, *, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        one_of("dtype", dtype or torch.get_default_dtype(), DTYPES)
        self.kind = spec.kind
        self.in_features, self.out_features = spec.stages[0].in_features, spec.stages[-1].out_features
        self.stages: Any = nn.ModuleList(Stage(stage, device=device, dtype=dtype) for stage in spec.stages)

    @staticmethod
    def from_spec(spec: NetworkSpec, *, device: Any = None, dtype: torch.dtype | None = None) -> "Network":
        """A freshly initialised network of the class that `spec.kind` names."""
        one_of("kind", spec.kind, Network.KINDS)
        cls = Network.KINDS[spec.kind]
        network = cls.__new__(cls)
        Network.__init__(network, spec, device=device, dtype=dtype)
        return network

    @property
    def spec(self) -> NetworkSpec:
        """The network as it now is."""
        return NetworkSpec(tuple(stage.spec for stage in self.stages), self.kind)

    def blocks(self) -> Iterator[Block]:
        """Every block, in the order that they run."""
        return (block for stage in self.stages for branch in stage.branches for block in branch)

    def reset_parameters(self) -> None:
        for module in self.stages.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        """Check `x` against the model, as `nn.Linear` would, and return the dtype of the output."""
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, got {type(x).__name__}")
        if x.dim() == 0 or x.shape[-1] != self.in_features:
            hint = (
                "; flatten the image first" if x.dim() > 2 and x.shape[1:].numel() == self.in_features else ""
            )
            raise ValueError(
                f"expected {self.in_features} features in the last dimension, "
                f"got {x.shape[-1] if x.dim() else 'a scalar'} (shape {list(x.shape)}){hint}"
            )
        weight = self.stages[0].branches[0][0].terms[0].weight
        if x.device != weight.device:
            raise RuntimeError(
                f"expected an input on {weight.device}, where the model is, got one on {x.device}"
            )
        device = x.device.type
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        if autocast and x.is_floating_point() and torch.float64 not in (x.dtype, weight.dtype):
            return torch.get_autocast_dtype(device)
        if x.dtype != weight.dtype:
            raise TypeError(f"expected an input of the model's dtype {weight.dtype}, got {x.dtype}")
        return x.dtype

    def forward(self, x: Tensor) -> Tensor:
        dtype = self._result_dtype(x)
        y = x if x.dim() == 2 else x.reshape(-1, self.in_features)
        for stage in self.stages:
            y = stage(y, dtype)
        return y if x.dim() == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


Network.KINDS["Network"] = Network

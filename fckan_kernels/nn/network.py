"""The one module that holds every model."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import settings
from .block import Block
from .lookup import parameter
from .spec import NetworkSpec, one_of
from .stage import Stage

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_TO_FIRST_TERM = ("stages", "0", "branches", "0", "0", "terms", "0")


def _is_sharded(weight: Tensor) -> bool:
    return hasattr(weight, "placements")


class Network(nn.Module):
    """A sequence of stages, from `[..., in_features]` to `[..., out_features]`."""

    KINDS: ClassVar[dict[str, type["Network"]]] = {}
    _modules: dict[str, Any]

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

    def get_extra_state(self) -> Tensor:
        weight = self._first_weight()
        return settings.encode(self.spec, torch.device("cpu") if weight.is_meta else weight.device)

    def set_extra_state(self, state: Any) -> None:
        # PyTorch calls this before it loads the stages, so a refused state changes nothing.
        settings.check(state, self.spec)

    def _first_weight(self) -> Tensor:
        module: Any = self
        for name in _TO_FIRST_TERM:
            children = module._modules
            module = children[name] if name in children else getattr(module, name)  # through a wrapper
        return parameter(module, "weight")

    def _result_dtype(self, x: Tensor) -> torch.dtype:
        """Check `x` against the model, as `nn.Linear` would, and return the dtype of the output."""
        shape, dtype, weight = x.shape, x.dtype, self._first_weight()
        if not shape or shape[-1] != self.in_features:
            hint = (
                "; flatten the image first"
                if len(shape) > 2 and shape[1:].numel() == self.in_features
                else ""
            )
            raise ValueError(
                f"expected {self.in_features} features in the last dimension, "
                f"got {shape[-1] if shape else 'a scalar'} (shape {list(shape)}){hint}"
            )
        # FSDP moves and casts a stage's weights only when that stage runs.
        if x.device != weight.device and not _is_sharded(weight):
            raise RuntimeError(
                f"expected an input on {weight.device}, where the model is, got one on {x.device}"
            )
        device = "cpu" if x.is_cpu else x.device.type
        autocast = (x.is_cpu or torch.amp.is_autocast_available(device)) and torch.is_autocast_enabled(device)
        if autocast and dtype.is_floating_point and torch.float64 not in (dtype, weight.dtype):
            return torch.get_autocast_dtype(device)
        if dtype != weight.dtype and not (_is_sharded(weight) and dtype.is_floating_point):
            raise TypeError(f"expected an input of the model's dtype {weight.dtype}, got {dtype}")
        return dtype

    def _on_unusual(self, x: Any) -> Any:
        """The other things that `nn.Linear` takes."""
        if isinstance(x, torch.fx.Proxy):
            path = x.tracer.path_of_module(self)  # type: ignore[attr-defined]
            if not path:
                raise TypeError(
                    "torch.fx traces a KAN as one step of a larger module; wrap it in nn.Sequential"
                )
            return x.tracer.create_proxy("call_module", path, (x,), {})
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, got {type(x).__name__}")
        if x.layout == torch.jagged:
            ragged: Any = x
            y = self.forward(ragged.values())
            return torch.nested.nested_tensor_from_jagged(
                y, ragged.offsets(), ragged.lengths(), ragged._ragged_idx
            )
        if x.is_nested:
            return torch.nested.as_nested_tensor([self.forward(part) for part in x.unbind()])
        return self.forward(x.to_dense())

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return self._on_unusual(x)
        dtype, flat = self._result_dtype(x), x.dim() == 2
        y = x if flat else x.reshape(-1, self.in_features)
        for stage in self._modules["stages"]:
            y = stage(y, dtype)
        return y if flat else y.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


Network.KINDS["Network"] = Network

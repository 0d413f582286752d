"""The one module that holds every model."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..integrations.accelerate import is_offloaded, onloaded
from ..integrations.hugging_face import Pretrainable
from ..plan.cache import CACHE, planned, run_compiled
from .adopt import adopt
from .block import Block
from .inputs import forward_other, result_dtype
from .printing import describe, framed
from .spec import NetworkSpec, one_of
from .stage import Stage
from .state import extra_state
from .state.parameters import stored_parameter

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_TO_FIRST_TERM = ("stages", "0", "branches", "0", "0", "terms", "0")


def _keep_off_the_transformer_fast_path(*_: Any) -> None:
    """In eval mode `nn.TransformerEncoderLayer` reads `linear1.weight` and skips `linear1`, unless some
    submodule has a hook. This one sits on a list, which is never called."""


class Network(Pretrainable):
    """A sequence of stages, from `[..., in_features]` to `[..., out_features]`."""

    KINDS: ClassVar[dict[str, type["Network"]]] = {}
    _modules: dict[str, Any]

    def __init__(self, spec: NetworkSpec, *, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        one_of("dtype", dtype or torch.get_default_dtype(), DTYPES)
        self.kind = spec.kind
        self.in_features, self.out_features = spec.stages[0].in_features, spec.stages[-1].out_features
        self.stages: Any = nn.ModuleList(Stage(stage, device=device, dtype=dtype) for stage in spec.stages)
        self.stages.register_forward_pre_hook(_keep_off_the_transformer_fast_path)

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
        super().reset_parameters()
        for module in self.stages.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def get_extra_state(self) -> Tensor:
        weight = self._first_weight()
        return extra_state.encode(self.spec, torch.device("cpu") if weight.is_meta else weight.device)

    def set_extra_state(self, state: Any) -> None:
        # PyTorch calls this before it loads the stages, so a refused state changes nothing.
        spec = extra_state.adopted(state, self.spec)
        if spec is not None:
            adopt(self.stages, spec)

    def _first_weight(self) -> Tensor:
        module: Any = self
        for name in _TO_FIRST_TERM:
            children = module._modules
            module = children[name] if name in children else getattr(module, name)  # through a wrapper
        return stored_parameter(module, "weight")

    def forward(self, x: Tensor) -> Tensor:
        compiling = is_dynamo_compiling()
        found = None if compiling else self.__dict__.get(CACHE)
        if found is not None and (y := found.repeat(self._modules, x)) is not None:
            return y
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return forward_other(self, x)
        found, tensors = (None, ()) if compiling else planned(self)
        weight = tensors[found.first_weight] if found and tensors else self._first_weight()
        dtype, flat = result_dtype(self, x, weight), x.dim() == 2
        rows = x if flat else x.reshape(-1, self.in_features)
        if compiling:
            y = run_compiled(self, rows, dtype)
        else:
            y = found.run(rows, tensors, dtype) if found and tensors else None
        if y is None:
            y = self._module_by_module(rows, dtype, weight.is_meta and is_offloaded(self))
        return y if flat else y.reshape(*x.shape[:-1], self.out_features)

    def _module_by_module(self, y: Tensor, dtype: torch.dtype, offloaded: bool) -> Tensor:
        if offloaded:
            with onloaded(self):
                return self._module_by_module(y, dtype, False)
        for stage in self._modules["stages"]:
            y = stage(y, dtype)
        return y

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != CACHE}

    def __repr__(self) -> str:
        return framed(self, describe(self.spec))


Network.KINDS["Network"] = Network

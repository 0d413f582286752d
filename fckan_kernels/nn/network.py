"""The one module that holds every model."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..integrations.accelerate import is_offloaded, onloaded
from ..integrations.hugging_face import Pretrainable
from ..plan import Lowering, lower_child
from ..plan.cache import CACHE, run_network
from .adopt import adopt
from .block import Block
from .inputs import forward_other, result_dtype
from .printing import describe, framed
from .spec import NetworkSpec, one_of
from .stage import Stage, checked, width_of
from .state import extra_state
from .state.parameters import stored_parameter
from .term import Term

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_TO_FIRST_TERM = ("stages", "0", "branches", "0", "0", "terms", "0")


def _keep_off_the_transformer_fast_path(*_: Any) -> None:
    """A hook that is never run, because it sits on a list of modules.

    In eval mode `nn.TransformerEncoderLayer` reads `linear1.weight` instead of calling `linear1`, unless one
    of its submodules has a hook.
    """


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
        return NetworkSpec(tuple(checked(stage).spec for stage in self.stages), self.kind)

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
            # Only a wrapper lacks the child, and it passes the attribute on from the module inside.
            module = children[name] if name in children else getattr(checked(module), name)
        return stored_parameter(module, "weight")

    def lower(self, steps: Lowering, x: int) -> int:
        """Append the steps of the whole network, as a `Lowerable` does."""
        for stage in self._modules["stages"]:
            x = lower_child(steps, stage, x, width_of(stage), [])
        return x

    def forward(self, x: Tensor) -> Tensor:
        cache = None if is_dynamo_compiling() else self.__dict__.get(CACHE)
        if cache is not None and (y := cache.repeat(self._modules, x)) is not None:
            return y
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return forward_other(self, x)
        weight = self._first_weight()
        dtype, flat = result_dtype(self, x, weight), x.dim() == 2
        rows = x if flat else x.reshape(-1, self.in_features)
        if weight.is_meta and is_offloaded(self):
            with onloaded(self, self._read_only_by_themselves()):
                y = run_network(self, rows, dtype)
        else:
            y = run_network(self, rows, dtype)
        return y if flat else y.reshape(*x.shape[:-1], self.out_features)

    def _read_only_by_themselves(self) -> set[Any]:
        """The terms that lend no weight. They hold nearly all of the weights."""
        terms = [module for module in self.modules() if isinstance(module, Term)]
        return set(terms) - {term.owner for term in terms if term.spec.weight_from is not None}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != CACHE}

    def __repr__(self) -> str:
        return framed(self, describe(self.spec))


Network.KINDS["Network"] = Network

"""Parallel branches and the combiner where they meet."""

import dataclasses
import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .._torch import is_replica
from ..functions.combiners import combiner
from ..plan import Lowerable, Lowering, lower_child
from .block import Block, link_shared
from .init import stage_bias, stage_coefficients
from .nodes import Affine
from .spec import StageSpec
from .state.parameters import parameter


def _transposed_mixing(stage: Any) -> list[Tensor]:
    return [parameter(stage, "mixing").T]


def _takes_dtype(wrapper: nn.Module) -> bool:
    """Whether `wrapper(x, dtype)` is a valid call, as it is for a stage or a block."""
    try:
        inspect.signature(wrapper.forward).bind(None, None)
    except TypeError:
        return False
    return True


def checked(module: Any) -> Any:
    """`module`, which must be a stage, a block, or a wrapper that passes its arguments on to one."""
    if isinstance(module, (Stage, Block)) or (
        _wrapped(module) and (is_dynamo_compiling() or _takes_dtype(module))
    ):
        return module
    raise TypeError(
        f"expected only the network's own stages and blocks in model.stages, got {type(module).__name__}; "
        "to add a layer, use nn.Sequential(model, layer), and to wrap one, pass all of its arguments on"
    )


def _wrapped(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, (Stage, Block))]


def width_of(module: Any) -> int:
    """The output width of a stage or a block. If a wrapper has replaced it, that of the one inside."""
    inner = module if isinstance(module, (Stage, Block)) else _wrapped(checked(module))[0]
    return inner._spec.out_features


class Stage(Lowerable):
    """`branches[k][depth]` is a `Block`.

    `coefficients` (`[3, out]`) are `learned`'s a, b and c; `mixing` (`[out, branches · out]`) is
    `concat_linear`'s map; `bias` is added after either, and `output_affine` comes last.
    """

    branches: Any
    coefficients: nn.Parameter | None
    mixing: nn.Parameter | None
    bias: nn.Parameter | None
    _modules: dict[str, Any]

    def __init__(self, spec: StageSpec, **factory: Any) -> None:
        super().__init__()
        self._spec = spec
        self.combine = spec.combine
        self.branches = nn.ModuleList()
        for branch in spec.branches:
            earlier: list[Any] = list(self.branches)
            blocks = [
                Block(block, [each[depth] for each in earlier if depth < len(each)], **factory)
                for depth, block in enumerate(branch)
            ]
            self.branches.append(nn.ModuleList(blocks))
        out, joined = spec.out_features, sum(branch[-1].out_features for branch in spec.branches)
        kind = combiner(spec.combine)
        shapes = {
            "coefficients": (kind.coefficients, out) if kind.coefficients else None,
            "mixing": (out, joined) if kind.mixes else None,
            "bias": (out,) if spec.bias else None,
        }
        for name, shape in shapes.items():
            self.register_parameter(
                name, None if shape is None else nn.Parameter(torch.empty(shape, **factory))
            )
        self.output_affine = Affine(out, **factory) if spec.output_affine else None
        self.reset_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        absent = {} if "output_affine" in state["_modules"] else {"output_affine": None}
        super().__setstate__(absent | state)  # 0.1.0 had none

    @property
    def spec(self) -> StageSpec:
        branches = tuple(tuple(checked(block).spec for block in branch) for branch in self.branches)
        return dataclasses.replace(
            self._spec, branches=branches, output_affine=self.output_affine is not None
        )

    def reset_parameters(self) -> None:
        stage_coefficients(self)
        if self.mixing is not None:
            nn.init.kaiming_uniform_(self.mixing, a=math.sqrt(5))
        stage_bias(self)

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        if is_replica(self):
            link_shared(self.branches)
        outputs, kind = [], combiner(self.combine)
        for branch in self._modules["branches"]:
            y, blocks = x, list(branch)
            for depth, block in enumerate(blocks):
                steps.degree = kind.degree if depth == len(blocks) - 1 else 1
                y = lower_child(steps, block, y, width_of(block), [])
            outputs.append(y)
        steps.degree, bias = 1, steps.stored(self, "bias")
        if not kind.concatenates:
            y = steps.emit(
                "combine", outputs, [steps.stored(self, "coefficients"), bias], setting=self.combine
            )
        else:
            joined = len(outputs) * steps.widths[outputs[0]]
            y = outputs[0] if len(outputs) == 1 else steps.emit("concat", outputs, [], joined)
            if kind.mixes:
                mixing = steps.computed(_transposed_mixing, self)[0]
                y = steps.emit("linear", [y], [mixing, bias], self._spec.out_features)
            else:
                y = steps.add([y], bias)
        return lower_child(steps, self._modules.get("output_affine"), y)

    def extra_repr(self) -> str:
        return f"combine={self.combine!r}" if self.combine else ""

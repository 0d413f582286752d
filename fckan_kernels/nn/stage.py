"""Parallel branches and the combiner where they meet."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .._torch import is_replica
from ..functions.combiners import combiner
from .block import Block, link_shared
from .init import stage_bias
from .nodes import Affine
from .spec import StageSpec
from .state.parameters import parameter


class Stage(nn.Module):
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
        self._one_first_norm = {branch[0].norm_from for branch in spec.branches[1:]} == {0}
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
        branches = tuple(tuple(block.spec for block in branch) for branch in self.branches)
        return dataclasses.replace(
            self._spec, branches=branches, output_affine=self.output_affine is not None
        )

    def reset_parameters(self) -> None:
        if self.coefficients is not None:
            nn.init.ones_(self.coefficients)
        if self.mixing is not None:
            nn.init.kaiming_uniform_(self.mixing, a=math.sqrt(5))
        stage_bias(self)

    def _widens(self, x: Tensor) -> bool:
        """Whether half-precision branches hand on float32, since a product multiplies their rounding errors.

        That is free on a CPU. A GPU gives up half-precision matrix products for it, which only `cubic` needs.
        """
        return combiner(self.combine).degree > (1 if x.is_cpu else 2)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """`[rows, in]` to `[rows, out]` in `dtype`."""
        if is_replica(self):
            link_shared(self.branches)
        y, affine = self._combined(x, dtype), self._modules.get("output_affine")
        return y if affine is None else affine(y)

    def _combined(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        branches = self._modules["branches"]
        shared = branches[0][0].normalize(x) if self._one_first_norm else None
        outputs, last_dtype = [], torch.float32 if dtype.itemsize < 4 and self._widens(x) else dtype
        for *hidden, last in branches:
            y, normalized = x, shared
            for block in hidden:
                y, normalized = block(y, dtype, normalized), None
            outputs.append(last(y, last_dtype, normalized))
        bias = parameter(self, "bias") if self._spec.bias else None
        kind = combiner(self.combine)
        if not kind.concatenates:
            assert self.combine is not None
            y = ops.combine(outputs, parameter(self, "coefficients"), bias, self.combine)
            return y if last_dtype == dtype else y.to(dtype)
        y = outputs[0] if self.combine is None else torch.cat(outputs, dim=1)
        if kind.mixes:
            return nn.functional.linear(y, parameter(self, "mixing"), bias)
        return y if bias is None else y + bias.to(dtype)

    def extra_repr(self) -> str:
        return f"combine={self.combine!r}" if self.combine else ""

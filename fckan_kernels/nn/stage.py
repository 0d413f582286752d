"""Parallel branches and the combiner where they meet."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .block import Block
from .spec import StageSpec


class Stage(nn.Module):
    """`branches[k][depth]` is a `Block`.

    `coefficients` (`[3, out]`) are `learned`'s a, b and c; `mixing` (`[out, branches · out]`) is
    `concat_linear`'s map; `bias` is added last.
    """

    coefficients: nn.Parameter | None
    mixing: nn.Parameter | None
    bias: nn.Parameter | None

    def __init__(self, spec: StageSpec, **factory: Any) -> None:
        super().__init__()
        self._spec = spec
        self.combine = spec.combine
        self.branches: Any = nn.ModuleList()
        for branch in spec.branches:
            blocks = [
                Block(block, [earlier[depth] for earlier in self.branches if depth < len(earlier)], **factory)
                for depth, block in enumerate(branch)
            ]
            self.branches.append(nn.ModuleList(blocks))
        self._one_first_norm = all(branch[0].norm_from == 0 for branch in spec.branches[1:])
        out = spec.out_features
        shapes = {
            "coefficients": (3, out) if spec.combine == "learned" else None,
            "mixing": (out, len(spec.branches) * out) if spec.combine == "concat_linear" else None,
            "bias": (out,) if spec.bias else None,
        }
        for name, shape in shapes.items():
            self.register_parameter(
                name, None if shape is None else nn.Parameter(torch.empty(shape, **factory))
            )
        self.reset_parameters()

    @property
    def spec(self) -> StageSpec:
        branches = tuple(tuple(block.spec for block in branch) for branch in self.branches)
        return dataclasses.replace(self._spec, branches=branches)

    def reset_parameters(self) -> None:
        if self.coefficients is not None:
            nn.init.ones_(self.coefficients)
        if self.mixing is not None:
            nn.init.kaiming_uniform_(self.mixing, a=math.sqrt(5))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """`[rows, in]` to `[rows, out]` in `dtype`."""
        outputs, normalized = [], None
        for first, *later in self.branches:
            if normalized is None or not self._one_first_norm:
                normalized = first.normalize(x)
            y = first(x, dtype, normalized)
            for block in later:
                y = block(y, dtype)
            outputs.append(y)
        if self.combine not in (None, "concat", "concat_linear"):
            return ops.combine(outputs, self.coefficients, self.bias, self.combine)
        y = outputs[0] if self.combine is None else torch.cat(outputs, dim=1)
        if self.mixing is not None:
            return nn.functional.linear(y, self.mixing, self.bias)
        return y if self.bias is None else y + self.bias.to(dtype)

    def extra_repr(self) -> str:
        return f"combine={self.combine!r}" if self.combine else ""

"""A function and its weights."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from .._torch import is_fake
from ..functions import Basis, GridBasis, Linear, SiLU, Wavelet
from ..ops.contraction import SILU
from .grid import Grid
from .init import INITIALIZERS
from .parameters import parameter
from .spec import BlockSpec, TermSpec, one_of


class Term(nn.Module):
    """One curve on each edge, summed over the inputs.

    `weight` is `[in, coefficients, out]` for a basis and `[in, out]` otherwise, and is `None` on a term
    that borrows it. `base_weight`, `scaler`, and a wavelet's `scale` and `translation` are `[in, out]`.
    """

    weight: nn.Parameter | None
    base_weight: nn.Parameter | None
    scaler: nn.Parameter | None
    scale: nn.Parameter
    translation: nn.Parameter
    grid: Grid | None
    _modules: dict[str, Any]

    def __init__(self, spec: TermSpec, block: BlockSpec, owner: "Term | None" = None, **factory: Any) -> None:
        super().__init__()
        one_of("init", spec.init, INITIALIZERS)
        self.spec, self.function = spec, spec.function
        self.in_features, self.out_features = edges = (block.in_features, block.nodes)
        shape = block.weight_shape(spec)
        if owner is not None and (owner.weight is None or owner.weight.shape != shape):
            raise ValueError(f"expected the term that lends its weight to own one of shape {list(shape)}")
        # In a tuple, so that the owner is not registered, and its weight saved, a second time.
        self._owner: tuple[Term, ...] = () if owner is None else (owner,)
        wavelet = isinstance(self.function, Wavelet)
        wanted = {
            "weight": owner is None,
            "base_weight": spec.base,
            "scaler": spec.scaler,
            "scale": wavelet,
            "translation": wavelet,
        }
        for name, present in wanted.items():
            size = shape if name == "weight" else edges
            self.register_parameter(name, nn.Parameter(torch.empty(size, **factory)) if present else None)
        self.grid = (
            Grid(self.function, self.in_features, **factory) if isinstance(self.function, GridBasis) else None
        )
        self._draw()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, ops.prepare(value) if name == "function" else value)

    def reset_parameters(self) -> None:
        if self.grid is not None:
            self.grid.reset_parameters()
        self._draw()

    @torch.no_grad()
    def _draw(self) -> None:
        weight = self.owner.weight
        if weight is not None and is_fake(weight):
            return
        if self.scale is not None:
            self.scale.fill_(1)
            self.translation.zero_()
        INITIALIZERS[self.spec.init](self)

    @property
    def owner(self) -> "Term":
        """The term whose `weight` this one uses: itself, outside some presets."""
        return self._owner[0] if self._owner else self

    def weights(self, edge_factor: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """`weight` and `base_weight` as the operator sees them, times `edge_factor` (`[in, out]`)."""
        weight, base_weight = parameter(self.owner, "weight"), parameter(self, "base_weight")
        if edge_factor is not None:
            edge_factor = edge_factor.to(weight)
        for factor in (parameter(self, "scaler"), edge_factor):
            if factor is not None:
                weight = weight * (factor if weight.dim() == 2 else factor[:, None])
        grid = self._modules.get("grid")
        if grid is not None and grid._buffers["live"] is not None:
            weight = weight * grid.live
        if base_weight is not None and edge_factor is not None:
            base_weight = base_weight * edge_factor
        return weight, base_weight

    def forward(
        self, x: Tensor, edge_factor: Tensor | None, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """`[rows, in]` to `[rows, out]` in `dtype`."""
        function, grid = self.function, self._modules.get("grid")
        weight, base_weight = self.weights(edge_factor)
        points = None if grid is None else grid._buffers["points"]
        if isinstance(function, Wavelet):
            scale, translation = parameter(self, "scale"), parameter(self, "translation")
            y = ops.edge_sum(x, weight, scale, translation, bias, function, dtype)
        elif type(function) is Linear:
            y = nn.functional.linear(x.to(weight.dtype), weight.T, bias).to(dtype)
        elif type(function) is SiLU:
            y = ops.contract(x, None, weight, bias, None, function, dtype)
        elif grid is not None and grid.function.learn_grid:
            y = ops.contract(grid(x), weight, None, bias, points, grid.function, dtype)
        else:
            assert isinstance(function, Basis)
            return ops.contract(x, weight, base_weight, bias, points, function, dtype)
        return y if base_weight is None else y + ops.contract(x, None, base_weight, None, None, SILU, dtype)

    def extra_repr(self) -> str:
        return f"{self.function!r}, base={self.spec.base}"

"""A function and its weights."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import ops
from .._torch import is_fake
from ..backends.reference.plan import scaled
from ..functions import GridBasis, Wavelet
from ..plan import Lowerable, Lowering, Source, lower_child, times
from .curves import Curves
from .grid import Grid
from .init import INITIALIZERS
from .spec import BlockSpec, TermSpec, one_of
from .state.devices import widest
from .state.parameters import buffer, parameter
from .state.reparametrized import copy_features, copy_part
from .term_steps import lower_curves

TensorRef = tuple[nn.Module, str]
"""A module, and the name of one of its tensors."""


def on_edges(values: Tensor, weight: Tensor) -> Tensor:
    """`values` (`[in, out]`) reshaped to broadcast with `weight`, which may have an axis of coefficients."""
    return values if weight.dim() == 2 else values[:, None]


def _live_weight(term: "Term") -> list[Tensor]:
    return [term.live_weight()]


class Term(Lowerable):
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
        # The owner is kept in a tuple, so that it is not registered as a child and its weight saved twice.
        self._owner: tuple[Term, ...] = () if owner is None else (owner,)
        wavelet = isinstance(self.function, Wavelet)
        wanted = {
            "weight": owner is None,
            "base_weight": bool(spec.base),
            "scaler": spec.scaler,
            "scale": wavelet,
            "translation": wavelet,
        }
        for name, present in wanted.items():
            size = shape if name == "weight" else edges
            self.register_parameter(name, nn.Parameter(torch.empty(size, **factory)) if present else None)
        self.grid = (
            Grid(spec.function, self.in_features, **factory) if isinstance(spec.function, GridBasis) else None
        )
        self._initialize()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "function":
            value = ops.prepare(value.with_base(self.spec.base_name))
        super().__setattr__(name, value)

    def reset_parameters(self) -> None:
        if self.grid is not None:
            self.grid.reset_parameters()
        self._initialize()

    @torch.no_grad()
    def _initialize(self) -> None:
        weight = self.owner.weight
        if weight is not None and is_fake(weight):
            return
        if self.scale is not None:
            self.scale.fill_(1)
            self.translation.zero_()
        INITIALIZERS[self.spec.init](self)

    @property
    def owner(self) -> "Term":
        """The term whose `weight` this one uses: itself, except in some presets."""
        return self._owner[0] if self._owner else self

    def live_weight(self) -> Tensor:
        """`weight`, with zeros for the coefficients that only pad an input's smaller grid."""
        weight, grid = parameter(self.owner, "weight"), self._modules.get("grid")
        return weight if grid is None or grid._buffers["live"] is None else weight * buffer(grid, "live")

    def weights(self, edge_factor: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """`weight` and `base_weight` as the steps see them, times `edge_factor` (`[in, out]`)."""
        scaler, base = parameter(self, "scaler"), parameter(self, "base_weight")
        weight = scaled(self.live_weight(), scaler, edge_factor)
        return weight, None if base is None else scaled(base, edge_factor)

    def lower(self, steps: Lowering, x: int, edge_factor: Source | None, bias: Source | None) -> int:  # type: ignore[override]
        grid, on_grid = self._modules.get("grid"), x
        if isinstance(self.function, Wavelet):
            placement: list[Any] = [steps.required(self, "scale"), steps.required(self, "translation")]
        else:
            placement = [None if grid is None else steps.required(grid, "points")]
        if grid is not None and grid.function.learn_grid:
            on_grid = lower_child(steps, grid, x)
        padded = grid is not None and grid._buffers["live"] is not None
        weight = steps.computed(_live_weight, self)[0] if padded else steps.required(self.owner, "weight")
        weights = (
            times(weight, steps.stored(self, "scaler"), edge_factor),
            times(steps.stored(self, "base_weight"), edge_factor),
            bias,
        )
        return lower_curves(steps, self.function, x, on_grid, weights, placement, self.out_features)

    def curves(self, mask: Tensor | None = None) -> Curves:
        """This term's curves, to evaluate edge by edge. The tensors keep their stored dtypes."""
        weight, base = self.weights(mask)
        each_edge = {"base": base, "scale": self.scale, "translation": self.translation}
        tensors = {name: value[:, None] for name, value in each_edge.items() if value is not None}
        if self.grid is not None:
            tensors["points"] = self.grid.points
            if self.grid.function.learn_grid:
                zoom, offset = self.grid.affine(widest(weight.device))
                tensors |= {"zoom": zoom[:, None], "offset": offset[:, None]}
        weight = weight if weight.dim() == 3 else weight[:, None]
        return Curves(self.function, self.spec.normalized, weight, **tensors)

    def linear_weights(self) -> list[TensorRef]:
        """The weights that the edges are linear in: scaling all of them scales every edge."""
        return [(self.owner, "weight"), *[(self, "base_weight")] * bool(self.spec.base)]

    def edge_weights(self) -> list[TensorRef]:
        """Every tensor that is `[in, ..., out]`."""
        others = ["scaler"] * self.spec.scaler + ["scale", "translation"] * isinstance(self.function, Wavelet)
        return self.linear_weights() + [(self, name) for name in others]

    def narrowed_spec(self, inputs: Tensor) -> TermSpec:
        """The spec of this term with only these `inputs`."""
        if not isinstance(self.function, GridBasis):
            return self.spec
        settings, kept = self.function.settings(), inputs.tolist()
        lists = [
            name for name, dims in (("grid_size", 1), ("grid_range", 2)) if np.ndim(settings[name]) == dims
        ]
        function = self.function.replace(**{name: np.asarray(settings[name])[kept] for name in lists})
        return dataclasses.replace(self.spec, function=function)

    def narrow_into(self, new: "Term", inputs: Tensor, nodes: Tensor) -> None:
        """Give `new`, which was built from `narrowed_spec`, the edges from `inputs` to `nodes`."""
        for module, name in self.edge_weights():
            if module is self:
                copy_part(new, self, name, inputs, nodes)
        if new.grid is not None and self.grid is not None:
            copy_features(new.grid, self.grid, inputs)

    def extra_repr(self) -> str:
        return f"{self.function!r}, base={self.spec.base!r}"

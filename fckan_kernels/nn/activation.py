"""A trained curve on top of an ordinary activation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import ops
from ..functions import BSpline
from ..integrations.accelerate import is_hooked, onloaded
from ..integrations.hugging_face import Pretrainable
from ..limits import whole_number
from ..plan import Lowerable, Lowering
from .grid import Grid
from .inputs import forward_other
from .state.parameters import parameter


def _never_called(*_: Any) -> None:
    """A hook that does nothing but turn off the fast path of `nn.TransformerEncoderLayer`.

    In eval mode that path would run the activation that the layer was built with, and not this one.
    """


class KANActivation(Pretrainable):
    """`base(x)` plus a trained B-spline for each group of neighbouring features, on `[..., num_features]`.

    The curves start at 0, so it can replace `base` in a trained model without changing any output.

    Args:
        groups: How many curves there are. It divides `num_features`, and by default is at most 8.
        base: Any element-wise module or function. The default is `nn.GELU()`.
        grid_size, spline_order, grid_range: As in `KANLayer`. Past the grid only `base` is left.

    Example:
        >>> activation, x = KANActivation(768, groups=8, base=nn.GELU()), torch.randn(4, 768)
        >>> torch.equal(activation(x), nn.GELU()(x)), activation.weight.shape
        (True, torch.Size([8, 11]))
    """

    _modules: dict[str, Any]

    def __init__(
        self,
        num_features: int,
        groups: int | None = None,
        base: Callable[[Tensor], Tensor] | None = None,
        *,
        grid_size: int = 8,
        spline_order: int = 3,
        grid_range: Sequence[float] | Sequence[Sequence[float]] = (-3, 3),
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_features = whole_number("num_features", num_features, 1)
        groups = math.gcd(self.num_features, 8) if groups is None else whole_number("groups", groups, 1)
        if self.num_features % groups:
            raise ValueError(f"expected num_features to be divisible by groups={groups}, got {num_features}")
        if isinstance(base, type) or not (base is None or callable(base)):
            raise TypeError(f"expected base to be an activation such as nn.GELU(), got {base!r}")
        self.base = nn.GELU() if base is None else base
        function = BSpline(whole_number("grid_size", grid_size, 1), spline_order, grid_range)
        function.check_width(groups)
        self._add_curves(function, groups, device=device, dtype=dtype)
        self.grid.register_forward_pre_hook(_never_called)

    def _add_curves(self, function: BSpline, groups: int, **factory: Any) -> None:
        self.grid = Grid(ops.prepare(function), groups, **factory)
        self.weight = nn.Parameter(torch.zeros(groups, function.coefficients, **factory))

    @property
    def groups(self) -> int:
        return self.grid.points.shape[0]

    def reset_parameters(self) -> None:
        """Flatten the curves. `base` is left as it is."""
        super().reset_parameters()
        self.grid.reset_parameters()
        nn.init.zeros_(self.weight)

    def get_extra_state(self) -> Tensor:
        """The one setting that a state's tensors do not show."""
        device = "cpu" if self.grid.points.is_meta else self.grid.points.device
        return torch.tensor([self.grid.function.spline_order], dtype=torch.int32, device=device)

    def set_extra_state(self, state: Any) -> None:
        stored, own = round(state.item()), self.grid.function.spline_order
        if stored != own:
            raise RuntimeError(f"expected the state of an activation with spline_order={own}, got {stored}")

    def _base(self, x: Tensor) -> Tensor:
        return self.base(x.clone() if getattr(self.base, "inplace", False) else x)

    def _check(self, x: Tensor, weight: Tensor) -> None:
        if not x.dim() or x.shape[-1] != self.num_features:
            raise ValueError(
                f"expected {self.num_features} features in the last dimension, got shape {list(x.shape)}"
            )
        if not x.is_floating_point():
            raise TypeError(f"expected a floating-point input, got {x.dtype}")
        if x.device != weight.device:
            raise RuntimeError(
                f"expected an input on {weight.device}, where the model is, got one on {x.device}"
            )

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return forward_other(self, x)
        grid, weight = self._modules["grid"], parameter(self, "weight")
        self._check(x, weight)
        points = grid.read("points")
        if points.is_meta and is_hooked(grid):
            with onloaded(grid):
                points = grid.read("points")
        rows, offset = (each.reshape(-1, x.shape[-1]) for each in (x, self._base(x)))
        return ops.add_curves(rows, offset, weight, points, grid.function).reshape(x.shape)

    def curves(self, t: Tensor) -> Tensor:
        """Each group's whole activation at the input values `t`, as `[*t.shape, groups]`."""
        return self(t[..., None].expand(*t.shape, self.num_features))[
            ..., :: self.num_features // self.groups
        ]

    def extra_repr(self) -> str:
        function = self.grid.function
        grid = f"grid_size={function.grid_size}, spline_order={function.spline_order}"
        return f"{self.num_features}, groups={self.groups}, {grid}"


class SplineActivation(Lowerable, KANActivation):  # type: ignore[misc]
    """The `spline_mlp` preset's activation: a curve for each node, on top of SiLU with a trained weight."""

    # This module's settings are fixed, so it needs no extra state.
    get_extra_state, set_extra_state = nn.Module.get_extra_state, nn.Module.set_extra_state

    def __init__(self, features: int, **factory: Any) -> None:
        Pretrainable.__init__(self)
        self.num_features = features
        self._add_curves(BSpline(), features, **factory)
        self.base_weight = nn.Parameter(torch.ones(features, **factory))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.ones_(self.base_weight)

    def _base(self, x: Tensor) -> Tensor:
        """What a plot draws as the base."""
        return self.base_weight * nn.functional.silu(x)

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        base = steps.emit("affine", [steps.emit("silu", [x])], [steps.required(self, "base_weight"), None])
        grid = self._modules["grid"]
        tensors = [steps.required(self, "weight"), steps.required(grid, "points")]
        return steps.emit("activation", [x, base], tensors, setting=grid.function)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.num_features = self.groups  # pickles of 0.1.0 have neither this nor the function's token
        ops.prepare(self.grid.function)

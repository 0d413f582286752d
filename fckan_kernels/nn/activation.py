"""Activations with a trained curve: a spline on top of an ordinary one, or a rational function."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .. import ops
from ..functions import BSpline
from ..integrations.accelerate import is_hooked, onloaded
from ..integrations.hugging_face import Pretrainable
from ..limits import whole_number
from ..plan import Lowerable, Lowering
from .grid import Grid
from .init import assign
from .inputs import forward_other
from .spec import one_of
from .state.parameters import parameter

# The rational curve's start: a least-squares fit to GELU on [-4, 4], where it is within 0.012. It keeps
# GELU's value and slope at 0. No denominator is below 0.005, since one that is 0 gets no gradient.
GELU_NUMERATOR = (0.0, 0.5, 0.419778, 0.147458, 0.029946, 0.002954)
GELU_DENOMINATOR = (0.006016, 0.282783, 0.006187, 0.005)


def _never_called(*_: Any) -> None:
    """A hook that does nothing but turn off the fast path of `nn.TransformerEncoderLayer`.

    In eval mode that path would run the activation that the layer was built with, and not this one.
    """


def _sizes(num_features: int, groups: int | None) -> tuple[int, int]:
    num_features = whole_number("num_features", num_features, 1)
    groups = math.gcd(num_features, 8) if groups is None else whole_number("groups", groups, 1)
    if num_features % groups:
        raise ValueError(f"expected num_features to be divisible by groups={groups}, got {num_features}")
    return num_features, groups


class KANActivation(Pretrainable):
    """A trained curve for each group of neighbouring features, on `[..., num_features]`.

    By default it is `base(x)` plus a B-spline that starts at 0, so it can replace `base` in a trained model
    without changing any output.

    Args:
        groups: How many curves there are. It divides `num_features`, and by default is at most 8.
        function: `"bs"`, or `"rational"` for a `RationalActivation`, which has no base and no grid.
        base: Any element-wise module or function. The default is `nn.GELU()`.
        grid_size, spline_order, grid_range: As in `KANLayer`. Past the grid only `base` is left.

    Example:
        >>> activation, x = KANActivation(768, groups=8, base=nn.GELU()), torch.randn(4, 768)
        >>> torch.equal(activation(x), nn.GELU()(x)), activation.weight.shape
        (True, torch.Size([8, 11]))
    """

    _modules: dict[str, Any]

    def __new__(cls, *args: Any, function: str = "bs", **kwargs: Any) -> Self:
        kind: Any = RationalActivation if cls is KANActivation and function == "rational" else cls
        return super().__new__(kind)

    def __init__(
        self,
        num_features: int,
        groups: int | None = None,
        base: Callable[[Tensor], Tensor] | None = None,
        *,
        function: str = "bs",
        grid_size: int = 8,
        spline_order: int = 3,
        grid_range: Sequence[float] | Sequence[Sequence[float]] = (-3, 3),
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        one_of("function", function, ("bs", "rational"))
        if function == "rational":
            raise TypeError(f"for a rational curve, derive {type(self).__name__} from RationalActivation")
        self.num_features, groups = _sizes(num_features, groups)
        if isinstance(base, type) or not (base is None or callable(base)):
            raise TypeError(f"expected base to be an activation such as nn.GELU(), got {base!r}")
        self.base = nn.GELU() if base is None else base
        spline = BSpline(whole_number("grid_size", grid_size, 1), spline_order, grid_range)
        spline.check_width(groups)
        self._add_curves(spline, groups, device=device, dtype=dtype)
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

    def _takes(self, features: int) -> bool:
        return features == self.num_features

    def _check(self, x: Tensor, weight: Tensor) -> None:
        if not x.dim() or not self._takes(x.shape[-1]):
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
        y = self(t.reshape(-1, 1).expand(-1, self.num_features))
        return y[:, :: self.num_features // self.groups].reshape(*t.shape, self.groups)

    def extra_repr(self) -> str:
        function = self.grid.function
        grid = f"grid_size={function.grid_size}, spline_order={function.spline_order}"
        return f"{self.num_features}, groups={self.groups}, {grid}"


class RationalActivation(KANActivation):
    """KAT's curve, `Σ a[k] xᵏ / (1 + Σ |b[k] xᵏ⁺¹|)`, which `KANActivation(function="rational")` builds.

    All groups share `a`, the `numerator` (`[1, 6]`). Each has its own `b`, a row of `denominator`
    (`[groups, 4]`). It starts close to GELU.

    Args:
        signed: Divide by `1 + Σ |b[k]| xᵏ⁺¹` instead, as `KAT_Group_Torch` does. That can be 0 at a negative
            `x`. KAT's GPU kernels compute the default.

    Example:
        >>> activation, x = KANActivation(768, groups=8, function="rational"), torch.rand(4, 768)
        >>> torch.allclose(activation(x), nn.GELU()(x), atol=0.012), activation.denominator.shape
        (True, torch.Size([8, 4]))
    """

    def __init__(
        self,
        num_features: int,
        groups: int | None = None,
        base: None = None,
        *,
        function: str = "rational",
        signed: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **others: Any,
    ) -> None:
        Pretrainable.__init__(self)
        one_of("function", function, ("rational",))
        if unused := [*["base"] * (base is not None), *others]:
            raise TypeError(f"expected no {unused[0]} for a rational curve, which has no base and no grid")
        self.num_features, groups = _sizes(num_features, groups)
        self.signed = bool(signed)
        self.numerator = nn.Parameter(torch.empty(1, len(GELU_NUMERATOR), device=device, dtype=dtype))
        self.denominator = nn.Parameter(
            torch.empty(groups, len(GELU_DENOMINATOR), device=device, dtype=dtype)
        )
        self.reset_parameters()
        self.register_forward_pre_hook(_never_called)

    @property
    def groups(self) -> int:
        return self.denominator.shape[0]

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start again close to GELU."""
        Pretrainable.reset_parameters(self)
        for weight, start in ((self.numerator, GELU_NUMERATOR), (self.denominator, GELU_DENOMINATOR)):
            assign(
                weight, torch.tensor(start, dtype=weight.dtype, device=weight.device).repeat(len(weight), 1)
            )

    def get_extra_state(self) -> Tensor:
        weight = next(self.parameters())
        return torch.tensor(
            [self.signed], dtype=torch.int32, device="cpu" if weight.is_meta else weight.device
        )

    def set_extra_state(self, state: Any) -> None:
        if (stored := bool(round(state.item()))) != self.signed:
            raise RuntimeError(f"expected the state of an activation with signed={self.signed}, got {stored}")

    def _base(self, x: Tensor) -> Tensor:
        """What a plot draws beside the curves."""
        return nn.functional.gelu(x)

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
            return forward_other(self, x)
        numerator = parameter(self, "numerator")
        self._check(x, numerator)
        return ops.rational(x, numerator, parameter(self, "denominator"), self.signed)

    def extra_repr(self) -> str:
        return f"{self.num_features}, groups={self.groups}" + ", signed=True" * self.signed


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

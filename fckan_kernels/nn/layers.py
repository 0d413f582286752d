"""The public layers and networks: each only turns its arguments into a spec."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import torch

from ..functions import Function, GridBasis
from ..functions.grid_basis import DEFAULT_ORDER, DEFAULT_RANGE, DEFAULT_SIZE, GridRange, GridSize
from ..limits import whole_number
from .layer_init import starting_as_elu
from .layout import Width, network_spec, parse_functions
from .network import Network
from .spec import parse_base

Functions = str | Function | Sequence[str | Function]


class Options(TypedDict, total=False):
    """The keywords that all four classes take; `_Configured` has their defaults.

    `device` is spelled out instead, because `nn.utils.skip_init` looks for it in the signature.
    """

    norm: str | None
    dropout: float
    base: bool | str
    bias: bool
    grid_size: GridSize
    spline_order: int
    grid_range: GridRange
    learn_grid: bool
    dtype: torch.dtype | None


class _Configured(Network):
    def __init__(
        self,
        kind: str,
        widths: Sequence[Width],
        functions: Functions,
        combine: str = "learned",
        combine_at: str = "output",
        *,
        norm: str | None = None,
        dropout: float = 0.0,
        base: bool | str = True,
        bias: bool = True,
        grid_size: GridSize = DEFAULT_SIZE,
        spline_order: int = DEFAULT_ORDER,
        grid_range: GridRange = DEFAULT_RANGE,
        learn_grid: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        parsed = parse_functions(
            functions,
            grid_size=grid_size,
            spline_order=spline_order,
            grid_range=grid_range,
            learn_grid=learn_grid,
        )
        base, single = parse_base(base), kind in ("KAN", "KANLayer")
        if single and len(parsed) > 1:
            raise ValueError(f"expected one function, got {len(parsed)}; FC{kind} combines several")
        spec = network_spec(
            kind,
            widths,
            parsed,
            bases=[(single or isinstance(function, GridBasis)) and base for function in parsed],
            bias=bias,
            combine=combine,
            combine_at=combine_at,
            norm=norm,
            dropout=dropout,
        )
        if kind in ("KANLayer", "FCKANLayer"):
            spec = starting_as_elu(spec)
        super().__init__(spec, device=device, dtype=dtype)


def _layer_widths(in_features: int, out_features: int) -> list[int]:
    return [whole_number("in_features", in_features, 1), whole_number("out_features", out_features, 1)]


class FCKANLayer(_Configured):
    """Several kinds of curve side by side, combined: `[..., in_features]` to `[..., out_features]`.

    Args:
        functions: Names, or objects from `fckan_kernels.functions`; one branch for each.
        combine: `learned`, `sum`, `mean`, `product`, `sum_product`, `quadratic`, `cubic`, `min`, `max`,
            `concat` (which multiplies `out_features` by the number of branches) or `concat_linear`.
        base: Add a plain activation's term to each branch that has a grid: SiLU for `True` (the default) or
            `"silu"`, GELU for `"gelu"`, and none for `False`.
        bias: Add a trained bias to the output. Default `True`.
        grid_size: Intervals in the grid, or a list with one count for each input. Default 5.
        spline_order: The degree of the splines. Default 3.
        grid_range: `(low, high)`, or a list with one pair for each input. Default `(-1.5, 1.5)`.
        learn_grid: Train each input's range. Default `False`.
        norm: `"layer"` puts a LayerNorm before each branch. Default `None`.
        dropout: The chance that an edge is dropped in a training step. Default 0.
        device, dtype: As for `nn.Linear`.

    Example:
        >>> FCKANLayer(784, 64)(torch.randn(32, 784)).shape
        torch.Size([32, 64])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        functions: Functions = ("dog", "bs"),
        combine: str = "learned",
        *,
        device: Any = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            "FCKANLayer",
            _layer_widths(in_features, out_features),
            functions,
            combine,
            device=device,
            **options,
        )


class FCKAN(_Configured):
    """A network with one branch for each function: `[..., widths[0]]` to `[..., widths[-1]]`.

    The branches meet once with `combine_at="output"`, as in the paper, or at `"every_layer"`. A width
    `(s, p)` has `s` sum nodes and `p` product nodes. The other arguments are `FCKANLayer`'s.

    Example:
        >>> FCKAN([784, 64, 10], norm="layer")(torch.randn(32, 784)).shape
        torch.Size([32, 10])
    """

    def __init__(
        self,
        widths: Sequence[Width],
        functions: Functions = ("dog", "bs"),
        combine: str = "learned",
        combine_at: str = "output",
        *,
        device: Any = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("FCKAN", widths, functions, combine, combine_at, device=device, **options)


class KANLayer(_Configured):
    """One curve on each edge: `[..., in_features]` to `[..., out_features]`.

    `base` adds its term whatever the function. The other keywords are `FCKANLayer`'s.

    Example:
        >>> KANLayer(8, 4, function="rbf")(torch.randn(32, 8)).shape
        torch.Size([32, 4])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        function: str | Function = "bs",
        *,
        device: Any = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            "KANLayer", _layer_widths(in_features, out_features), function, device=device, **options
        )


class KAN(_Configured):
    """A stack of `KANLayer`s. A width `(s, p)` has `s` sum nodes and `p` product nodes.

    Example:
        >>> KAN([2, (5, 2), 1])(torch.randn(32, 2)).shape
        torch.Size([32, 1])
    """

    def __init__(
        self,
        widths: Sequence[Width],
        function: str | Function = "bs",
        *,
        device: Any = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("KAN", widths, function, device=device, **options)


Network.KINDS.update(FCKANLayer=FCKANLayer, FCKAN=FCKAN, KANLayer=KANLayer, KAN=KAN)

"""A linear map of a basis expansion: the choice among the dense, local and expanded kernels."""

import functools
from dataclasses import replace

import torch
from torch import Tensor

from ...functions import Basis
from . import dense, local, tiles
from .bases import formulas
from .expanded import Expansion
from .launch import INTERPRETED, TYPES, Launch, contiguous, wide_dtype
from .sums import run_split
from .tiles import Layer


class _Plan:
    """The launches for one shape. `plain` means that there is no factor and no derivative."""

    def __init__(
        self, rows: int, curve: object, interval: object, layer: Layer, base: bool, plain: bool
    ) -> None:
        gathers = interval is not None and tiles.gathers(rows, layer)
        expands = plain and not gathers and tiles.expands(rows, layer)
        self.expansion = Expansion(rows, curve, layer) if expands else None
        if gathers:
            self.forward = local.forward(rows, curve, interval, layer)
            self.slope = local.slope(rows, curve, interval, layer)
        else:
            self.forward, self.slope = dense.forward(rows, curve, layer), dense.slope(rows, curve, layer)
        # This product's operands lie as the tensor cores want them, so it beats cuBLAS's float32 at any size.
        self.fused_slope = not expands or (layer.precision == "split" and not layer.heavy)
        self.sorted_gradient: Launch | None = None
        if gathers and tiles.sorts(layer):
            self.sorted_gradient = local.weight_gradient(rows, curve, interval, layer)
            layer = replace(layer, coefficients=0)  # which leaves the SiLU term
        if layer.coefficients or base:
            self.weight_gradients = dense.weight_gradients(rows, curve, layer, base)


@functools.lru_cache(maxsize=1024)
def _cached_plan(
    kind: tuple[str, bool, int],
    rows: int,
    shape: torch.Size,
    grid_columns: int,
    base: bool,
    derivative: int,
    plain: bool,
    dtype: torch.dtype,
    tf32: bool,
) -> _Plan:
    name, uneven, order = kind
    wide = wide_dtype(dtype)
    # Derivatives grow with the grid past float16's range, and the interpreter cannot multiply bfloat16.
    operand = dtype if plain and not (INTERPRETED and dtype is torch.bfloat16) else wide
    precision = "ieee"
    if operand is torch.float32:
        precision = "split" if dtype is torch.float32 and not tf32 else "tf32"
    coefficients = shape[1] if len(shape) == 3 else 0
    heavy = wide is torch.float64 or name == "fourier" or order > 5 or (name == "bs" and uneven)
    layer = Layer(
        shape[0],
        shape[-1],
        TYPES[wide],
        TYPES[operand],
        precision,
        coefficients,
        grid_columns,
        order,
        derivative,
        heavy,
    )
    return _Plan(rows, *formulas(name, uneven), layer, base, plain)


def _plan(
    x: Tensor,
    factor: Tensor | None,
    weights: list[Tensor | None],
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    dtype: torch.dtype,
) -> _Plan:
    weight, base_weight = weights
    order = getattr(function, "spline_order", None) or getattr(function, "degree", 0)
    return _cached_plan(
        (function.name, getattr(function, "uneven", False), order),
        x.shape[0],
        (base_weight if weight is None else weight).shape,  # type: ignore[union-attr]
        0 if grid is None else grid.shape[1],
        base_weight is not None,
        derivative,
        factor is None and not derivative,
        dtype,
        torch.backends.cuda.matmul.fp32_precision == "tf32",
    )


def forward(
    x: Tensor,
    factor: Tensor | None,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    dtype: torch.dtype,
) -> Tensor:
    x, factor, bias, grid, *weights = contiguous(x, factor, bias, grid, weight, base_weight)
    y = x.new_empty((x.shape[0], weights[weight is None].shape[-1]), dtype=dtype)
    if x.shape[0]:
        plan = _plan(x, factor, weights, grid, function, derivative, dtype)
        if plan.expansion:
            plan.expansion.forward(x, weights, bias, grid, y)
        else:
            run_split(plan.forward, (x, factor, *weights, bias, grid), (y,), wide_dtype(dtype))
    return y


def backward(
    grad_output: Tensor,
    x: Tensor,
    factor: Tensor | None,
    weight: Tensor | None,
    base_weight: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    grad_output, x, factor, grid, *weights = contiguous(grad_output, x, factor, grid, weight, base_weight)
    slope = torch.empty_like(x) if need_input else None
    grads = [torch.empty_like(w) if need_weights and w is not None else None for w in weights]
    if not x.shape[0]:
        return [None if grad is None else grad.zero_() for grad in (slope, *grads)]
    plan = _plan(x, factor, weights, grid, function, derivative, grad_output.dtype)
    if need_input and plan.fused_slope:
        plan.slope(grad_output, x, *weights, grid, slope)
    if plan.expansion:
        plan.expansion.backward(grad_output, x, weights, grid, None if plan.fused_slope else slope, grads)
    elif need_weights:
        remaining = grads
        if plan.sorted_gradient:
            ascending, ranking = x.T.contiguous().sort(dim=1, stable=True)
            plan.sorted_gradient(grad_output, ascending, ranking, factor, grid, grads[0])
            remaining = [None, grads[1]]
        if remaining[0] is not None or remaining[1] is not None:
            run_split(
                plan.weight_gradients,
                (grad_output, x, factor, grid),
                remaining,
                wide_dtype(grad_output.dtype),
            )
    return [slope, *grads]

"""A linear map of a basis expansion: the choice among the dense, local and expanded kernels."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...functions import Basis
from . import dense, local, tiles
from .bases import formulas
from .expanded import Expansion
from .groups import Grouped, count_groups, for_groups, laid_out
from .hardware import has_tensor_cores
from .internals import INTERPRETED
from .launch import TYPES, Launch, compute_dtype
from .sums import run_split
from .tiles import Layer


class Kind(NamedTuple):
    """All that the kernels know of a basis, apart from its tensors' shapes."""

    name: str
    uneven: bool
    order: int
    base: str


def kind_of(function: Basis) -> Kind:
    order = getattr(function, "spline_order", None) or getattr(function, "degree", 0)
    return Kind(function.name, getattr(function, "uneven", False), order, function.base_name)


def allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def describe(
    kind: Kind,
    shape: tuple[int, ...],
    grid_columns: int,
    dtype: torch.dtype,
    tf32: bool,
    derivative: int = 0,
    plain: bool = True,
) -> Layer:
    """The `Layer` for a weight's `shape` and a result's `dtype`. `plain` means no factor or derivative."""
    computed = compute_dtype(dtype)
    # Derivatives grow with the grid past float16's range, and the interpreter cannot multiply bfloat16.
    operand = dtype if plain and not (INTERPRETED and dtype is torch.bfloat16) else computed
    precision = "ieee"
    if operand is torch.float32:
        precision = "split" if dtype is torch.float32 and not tf32 else "tf32"
    name, uneven, order, base = kind
    heavy = computed is torch.float64 or name == "fourier" or order > 5 or (name == "bs" and uneven)
    # A derivative makes a formula longer, except that of a B-spline or of SiLU.
    heavy = heavy or (derivative > 0 and name not in ("bs", "base"))
    sizes = (shape[1] if len(shape) == 3 else 0, grid_columns, order, derivative)
    return Layer(shape[0], shape[-1], TYPES[computed], TYPES[operand], precision, *sizes, heavy, base=base)


class _Launches:
    """The launches for one shape of input. Where a launch is `None`, `expansion` does its work."""

    def __init__(
        self,
        shape: torch.Size,
        kind: Kind,
        layer: Layer,
        base: bool,
        plain: bool,
        tensor_cores: bool,
        dtype: torch.dtype,
    ) -> None:
        rows, groups = shape[-2], shape[0] if len(shape) == 3 else None
        curve, interval = formulas(kind.name, kind.uneven)
        if not tensor_cores:
            layer = replace(layer, operand=layer.dtype, precision="ieee")
        gathers = interval is not None and tiles.gathers(rows, layer)
        expands = groups is None and (
            not tensor_cores or (plain and not gathers and tiles.expands(rows, layer))
        )
        self.expansion = Expansion(rows, curve, layer, dtype if plain else compute_dtype(dtype))

        def launch(build: Any, tile: tiles.Tile, *more: Any) -> Launch | Grouped:
            return for_groups(build(rows, curve, layer, tiles.in_groups(tile, groups), *more), groups)

        self.forward = self.input_gradient = self.sorted_gradient = self.weight_gradients = None
        if gathers:
            self.forward = launch(local.forward, tiles.gather(layer), interval)
            self.input_gradient = launch(local.input_gradient, tiles.gather(layer), interval)
        elif not expands:
            self.forward = launch(dense.forward, tiles.dense_forward(rows, layer))
        # The input gradient's operands are laid out as the tensor cores want them, so its fused kernel beats
        # cuBLAS's float32 product at any size.
        if not gathers and (not expands or (layer.precision == "split" and not layer.heavy)):
            self.input_gradient = launch(dense.input_gradient, tiles.dense_input(rows, layer))
        if gathers and tiles.sorts(layer):
            self.sorted_gradient = launch(local.weight_gradient, tiles.sorted_weights(layer), interval)
            layer = replace(layer, coefficients=0)  # only the base term's gradient is left to compute
        if not expands and (layer.coefficients or base):
            self.weight_gradients = launch(dense.weight_gradients, tiles.dense_weights(rows, layer), base)


@functools.lru_cache(maxsize=1024)
def _cached_launches(
    kind: Kind,
    shape: torch.Size,
    weight_shape: torch.Size,
    grid_columns: int,
    base: bool,
    derivative: int,
    plain: bool,
    dtype: torch.dtype,
    tf32: bool,
    tensor_cores: bool,
) -> _Launches:
    layer = describe(kind, weight_shape[len(shape) - 2 :], grid_columns, dtype, tf32, derivative, plain)
    return _Launches(shape, kind, layer, base, plain, tensor_cores, dtype)


def _launches(
    x: Tensor,
    factor: Tensor | None,
    weights: list[Tensor | None],
    grid: Tensor | None,
    function: Basis,
    derivative: int,
    dtype: torch.dtype,
) -> _Launches:
    weight, base_weight = weights
    return _cached_launches(
        kind_of(function),
        x.shape,
        (base_weight if weight is None else weight).shape,  # type: ignore[union-attr]
        0 if grid is None else grid.shape[-1],
        base_weight is not None,
        derivative,
        factor is None and not derivative,
        dtype,
        allows_tf32(),
        has_tensor_cores(x),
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
    x, factor, bias, grid, *weights = laid_out(count_groups(x), x, factor, bias, grid, weight, base_weight)
    shape = (*x.shape[:-1], weights[weight is None].shape[-1])
    if not x.numel():
        return x.new_empty(shape, dtype=dtype)
    launches = _launches(x, factor, weights, grid, function, derivative, dtype)
    if launches.forward is None:
        return launches.expansion.forward(x, factor, weights, bias, grid).to(dtype)
    y = x.new_empty(shape, dtype=dtype)
    run_split(launches.forward, (x, factor, *weights, bias, grid), (y,), compute_dtype(dtype))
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
    tensors = (grad_output, x, factor, grid, weight, base_weight)
    grad_output, x, factor, grid, *weights = laid_out(count_groups(x), *tensors)
    grad_input = x.new_empty(x.shape) if need_input else None
    grads = [w.new_empty(w.shape) if need_weights and w is not None else None for w in weights]
    if not x.numel():
        return [None if grad is None else grad.zero_() for grad in (grad_input, *grads)]
    launches = _launches(x, factor, weights, grid, function, derivative, grad_output.dtype)
    for_input, for_weights = grad_input, grads  # the gradients that are still to be computed
    if need_input and launches.input_gradient:
        launches.input_gradient(grad_output, x, *weights, grid, grad_input)
        for_input = None
    if need_weights and launches.sorted_gradient:
        ascending, ranking = x.mT.contiguous().sort(stable=True)
        launches.sorted_gradient(grad_output, ascending, ranking, factor, grid, grads[0])
        weights, for_weights = [None, weights[1]], [None, grads[1]]
    if for_input is None and for_weights[0] is None and for_weights[1] is None:
        return [grad_input, *grads]
    if launches.weight_gradients:
        inputs = (grad_output, x, factor, grid)
        run_split(launches.weight_gradients, inputs, for_weights, compute_dtype(grad_output.dtype))
    else:
        launches.expansion.backward(grad_output, x, factor, weights, grid, for_input, for_weights)
    return [grad_input, *grads]

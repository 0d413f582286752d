"""The contraction; `reference.contraction` defines it."""

import torch
from torch import Tensor

from ...functions import Basis
from ._kernels import BASES, MAX_DERIVATIVE
from .launch import Launch, address, narrowed


def _problem(
    launch: Launch,
    outputs: int,
    x: Tensor,
    factor: Tensor | None,
    weight: Tensor | None,
    base_weight: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    derivative: int,
) -> tuple[int, ...]:
    """The arguments that both passes start with."""
    rows, inputs = shape = x.shape
    grid_columns = getattr(function, "grid_columns", 0)
    if (weight is None) != (function.name == "base") or (weight is None and base_weight is None):
        raise ValueError(
            f"expected base_weight alone for base, and a weight for any other basis; got {function.name}"
        )
    if grid_columns and grid is None:
        raise ValueError(f"expected a grid for {function.name}, got none")
    if derivative and not (function.any_derivative and 0 < derivative <= MAX_DERIVATIVE):
        raise ValueError(f"the native kernels have no derivative of order {derivative} for {function.name}")
    return (
        rows,
        inputs,
        outputs,
        torch.get_num_threads(),
        BASES[function.name],
        function.coefficients,
        getattr(function, "spline_order", 0),
        getattr(function, "uneven", False),
        derivative,
        launch.read("the input", x, shape),
        launch.read("the factor", factor, shape),
        launch.read("the weight", weight, (inputs, function.coefficients, outputs)),
        launch.read("the base weight", base_weight, (inputs, outputs)),
        launch.read("the grid", grid, (inputs, grid_columns)),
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
    launch = Launch(dtype)
    either = base_weight if weight is None else weight
    outputs = 0 if either is None else either.shape[-1]
    problem = _problem(launch, outputs, x, factor, weight, base_weight, grid, function, derivative)
    y = launch.result((problem[0], outputs))
    launch.kernels.contraction(*problem, launch.read("the bias", bias, (outputs,)), y.data_ptr(), 0, 0, 0, 0)
    return y if dtype is launch.dtype else y.to(dtype)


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
    launch = Launch(grad_output.dtype)
    rows, outputs = x.shape[0], grad_output.shape[-1]
    problem = _problem(launch, outputs, x, factor, weight, base_weight, grid, function, derivative)
    gradients = [
        launch.gradient(x, need_input, rows),
        launch.gradient(weight, need_weights, rows),
        launch.gradient(base_weight, need_weights, rows),
    ]
    if need_input or need_weights:
        grad_y = launch.read("the output's gradient", grad_output, (rows, outputs))
        launch.kernels.contraction(*problem, 0, 0, grad_y, *map(address, gradients))
    return narrowed(gradients, (x, weight, base_weight))

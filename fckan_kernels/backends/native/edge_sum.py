"""The wavelet edge sum; `reference.edge_sum` defines it."""

import torch
from torch import Tensor

from ...functions import Wavelet
from ...functions.base import MIN_SCALE
from ._kernels import WAVELETS
from .launch import Launch, address, narrowed


def _problem(
    launch: Launch, x: Tensor, weight: Tensor, scale: Tensor, translation: Tensor, function: Wavelet
) -> tuple[float, ...]:
    """The arguments that both passes start with."""
    rows, inputs = shape = x.shape
    edges = (inputs, weight.shape[-1])
    return (
        rows,
        *edges,
        torch.get_num_threads(),
        WAVELETS[function.name],
        MIN_SCALE,
        launch.read("the input", x, shape),
        launch.read("the weight", weight, edges),
        launch.read("the scale", scale, edges),
        launch.read("the translation", translation, edges),
    )


def forward(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype: torch.dtype,
) -> Tensor:
    launch = Launch(dtype)
    outputs = weight.shape[-1]
    problem = _problem(launch, x, weight, scale, translation, function)
    y = launch.result((x.shape[0], outputs))
    launch.kernels.edge_sum(*problem, launch.read("the bias", bias, (outputs,)), y.data_ptr(), 0, 0, 0, 0, 0)
    return y if dtype is launch.dtype else y.to(dtype)


def backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    function: Wavelet,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    launch = Launch(grad_output.dtype)
    rows, weights = x.shape[0], (weight, scale, translation)
    problem = _problem(launch, x, *weights, function)
    gradients = [
        launch.gradient(x, need_input, rows),
        *(launch.gradient(each, need_weights, rows) for each in weights),
    ]
    grad_y = launch.read("the output's gradient", grad_output, (rows, weight.shape[-1]))
    launch.kernels.edge_sum(*problem, 0, 0, grad_y, *map(address, gradients))
    return narrowed(gradients, (x, *weights))

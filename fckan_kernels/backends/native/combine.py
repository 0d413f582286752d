"""The element-wise combiners; `reference.combine` defines them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._kernels import COMBINERS
from .launch import Launch, address, narrowed


def _problem(
    launch: Launch, branches: Sequence[Tensor], coefficients: Tensor | None, name: str
) -> tuple[Any, ...]:
    """The arguments that both passes start with."""
    rows, outputs = shape = branches[0].shape
    return (
        rows,
        outputs,
        torch.get_num_threads(),
        COMBINERS[name],
        [launch.read("a branch", branch, shape) for branch in branches],
        launch.read("the coefficients", coefficients, (3, outputs)),
    )


def forward(
    branches: Sequence[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str
) -> Tensor:
    dtype, shape = branches[0].dtype, branches[0].shape
    launch = Launch(dtype)
    problem = _problem(launch, branches, coefficients, name)
    y = launch.result(shape)
    launch.kernels.combine(*problem, launch.read("the bias", bias, (shape[1],)), y.data_ptr(), 0, 0, [])
    return y if dtype is launch.dtype else y.to(dtype)


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
) -> list[Tensor | None]:
    launch = Launch(grad_output.dtype)
    shape = branches[0].shape
    problem = _problem(launch, branches, coefficients, name)
    gradients = [
        launch.gradient(coefficients, need_weights, shape[0]),
        *(launch.result(shape) for _ in branches),
    ]
    first, *others = map(address, gradients)
    launch.kernels.combine(
        *problem, 0, 0, launch.read("the output's gradient", grad_output, shape), first, others
    )
    return narrowed(gradients, (coefficients, *branches))

"""The element-wise combiners of branch outputs."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .common import gradients, widened

ELEMENTWISE = ("sum", "mean", "product", "sum_product", "quadratic", "cubic", "min", "max", "learned")


def forward(
    branches: Sequence[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str
) -> Tensor:
    """Combine `[rows, out]` branches. Only `learned` has `coefficients`: a, b and c as `[3, out]`."""
    dtype = branches[0].dtype
    outputs = [widened(branch, dtype) for branch in branches]
    total = functools.reduce(torch.add, outputs)
    product = functools.reduce(torch.mul, outputs)
    squares = functools.reduce(torch.add, [output * output for output in outputs])
    if coefficients is not None:
        y = coefficients[0] * total + coefficients[1] * product + coefficients[2] * squares
    else:
        y = {
            "sum": lambda: total,
            "mean": lambda: total / len(outputs),
            "product": lambda: product,
            "sum_product": lambda: total + product,
            "quadratic": lambda: total + product + squares,
            "cubic": lambda: (total + product + squares) * total,
            "min": lambda: torch.stack(outputs).amin(0),  # ties share the gradient equally
            "max": lambda: torch.stack(outputs).amax(0),
        }[name]()
    return (y if bias is None else y + bias).to(dtype)


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
) -> list[Tensor | None]:
    """`[grad_coefficients, *grad_branches]`."""

    def run(coefficients: Tensor | None, *branches: Tensor) -> Tensor:
        return forward(branches, coefficients, None, name)

    return gradients(run, grad_output, (coefficients, *branches), (need_weights, *[True] * len(branches)))

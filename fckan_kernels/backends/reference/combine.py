"""The element-wise combiners of branch outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...functions.combiners import COMBINERS
from .common import gradients, widened

_SELECTIONS: dict[str | None, Any] = {"min": torch.amin, "max": torch.amax}


def forward(
    branches: Sequence[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str
) -> Tensor:
    """Combine `[rows, out]` branches. Only `learned` has `coefficients`: a, b and c as `[3, out]`."""
    dtype = branches[0].dtype
    outputs = [widened(branch, dtype) for branch in branches]
    combiner = COMBINERS[name]
    if combiner.polynomial is not None:
        y = combiner.polynomial(outputs, [coefficients[k] for k in range(combiner.coefficients)])  # type: ignore[index]
    else:  # ties share the gradient equally
        y = _SELECTIONS[combiner.selects](torch.stack(outputs), 0)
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

"""The element-wise combiners; `reference.combine` defines them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._kernels import COMBINERS
from .launch import gradients, narrowed, output, select


def forward(
    branches: Sequence[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str
) -> Tensor:
    dtype, (rows, outputs) = branches[0].dtype, branches[0].shape
    kernels, precision = select(dtype)
    y = output(rows, outputs, precision)
    kernels.combine(
        rows, outputs, torch.get_num_threads(), COMBINERS[name], branches, coefficients, bias, None, [y]
    )
    return y if dtype is precision else y.to(dtype)


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources, (rows, outputs) = (coefficients if need_weights else None, *branches), branches[0].shape
    found = gradients(sources, rows, precision)
    kernels.combine(
        rows,
        outputs,
        torch.get_num_threads(),
        COMBINERS[name],
        branches,
        coefficients,
        None,
        grad_output,
        found,
    )
    return narrowed(found, sources)

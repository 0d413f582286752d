"""The element-wise combiners; `reference.combine` defines them."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from ._kernels import COMBINERS
from .launch import gradients, narrowed, output, select, sizes


def forward(
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    bias: Tensor | None,
    name: str,
    directions: Sequence[Sequence[Tensor]] = (),
) -> Tensor:
    dtype, (groups, rows, outputs) = branches[0].dtype, sizes(branches[0])
    kernels, precision = select(dtype)
    y = output(rows, outputs, precision, groups)
    operands = list(chain(branches, *directions))
    settings = torch.get_num_threads(), COMBINERS[name], len(branches)
    kernels.combine(groups, rows, outputs, *settings, operands, coefficients, bias, None, [y])
    return y if dtype is precision else y.to(dtype)


def backward(
    grad_output: Tensor,
    branches: Sequence[Tensor],
    coefficients: Tensor | None,
    name: str,
    need_weights: bool,
    directions: Sequence[Sequence[Tensor]] = (),
) -> list[Tensor | None]:
    kernels, precision = select(grad_output.dtype)
    sources, (groups, rows, outputs) = (coefficients if need_weights else None, *branches), sizes(branches[0])
    found = gradients(sources, rows, precision)
    operands = list(chain(branches, *directions))
    settings = torch.get_num_threads(), COMBINERS[name], len(branches)
    kernels.combine(groups, rows, outputs, *settings, operands, coefficients, None, grad_output, found)
    return narrowed(found, sources)

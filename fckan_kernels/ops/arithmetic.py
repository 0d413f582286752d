"""Small sums that the operators' gradients and tangents share. `None` stands for zero."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor


def added(parts: Iterable[Tensor | None]) -> Tensor | None:
    """The sum of the `parts` that are not `None`, or `None` if all are."""
    present = [part for part in parts if part is not None]
    return functools.reduce(torch.add, present) if present else None


def bias_tangent(others: Tensor | None, bias: Tensor | None, x: Tensor, dtype: torch.dtype) -> Tensor | None:
    """An output's tangent: the bias's tangent `bias`, plus `others` from the remaining inputs."""
    if bias is None:
        return others
    bias = bias.to(dtype).unsqueeze(-2)
    return bias.expand(*x.shape[:-1], -1).contiguous() if others is None else others + bias


def bias_gradient(grad: Tensor, bias: Tensor | None, needed: bool) -> Tensor | None:
    """The bias's gradient, summed in the wider of the two dtypes. Under autocast that is the bias's."""
    return (
        grad.sum(-2, dtype=torch.promote_types(grad.dtype, bias.dtype))
        if needed and bias is not None
        else None
    )

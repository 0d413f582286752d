"""Small sums that the operators' gradients and tangents share. `None` stands for zero."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor


def added(parts: Iterable[Tensor | None]) -> Tensor | None:
    """The sum of those that are there."""
    present = [part for part in parts if part is not None]
    return functools.reduce(torch.add, present) if present else None


def bias_tangent(others: Tensor | None, bias: Tensor | None, x: Tensor, dtype: torch.dtype) -> Tensor | None:
    """An output's tangent, from its `bias`'s and what the `others` give."""
    if bias is None:
        return others
    bias = bias.to(dtype).unsqueeze(-2)
    return bias.expand(*x.shape[:-1], -1).contiguous() if others is None else others + bias


def bias_gradient(grad: Tensor, bias: Tensor | None, needed: bool) -> Tensor | None:
    """Summed in the wider of the two dtypes, which under autocast is the bias's."""
    return (
        grad.sum(-2, dtype=torch.promote_types(grad.dtype, bias.dtype))
        if needed and bias is not None
        else None
    )

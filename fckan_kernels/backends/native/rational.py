"""The rational curve on each element; `reference.rational` defines it."""

from typing import Any

import torch
from torch import Tensor

from .launch import gradients, narrowed, select


def _run(
    x: Any, weights: tuple[Tensor, Tensor], signed: bool, grad_output: Any, sources: tuple[Any, ...]
) -> list[Any]:
    """One result in the shape and dtype of each of `sources`, of which the first is `x` or `None`."""
    kernels, precision = select(x.dtype)
    features = x.shape[-1]
    rows = x.numel() // features
    results = found = gradients(sources, rows, precision)
    if x.dim() != 2:
        x, grad_output, first = [
            None if each is None else each.reshape(rows, features) for each in (x, grad_output, found[0])
        ]
        results = [first, *found[1:]]
    groups, threads = weights[1].shape[0], torch.get_num_threads()
    kernels.rational(rows, features, groups, threads, signed, x, *weights, grad_output, results)
    return narrowed(found, sources)


def forward(x: Tensor, numerator: Tensor, denominator: Tensor, signed: bool) -> Tensor:
    return _run(x, (numerator, denominator), signed, None, (x,))[0]


def backward(
    grad_output: Tensor,
    x: Tensor,
    numerator: Tensor,
    denominator: Tensor,
    signed: bool,
    need_input: bool,
    need_weights: bool,
) -> list[Tensor | None]:
    weights = numerator, denominator
    sources = (x if need_input else None, *(weights if need_weights else (None, None)))
    return _run(x, weights, signed, grad_output, sources)

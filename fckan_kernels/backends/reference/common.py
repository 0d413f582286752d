"""Helpers for precision and differentiation that the reference operators share."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, overload

import torch
from torch import Tensor

from ..._torch import without_saved_tensor_hooks


@overload
def widened(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def widened(tensor: None, dtype: torch.dtype) -> None: ...
def widened(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """`tensor` in the precision that a result of `dtype` is computed in."""
    wide = torch.float64 if dtype is torch.float64 else torch.float32
    return tensor if tensor is None or tensor.dtype is wide else tensor.to(wide)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    device = x.device.type
    casts = not x.is_meta and (torch.compiler.is_compiling() or torch.is_autocast_enabled(device))
    return torch.autocast(device, enabled=False) if casts else nullcontext()


def plus_bias(y: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    return (y if bias is None else y + (bias if y.dim() == 2 else bias[:, None])).to(dtype)


def differentiated(curve: Callable[[Tensor], Tensor], order: int) -> Callable[[Tensor], Tensor]:
    """Derivative `order` of `curve`. Each of its results must depend on one element of its argument."""

    def derivative(curve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        # A `jvp` made of two `vjp`s, since forward mode cannot start inside `forward_ad.dual_level`.
        with without_saved_tensor_hooks():
            y, pull_back = torch.func.vjp(curve, x)[:2]
            return torch.func.vjp(pull_back, torch.zeros_like(y))[1]((torch.ones_like(x),))[0]

    for _ in range(order):
        curve = functools.partial(derivative, curve)
    return curve


def gradients(
    forward: Callable[..., Any],
    grad_output: Any,
    inputs: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of `forward(*inputs)` for each input that is given and `needed`, else `None`.

    `grad_output` has the structure of the result. It may be `None` if the result is a scalar.
    """
    chosen = {k: tensor for k, tensor in enumerate(inputs) if needed[k] and tensor is not None}

    def of_chosen(values: dict[int, Tensor]) -> Any:
        return forward(*(values.get(k, tensor) for k, tensor in enumerate(inputs)))

    found = {}
    if chosen:
        with without_saved_tensor_hooks():
            y, pull_back = torch.func.vjp(of_chosen, chosen)[:2]
            (found,) = pull_back(torch.ones_like(y) if grad_output is None else grad_output)
    return [found.get(k) for k in range(len(inputs))]

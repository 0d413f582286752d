"""Precision and differentiation, as the three reference operators share them."""

from collections.abc import Callable, Sequence
from typing import overload

import torch
from torch import Tensor


@overload
def widened(tensor: Tensor, dtype: torch.dtype) -> Tensor: ...
@overload
def widened(tensor: None, dtype: torch.dtype) -> None: ...
def widened(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """`tensor` in the precision that a result of `dtype` is computed in."""
    return None if tensor is None else tensor.to(torch.promote_types(dtype, torch.float32))


def gradients(
    forward: Callable[..., Tensor],
    grad_output: Tensor,
    inputs: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of `forward(*inputs)` for each input that is there and `needed`, else `None`."""
    chosen = {k: tensor for k, tensor in enumerate(inputs) if needed[k] and tensor is not None}

    def of_chosen(values: dict[int, Tensor]) -> Tensor:
        return forward(*(values.get(k, tensor) for k, tensor in enumerate(inputs)))

    found = torch.func.vjp(of_chosen, chosen)[1](grad_output)[0] if chosen else {}
    return [found.get(k) for k in range(len(inputs))]

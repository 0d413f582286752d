"""The parts of a Jacobian that only equations need: calls of the model from inside one, and constants."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..._torch import in_func_transform
from ..least_squares.jacobian import call_by_rows, row_copies


class _Forward(nn.Module):
    """A model's own `forward`, without its hooks and whatever replaces it later."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.forward = model, model.forward  # type: ignore[method-assign]


@contextmanager
def per_row_parameters(
    model: nn.Module, parameters: dict[str, Tensor], rows: int
) -> Iterator[dict[str, Tensor]]:
    """Inside, a call of `model` on `rows` rows reads the yielded leaves, each `[rows, *parameter.shape]`.

    `forward` itself is replaced because an equation may call the model again, as a periodic boundary does.
    """
    plain, previous = _Forward(model), vars(model).get("forward")
    copies = row_copies({f"model.{name}": p for name, p in parameters.items()}, rows)

    def forward(x: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or x.dim() != 2 or len(x) != rows or in_func_transform():
            return plain.forward(x, *args, **kwargs)
        return call_by_rows(plain, copies, x)

    _set_forward(model, forward)
    try:
        yield copies
    finally:
        _set_forward(model, previous)


def _set_forward(model: nn.Module, forward: Callable[..., Any] | None) -> None:
    if forward is None:
        del vars(model)["forward"]
    else:
        vars(model)["forward"] = forward


def shared_columns(residuals: Tensor, shared: list[Tensor]) -> Iterator[tuple[int, Tensor]]:
    """The Jacobian's columns for the values that all rows read directly, such as an equation's constants.

    Yields each one's place among the flattened `shared`, and the residuals' derivative in it. A gradient is
    linear in the weights on the residuals, so its own gradient in them is a column: one pass for each value.
    """
    weights, place = torch.zeros_like(residuals, requires_grad=True), 0
    gradients = torch.autograd.grad(residuals, shared, weights, create_graph=True, allow_unused=True)
    for tensor, gradient in zip(shared, gradients, strict=True):
        if gradient is not None and gradient.requires_grad:
            for k, value in enumerate(gradient.flatten()):
                (column,) = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
                yield place + k, column
        place += tensor.numel()

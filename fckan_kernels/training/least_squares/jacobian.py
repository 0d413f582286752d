"""Jacobians with a row for each input row, for `fit` and `solve` alike.

Each row gets its own copy of the parameters, so that one backward pass keeps the rows apart. Only the model
runs under `vmap`, where a network's plan becomes one call of the `plan_derivative` kernel, or else one
operator for each step. What is done with the model's output is ordinary autograd, to any order.

For the outputs of a plain network, `jacobian` calls that kernel itself. On 1,000 rows of `KAN([2, 5, 1])`
this takes 0.4 ms, and the way through `vmap` 2.8 ms.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..._torch import runs_only
from ...nn import Network
from ...ops.backend import choice
from ...ops.plan import differentiates
from ...ops.plan_derivative import weight_gradients_by_row
from ...plan.cache import lowered

# The columns in one block of `add_gram`. Narrower blocks skip more of the matrix, but multiply slower.
GRAM_BLOCK = 48


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that the Jacobian's columns stand for, in order."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def row_copies(parameters: Mapping[str, Tensor], rows: int) -> dict[str, Tensor]:
    """A leaf `[rows, *shape]` for each of `parameters`. It shares the parameter's memory."""
    return {name: p.detach().expand(rows, *p.shape).requires_grad_() for name, p in parameters.items()}


def call_by_rows(model: nn.Module, copies: dict[str, Tensor], x: Tensor) -> Tensor:
    """`model(x)`, where each row reads its own `copies` of the parameters."""

    def one_row(values: dict[str, Tensor], row: Tensor) -> Tensor:
        return torch.func.functional_call(model, values, row[None]).squeeze(0)

    return torch.func.vmap(one_row)(copies, x)


def row_jacobian(values: Tensor, copies: list[Tensor]) -> Tensor:
    """The derivatives of `values` (`[rows, k]`) in each row's own `copies`, `[rows, k, parameters]`."""
    ones = torch.eye(values.shape[1]).to(values)
    each = [row_gradients(values, one.expand_as(values), copies) for one in ones]
    return each[0][:, None] if len(each) == 1 else torch.stack(each, dim=1)


def row_gradients(values: Tensor, weights: Tensor, copies: list[Tensor]) -> Tensor:
    """Each row's gradient of `(weights * values).sum()` in its own `copies`, `[rows, parameters]`."""
    if not copies:
        return values.new_zeros(len(values), 0)
    found = torch.autograd.grad(values, copies, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.reshape(len(values), -1) for gradient in found], dim=1)


@torch.no_grad()
def _from_kernel(model: nn.Module, parameters: list[Tensor], x: Tensor) -> Tensor | None:
    """The derivatives, or `None` unless the kernel takes `model` and reads each parameter once, as it is."""
    if not (isinstance(model, Network) and runs_only(model, Network.forward, True)):
        return None
    steps, pieces = lowered(model)
    if steps.token is None or steps.plan.assembly or steps.recipes or steps.statistics:
        return None
    needed = [each.requires_grad for each in pieces]
    places = {id(each): k for k, each in enumerate(pieces) if needed[k] and k not in steps.constants}
    as_they_are = sum(needed) == len(parameters) and all(id(each) in places for each in parameters)
    if not (as_they_are and differentiates(steps.plan, x.dtype, choice.forced, x)):
        return None
    by_output = []
    for one in torch.eye(model.out_features).to(x):
        grad = one.repeat(len(x), 1)
        found: Any = weight_gradients_by_row(steps.plan, grad, x, pieces, needed, choice.forced)
        by_output.append(torch.cat([found[places[id(each)]].flatten(1) for each in parameters], dim=1))
    return by_output[0][:, None] if len(by_output) == 1 else torch.stack(by_output, dim=1)


@torch.enable_grad()
def _from_copies(model: nn.Module, parameters: Mapping[str, Tensor], x: Tensor) -> Tensor:
    copies = row_copies(parameters, len(x))
    try:
        outputs = call_by_rows(model, copies, x)
    except RuntimeError:  # a user's own function may do what vmap cannot, such as branch on a value
        rows = [({name: each[k] for name, each in copies.items()}, x[k, None]) for k in range(len(x))]
        outputs = torch.cat([torch.func.functional_call(model, *row) for row in rows])
    return row_jacobian(outputs.reshape(len(x), -1), list(copies.values()))


def jacobian(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """`model(x)`, `[rows, out]`, and its derivatives, `[rows, out, parameters]`. For eval mode."""
    parameters = trained(model)
    if (derivatives := _from_kernel(model, list(parameters.values()), x)) is None:
        derivatives = _from_copies(model, parameters, x)
    with torch.no_grad():  # this call also replaces the batched tensors that pruning's hooks have stored
        return model(x).reshape(len(x), -1), derivatives


def add_gram(total: Tensor, derivatives: Tensor, alpha: float = 1.0) -> None:
    """Add `alpha · derivativesᵀ derivatives` to the symmetric `total`.

    PyTorch has no symmetric product. Multiplying only the blocks on and below the diagonal nearly halves the
    work.
    """
    for start in range(0, len(total), GRAM_BLOCK):
        end = start + GRAM_BLOCK
        total[start:end, :end].addmm_(derivatives[:, start:end].T, derivatives[:, :end], alpha=alpha)
        total[:start, start:end] = total[start:end, :start].T

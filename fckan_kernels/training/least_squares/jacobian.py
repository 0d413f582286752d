"""The derivative of each row's outputs in each trained parameter, from one backward pass an output."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ...functions import Basis, Wavelet
from ...nn import Network
from ...nn.term import Term


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that the Jacobian's columns stand for, in order."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def _edge_slopes(term: Term, x: Tensor, mask: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
    """Each edge parameter, and the derivative of its edge's value: `[rows, *parameter.shape]`, broadcast."""

    def masked(slope: Tensor, *factors: Tensor | None) -> Tensor:
        for factor in (mask, *factors):
            if factor is not None:
                slope = slope * (factor if slope.dim() == 3 else factor[:, None])
        return slope

    function, grid, weight = term.function, term.grid, term.owner.weight
    assert weight is not None
    if isinstance(function, Wavelet):
        with torch.enable_grad():
            # With a copy of the parameters for each row, one backward pass keeps the rows apart.
            copies = [
                p.detach().expand(len(x), -1, -1).requires_grad_() for p in (term.scale, term.translation)
            ]
            curves = function.evaluate(x[..., None], *copies)
            slopes = torch.autograd.grad(curves.sum(), copies)
        for parameter, slope in zip((term.scale, term.translation), slopes, strict=True):
            yield parameter, masked(slope, weight, term.scaler)
    else:
        assert isinstance(function, Basis)
        curves = function.evaluate(x, None) if grid is None else function.evaluate(grid(x), grid.points)
        if weight.dim() == 3:
            curves = curves[..., None] if grid is None or grid.live is None else curves[..., None] * grid.live
    yield weight, masked(curves, term.scaler)
    if term.scaler is not None:
        yield term.scaler, masked(curves * weight if weight.dim() == 2 else (curves * weight).sum(2))
    if term.base_weight is not None:
        yield term.base_weight, masked(nn.functional.silu(x)[..., None])


@torch.no_grad()
def jacobian(model: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """`model(x)`, `[rows, out]`, and its derivatives, `[rows, out, parameters]`. For eval mode."""
    calls: list[tuple[Term, Any, Tensor]] = []
    with ExitStack() as hooks, torch.enable_grad():
        for block in model.blocks():
            for term in block.terms:
                hooks.enter_context(term.register_forward_hook(lambda *call: calls.append(call)))
        y = model(x.detach().requires_grad_())
        sums = [output for *_, output in calls]
        by_output = [torch.autograd.grad(column.sum(), sums, retain_graph=True) for column in y.unbind(1)]

    parameters = trained(model)
    result = y.new_zeros(*y.shape, sum(p.numel() for p in parameters.values()))
    parts = result.split([p.numel() for p in parameters.values()], dim=2)
    columns: dict[Tensor, Tensor] = {
        p: part.view(*y.shape, *p.shape) for p, part in zip(parameters.values(), parts, strict=True)
    }
    done = set()
    for (term, (inputs, mask, bias, _), _), *reaches in zip(calls, *by_output, strict=True):
        reach = torch.stack(reaches, dim=1)  # [rows, out, nodes]
        for parameter, slope in _edge_slopes(term, inputs.detach(), mask):
            if parameter in columns:
                spread = reach.view(*y.shape, *[1] * (parameter.dim() - 1), -1)
                columns[parameter].addcmul_(slope[:, None], spread)
                done.add(parameter)
        if bias in columns:
            columns[bias].add_(reach)
            done.add(bias)

    # Combiners, norms and learned grids have few parameters, so PyTorch's general method is fast enough.
    others = {name: p.detach() for name, p in parameters.items() if p not in done}
    if others:

        def one_row(values: dict[str, Tensor], row: Tensor) -> Tensor:
            return torch.func.functional_call(model, values, row[None])[0]

        for name, slope in torch.func.vmap(torch.func.jacrev(one_row), (None, 0))(others, x).items():
            columns[parameters[name]].copy_(slope)
    return y.detach(), result

"""The derivative of each row's outputs in each trained parameter, from one backward pass an output."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ...functions.combiners import combiner
from ...nn import Network
from ...nn.fixed_edges import FixedEdges
from ...nn.stage import Stage
from ...nn.state.reparametrized import stored_parameters
from ...nn.term import Slot


def trained(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that the Jacobian's columns stand for, in order."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def _add(columns: dict[Tensor, Tensor], slot: Slot, of_edges: Tensor, of_sums: Tensor) -> list[Tensor]:
    """Add the outputs' derivatives in a term's tensor to the `columns` of its parameters, and list those."""
    stored: list[Tensor] = [parameter for parameter in stored_parameters(*slot) if parameter in columns]
    with torch.enable_grad():
        tensor = getattr(*slot)
    of_edges, of_sums = of_edges[:, None], of_sums.unflatten(2, (*[1] * (tensor.dim() - 1), -1))
    if tensor in columns:
        columns[tensor].addcmul_(of_edges, of_sums)
    elif stored:  # it is pruned or parametrized
        rows = (of_edges * of_sums).flatten(0, 1)
        chained = torch.autograd.grad(tensor, stored, rows, retain_graph=True, is_grads_batched=True)
        for parameter, part in zip(stored, chained, strict=True):
            columns[parameter].add_(part.reshape_as(columns[parameter]))
    return stored


def _of_stage(stage: Stage, branches: list[Tensor], of_outputs: Tensor) -> list[tuple[Any, Tensor]]:
    """A stage's own parameters with the outputs' derivatives in them, from those in the stage's outputs."""
    if stage.output_affine is not None:
        of_outputs = of_outputs * stage.output_affine.scale
    found, kind = [(stage.bias, of_outputs)], combiner(stage.combine)
    if stage.coefficients is not None and kind.polynomial is not None:  # it is linear in them
        each = [kind.polynomial(branches, one) for one in torch.eye(kind.coefficients).tolist()]
        found.append((stage.coefficients, of_outputs[:, :, None] * torch.stack(each, dim=1)[:, None]))
    if stage.mixing is not None:
        found.append((stage.mixing, of_outputs[..., None] * torch.cat(branches, dim=1)[:, None, None]))
    return found


def _record(model: Network, x: Tensor) -> tuple[Tensor, list[tuple[Any, Any, Tensor]], dict[Any, Tensor]]:
    """`model(x)`; each call of a term, of fixed edges or of a combiner; and the outputs of the branches."""
    calls: list[tuple[Any, Any, Tensor]] = []
    ends: dict[Any, Tensor] = {}
    with ExitStack() as hooks, torch.enable_grad():
        stages = [stage for stage in model.stages if stage.combine]
        parts = (part for block in model.blocks() for part in (*block.terms, block.fixed) if part is not None)
        for module in (*stages, *parts):
            hooks.enter_context(module.register_forward_hook(lambda *call: calls.append(call)))
        for block in (branch[-1] for stage in stages for branch in stage.branches):
            hooks.enter_context(block.register_forward_hook(lambda block, _, y: ends.update({block: y})))
        return model(x.detach().requires_grad_()), calls, ends


@torch.no_grad()
def jacobian(model: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """`model(x)`, `[rows, out]`, and its derivatives, `[rows, out, parameters]`. For eval mode."""
    y, calls, ends = _record(model, x)
    sums, ones = [output for *_, output in calls], torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
    by_output = [torch.autograd.grad(y, sums, one.expand_as(y), retain_graph=True) for one in ones]

    parameters = trained(model)
    result = y.new_zeros(*y.shape, sum(p.numel() for p in parameters.values()))
    parts = result.split([p.numel() for p in parameters.values()], dim=2)
    columns: dict[Tensor, Tensor] = {
        p: part.view(*y.shape, *p.shape) for p, part in zip(parameters.values(), parts, strict=True)
    }
    done: set[Tensor] = set()
    for (module, (inputs, *rest), _), *grads in zip(calls, *by_output, strict=True):
        of_sums = torch.stack(grads, dim=1)  # [rows, out, nodes]
        if isinstance(module, Stage):
            direct = _of_stage(module, [ends[branch[-1]] for branch in module.branches], of_sums)
        elif isinstance(module, FixedEdges):
            numbers = of_sums[..., module.ends[:, 1], None] * module.jacobian(inputs.detach())[:, None]
            direct = list(zip(module.numbers, numbers.unbind(2), strict=True))
        else:
            mask, bias, _ = rest
            direct = [(bias, of_sums)]
            for slot, of_edges in module.edge_jacobians(inputs.detach(), mask).items():
                done.update(_add(columns, slot, of_edges, of_sums))
        for parameter, part in direct:
            if parameter in columns:
                columns[parameter].add_(part)
                done.add(parameter)

    # Norms, activations and learned grids have few parameters, so PyTorch's general method is fast enough.
    others = {name: p.detach() for name, p in parameters.items() if p not in done}
    if others:

        def one_row(values: dict[str, Tensor], row: Tensor) -> Tensor:
            return torch.func.functional_call(model, values, row[None])[0]

        for name, part in torch.func.vmap(torch.func.jacrev(one_row), (None, 0))(others, x).items():
            columns[parameters[name]].copy_(part)
    return y.detach(), result

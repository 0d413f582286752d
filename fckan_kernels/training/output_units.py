"""Measuring each output in its own spread, and the parameters that carry its units."""

import torch
from torch import Tensor, nn

from ..functions.combiners import combiner
from ..nn import Network
from ..nn.block import Block
from ..nn.nodes import Affine
from ..nn.state.reparametrized import linear_parameter, stored_parameters

# A new model's outputs spread between these.
NEW_SPREAD = (0.03, 1.0)
# Weights of order 1 reach targets whose spread is within this factor of 1, and mean within this many spreads.
ORDINARY = 4.0


def moments(y: Tensor, shares: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each column of `y`, whose rows count by `shares` (`[rows]`)."""
    shares = torch.full_like(y[:, 0], 1 / len(y)) if shares is None else shares
    mean = y[0] + shares @ (y - y[0])
    return mean, (shares @ (y - mean).square()).sqrt()


def spreads_of(y: Tensor, shares: Tensor | None = None) -> Tensor:
    """What errors in each column of `y` are a share of: its standard deviation, or else its size."""
    size = y.abs().amax(0)
    unit = torch.where(size > 0, size, 1)  # so that squares neither overflow nor vanish
    deviation = moments(y / unit, shares)[1]
    return unit * torch.where(deviation > 4 * torch.finfo(y.dtype).eps, deviation, 1)


def _carriers(model: Network) -> dict[nn.Parameter, Tensor] | None:
    """The parameters that the last stage's result is proportional to, or `None` if it has no such set.

    Each comes with the output that its elements feed, or -1 for none, as a tensor that broadcasts to it.
    """
    stage = model.stages[-1]
    kind, outputs = combiner(stage.combine), torch.arange(model.out_features)
    named: list[tuple[nn.Module, str, Tensor]] = [(stage, "bias", outputs)]
    found: dict[nn.Parameter, Tensor] = {}
    ends: list[Block] = [branch[-1] for branch in stage.branches]
    if kind.coefficients or kind.mixes:
        named += [(stage, "coefficients", outputs), (stage, "mixing", outputs[:, None])]
    elif kind.degree > 1 or any(block.steps for block in ends):
        return None
    else:
        parts = outputs.chunk(len(ends)) if kind.concatenates else [outputs] * len(ends)
        for block, own in zip(ends, parts, strict=True):
            named += [(module, name, own) for term in block.terms for module, name in term.linear_weights()]
            named.append((block, "bias", own))
            if block.fixed is not None:
                for spec, numbers in zip(block.fixed.specs, block.fixed.numbers, strict=True):
                    found[numbers] = torch.where(torch.tensor([1, 0, 0, 1]) > 0, own[spec.target], -1)
    for module, name, fed in (each for each in named if stored_parameters(*each[:2])):
        parameter = linear_parameter(module, name)
        if parameter is None or not found.setdefault(parameter, fed).equal(fed):
            return None
    return found


def _for_each(carriers: dict[nn.Parameter, Tensor], values: Tensor) -> dict[nn.Parameter, Tensor]:
    padded = torch.cat([values, values.new_ones(1)])
    return {parameter: padded[fed.to(padded.device)] for parameter, fed in carriers.items()}


def parameter_units(model: Network, spreads: Tensor) -> dict[nn.Parameter, Tensor]:
    """The natural size of the parameters that carry the units of outputs with these `spreads`."""
    affine = model.stages[-1].output_affine
    return _for_each(_carriers(model) or {}, spreads if affine is None else spreads / affine.scale.abs())


@torch.no_grad()
def match_outputs(model: Network, outputs: Tensor, y: Tensor, shares: Tensor, chosen: Tensor) -> None:
    """Give the `chosen` of the model's `outputs` the mean and the units of the targets `y`.

    A new model then starts from the same place whatever those are.
    """
    stage, affine, carriers = model.stages[-1], model.stages[-1].output_affine, _carriers(model)
    (own_mean, own), mean, spreads = moments(outputs, shares), moments(y, shares)[0], spreads_of(y, shares)
    in_small_units = (own < NEW_SPREAD[0]) & (own > spreads / 10)
    gains = torch.where(chosen, spreads / torch.where(in_small_units, own, own.clamp(min=NEW_SPREAD[1])), 1)
    scale, shift = (1, 0) if affine is None else (affine.scale, affine.shift)
    offsets = torch.where(chosen, mean - shift - gains * (own_mean - shift), 0)
    last = stage.branches[0][-1]
    bias = linear_parameter(stage if stage.combine or last.steps else last, "bias")
    far = bool((offsets.abs() > ORDINARY * spreads).any())
    if carriers is not None and not all(parameter.requires_grad for parameter in carriers):
        gains, offsets = torch.ones_like(gains), torch.where(chosen, mean - own_mean, 0)
    elif carriers is not None and (bias is not None or not far):
        if bias is not None:  # it alone can draw a constant target
            constant = chosen & (y == y[0]).all(0)
            gains, offsets = gains * ~constant, torch.where(constant, mean - shift, offsets)
        for parameter, factor in _for_each(carriers, gains).items():
            parameter.mul_(factor)
    elif far or (gains > ORDINARY).any() or (gains < 1 / ORDINARY).any():
        if affine is None:
            stage.output_affine = affine = Affine(model.out_features, **last.factory)
        affine.shift.add_(offsets)
        affine.scale.mul_(gains)
        return
    else:
        offsets = torch.where(chosen, mean - own_mean, 0)
    if bias is not None and bias.requires_grad:
        bias.add_(offsets / scale)

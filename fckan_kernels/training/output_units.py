"""Each output's spread, and scaling a model's outputs to the units of its targets or its equations."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..functions.combiners import combiner
from ..nn import Network
from ..nn.block import Block
from ..nn.nodes import Affine
from ..nn.state.reparametrized import linear_parameter, stored_parameters

# The range of the standard deviations that a new model's outputs have.
NEW_SPREAD = (0.03, 1.0)
# Weights of order 1 can reach a target whose spread is within this factor of 1, and whose mean is within this
# many spreads of 0.
ORDINARY = 4.0
# A model whose weights cannot scale its outputs gets a fixed scale only to shrink them below this factor.
WORTH_AN_AFFINE = 0.9

# Parameters that a model's outputs are proportional to. Each comes with the output that its elements feed, or
# -1 for none, as a tensor that broadcasts to it.
Carriers = dict[nn.Parameter, Tensor]


def moments(y: Tensor, shares: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each column of `y`, whose rows count by `shares` (`[rows]`)."""
    shares = torch.full_like(y[:, 0], 1 / len(y)) if shares is None else shares
    mean = y[0] + shares @ (y - y[0])
    return mean, (shares @ (y - mean).square()).sqrt()


def spreads_of(y: Tensor, shares: Tensor | None = None) -> Tensor:
    """The unit of errors in each column of `y`: its standard deviation, or its size if it is constant."""
    size = y.abs().amax(0)
    unit = torch.where(size > 0, size, 1)  # so that squares neither overflow nor vanish
    deviation = moments(y / unit, shares)[1]
    return unit * torch.where(deviation > 4 * torch.finfo(y.dtype).eps, deviation, 1)


def _carriers(model: Network) -> Carriers | None:
    """The parameters that the last stage's result is proportional to, or `None` if there is no such set."""
    stage = model.stages[-1]
    kind, outputs = combiner(stage.combine), torch.arange(model.out_features)
    named: list[tuple[nn.Module, str, Tensor]] = [(stage, "bias", outputs)]
    found: Carriers = {}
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


def for_each(carriers: Carriers, values: Tensor) -> dict[nn.Parameter, Tensor]:
    """For each element of the `carriers`, its output's entry in `values`, or 1."""
    padded = torch.cat([values, values.new_ones(1)])
    return {parameter: padded[fed.to(padded.device)] for parameter, fed in carriers.items()}


@torch.no_grad()
def scale_outputs(carriers: Carriers, gains: Tensor) -> None:
    for parameter, gain in for_each(carriers, gains).items():
        parameter.mul_(gain.to(parameter.device))


@contextmanager
def outputs_scaled(carriers: Carriers, gains: Tensor) -> Iterator[None]:
    """A context in which the model's outputs are multiplied by `gains`."""
    before = {each: each.data for each in carriers}
    try:
        for parameter, gain in for_each(carriers, gains).items():
            parameter.data = parameter.data * gain.to(parameter)
        yield
    finally:
        for parameter, data in before.items():
            parameter.data = data


@torch.no_grad()
def trained_carriers(model: nn.Module, x: Tensor) -> Carriers:
    """Trainable parameters that the outputs of a float64 module are proportional to. There may be none.

    A network's structure shows them. Otherwise each submodule's parameters are doubled on trial, and those
    that double the outputs on `x` count as feeding the first output.
    """
    found = _carriers(model) if isinstance(model, Network) else None
    if found and all(each.requires_grad for each in found):
        return found
    doubled = 2 * model(x)
    for module in model.modules():
        for recurse in (False, True):
            if found := {each: torch.tensor(0) for each in module.parameters(recurse) if each.requires_grad}:
                with outputs_scaled(found, x.new_full((1,), 2)):
                    if torch.allclose(model(x), doubled, rtol=1e-9, atol=0):
                        return found
    return {}


def parameter_units(model: Network, spreads: Tensor) -> dict[nn.Parameter, Tensor]:
    """The natural size of the parameters that carry the units of outputs with these `spreads`."""
    affine = model.stages[-1].output_affine
    return for_each(_carriers(model) or {}, spreads if affine is None else spreads / affine.scale.abs())


def output_bias(model: Network) -> nn.Parameter | None:
    """The parameter that is added to the last stage's result, if there is one."""
    stage = model.stages[-1]
    last = stage.branches[0][-1]
    return linear_parameter(stage if stage.combine or last.steps else last, "bias")


def output_affine(model: Network) -> Affine:
    """The fixed scale and shift of the model's outputs, which it gets now if it has none."""
    stage = model.stages[-1]
    if stage.output_affine is None:
        stage.output_affine = Affine(model.out_features, **stage.branches[0][-1].factory).train(
            stage.training
        )
    return stage.output_affine


@torch.no_grad()
def shrink_outputs(model: Network, factors: Tensor, means: Tensor) -> None:
    """Multiply each output's distance from its mean by its factor."""
    affine, carriers, bias = model.stages[-1].output_affine, _carriers(model), output_bias(model)
    if affine is None and bias is not None and carriers and all(each.requires_grad for each in carriers):
        scale_outputs(carriers, factors.to(bias))
        bias.add_(((1 - factors) * means).to(bias))
    elif affine is not None or factors.min() < WORTH_AN_AFFINE:
        affine = output_affine(model)
        affine.scale.mul_(factors.to(affine.scale))
        affine.shift.add_(((1 - factors) * (means - affine.shift.to(means))).to(affine.shift))


@torch.no_grad()
def match_outputs(model: Network, outputs: Tensor, y: Tensor, shares: Tensor, chosen: Tensor) -> None:
    """Give the `chosen` of the model's `outputs` the mean and the units of the targets `y`.

    A new model then starts from the same place whatever those are.
    """
    affine, carriers = model.stages[-1].output_affine, _carriers(model)
    (own_mean, own), mean, spreads = moments(outputs, shares), moments(y, shares)[0], spreads_of(y, shares)
    in_small_units = (own < NEW_SPREAD[0]) & (own > spreads / 10)
    gains = torch.where(chosen, spreads / torch.where(in_small_units, own, own.clamp(min=NEW_SPREAD[1])), 1)
    scale, shift = (1, 0) if affine is None else (affine.scale, affine.shift)
    offsets = torch.where(chosen, mean - shift - gains * (own_mean - shift), 0)
    bias = output_bias(model)
    far = bool((offsets.abs() > ORDINARY * spreads).any())
    if carriers is not None and not all(parameter.requires_grad for parameter in carriers):
        gains, offsets = torch.ones_like(gains), torch.where(chosen, mean - own_mean, 0)
    elif carriers is not None and (bias is not None or not far):
        if bias is not None:  # a constant target needs the bias alone, so its gain is 0
            constant = chosen & (y == y[0]).all(0)
            gains, offsets = gains * ~constant, torch.where(constant, mean - shift, offsets)
        scale_outputs(carriers, gains)
    elif far or (gains > ORDINARY).any() or (gains < 1 / ORDINARY).any():
        affine = output_affine(model)
        affine.shift.add_(offsets)
        affine.scale.mul_(gains)
        return
    else:
        offsets = torch.where(chosen, mean - own_mean, 0)
    if bias is not None and bias.requires_grad:
        bias.add_(offsets / scale)

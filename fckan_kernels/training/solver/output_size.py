"""Bring a model's output to the size that its equations ask for, whatever their units."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from .condition import Condition
from .residuals import Residuals

# An output within this factor of the right size is left to the ordinary steps.
NEAR = 100.0


def _is_far(size: float) -> bool:
    return 0 < size < 1 / NEAR or NEAR < size < math.inf


@contextmanager
def _scaled(parameters: list[Tensor], factor: float) -> Iterator[None]:
    before = [each.data for each in parameters]
    try:
        for each in parameters:
            each.data = each.data * factor
        yield
    finally:
        for each, data in zip(parameters, before, strict=True):
            each.data = data


@torch.no_grad()
def _proportional(model: nn.Module, x: Tensor) -> list[Tensor]:
    """The parameters of the first module that the output is proportional to, if there is one."""
    doubled = 2 * model(x)
    for module in model.modules():
        for recurse in (False, True):
            parameters: list[Tensor] = [each for each in module.parameters(recurse) if each.requires_grad]
            if parameters:
                with _scaled(parameters, 2):
                    if torch.allclose(model(x), doubled, rtol=1e-9, atol=0):
                        return parameters
    return []


def _units(conditions: list[Condition], sizes: dict[Tensor, float], others: float) -> Tensor:
    return torch.cat([torch.full_like(p, sizes.get(p, others)).flatten() for p in conditions[0].trained])


def _size_wanted(last: list[Tensor], conditions: list[Condition]) -> float:
    """The factor on the output that makes its part of the residuals as large as the rest."""

    def residuals(factor: float) -> Tensor:
        with _scaled(last, factor):
            found = [each.residuals().detach().flatten() for each in conditions]
        return torch.cat([each / math.sqrt(len(each)) for each in found])

    forcing = residuals(0)
    return float(forcing.norm() / (residuals(1) - forcing).norm())


def match_size(model: nn.Module, conditions: list[Condition]) -> None:
    """If the output is far off in size, fit the last layer alone."""
    last = _proportional(model, conditions[0].points[:16])
    if last and _is_far(factor := _size_wanted(last, conditions)):
        for each in last if factor < 1 else ():  # a step would shrink the output by cancelling large curves
            each.detach().mul_(factor)
        Residuals(conditions, _units(conditions, dict.fromkeys(last, 1.0), 0.0)).minimize(1)


def natural_units(
    model: nn.Module, conditions: list[Condition], constants: list[Tensor], hidden: float = 1.0
) -> Tensor:
    """A unit for each trained value: a constant's own size, the output's for the last layer, else `hidden`.

    Steps are damped alike in all coordinates, so values in the user's units must be measured in these.
    """
    sizes = {each: float(each.detach().abs().mean()) or 1.0 for each in constants}
    if last := _proportional(model, conditions[0].points[:16]):
        with torch.no_grad():
            size = float(torch.cat([model(each.points) for each in conditions]).square().mean().sqrt())
        sizes |= dict.fromkeys(last, size if _is_far(size) else 1.0)
    return _units(conditions, sizes, hidden if last else 1.0)

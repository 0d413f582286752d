"""The size of output that the equations ask for, and the units that the trained values are measured in.

There are no targets to read the outputs' spreads from, so all outputs get one size.
"""

import math

import torch
from torch import Tensor, nn

from ..output_units import Carriers, for_each, outputs_scaled, scale_outputs, trained_carriers
from .condition import Condition
from .residuals import Residuals

# An output within this factor of the right size is left to the ordinary steps.
NEAR = 100.0


def _is_far(size: float) -> bool:
    return 0 < size < 1 / NEAR or NEAR < size < math.inf


def _last_layer(model: nn.Module, conditions: list[Condition]) -> tuple[Carriers, Tensor]:
    """The model's carriers, and a gain of 1 for each output."""
    x = conditions[0].points[:16]
    return trained_carriers(model, x), x.new_ones(model(x).numel() // len(x))


def _units(conditions: list[Condition], sizes: dict[Tensor, Tensor | float], others: float) -> Tensor:
    return torch.cat([(torch.ones_like(p) * sizes.get(p, others)).flatten() for p in conditions[0].trained])


def match_size(model: nn.Module, conditions: list[Condition]) -> None:
    """If the output's part of the residuals is far off the rest in size, fit the last layer alone."""
    last, ones = _last_layer(model, conditions)

    def residuals(gain: float) -> Tensor:
        with outputs_scaled(last, gain * ones):
            found = [each.residuals().detach().flatten() for each in conditions]
        return torch.cat([each / math.sqrt(len(each)) for each in found])

    forcing = residuals(0)
    if last and _is_far(gain := float(forcing.norm() / (residuals(1) - forcing).norm())):
        if gain < 1:  # a step would shrink the output by cancelling large curves
            scale_outputs(last, gain * ones)
        Residuals(conditions, _units(conditions, dict.fromkeys(last, 1.0), 0.0)).minimize(1)


@torch.no_grad()
def natural_units(
    model: nn.Module, conditions: list[Condition], constants: list[Tensor], hidden: float = 1.0
) -> Tensor:
    """A unit for each trained value: a constant's own size, the output's for the last layer, else `hidden`.

    Steps are damped alike in all coordinates, so values in the user's units must be measured in these.
    """
    last, ones = _last_layer(model, conditions)
    size = float(torch.cat([model(each.points) for each in conditions]).square().mean().sqrt())
    sizes: dict[Tensor, Tensor | float] = {each: float(each.abs().mean()) or 1.0 for each in constants}
    sizes.update(for_each(last, ones * (size if _is_far(size) else 1.0)).items())
    return _units(conditions, sizes, hidden if last else 1.0)

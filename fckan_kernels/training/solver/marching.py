"""Taking an equation's points in by stages of time, so that the solution grows from its initial state."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .condition import Condition
from .residuals import Residuals
from .sizes import natural_units

# A stage takes in about `TIMES_PER_STAGE` of the times, within these limits on the number of stages.
MIN_STAGES, MAX_STAGES, TIMES_PER_STAGE = 20, 100, 10
# The weight of the condition that keeps the solution constant at times not yet reached. A larger weight also
# holds back a solution that should be growing from a small start.
HOLD = 1e-6
# A stage starts near its answer and need not polish it, so it has little damping and ends early.
DAMPING, GAIN, PATIENCE = 1e-6, 0.05, 2


def _direction(times: list[Tensor]) -> int:
    """-1 if the conditions at these `times` give the final state and not the initial one, else 1."""
    first, last = torch.cat(times).aminmax()
    has_initial, has_final = (any((each == end).all() for each in times) for end in (first, last))
    return -1 if has_final and not has_initial else 1


def march(
    model: nn.Module,
    conditions: list[Condition],
    constants: list[Tensor],
    time: int,
    steps: int,
    report: Callable[[float], None],
) -> int:
    """Solve up to the last stage, with at most `steps` steps in each. Returns the number taken in all."""
    points = max((each.points for each in conditions), key=len)
    direction = _direction([each.points[:, time] for each in conditions])
    times = direction * torch.cat([each.points[:, time] for each in conditions])
    first = front = float(times.min())
    count = min(max(round(len(points) ** (1 / points.shape[1]) / TIMES_PER_STAGE), MIN_STAGES), MAX_STAGES)

    def held_still(u: Tensor, x: Tensor) -> Tensor:
        at_front = x.detach().clone()
        at_front[:, time].mul_(direction).clamp_(max=front).mul_(direction)
        return (u - model(at_front)).reshape(len(x), -1)

    hold = Condition("the start in time", points, held_still, model, conditions[0].parameters, constants)
    taken = 0
    for stage in range(count):
        front = first + (float(times.max()) - first) * stage / count
        # The first stage has only the initial conditions, and so makes the model constant in time. If time is
        # the only input, it moves the last layer alone: hidden nodes that it flattened would be of no use.
        reached = [direction * each.points[:, time] <= front for each in conditions]
        weights = [(rows if stage else rows & rows.all()).double() for rows in reached]
        weights.append(torch.full_like(points[:, 0], HOLD if stage else 1))
        units = natural_units(model, conditions, constants, hidden=float(stage > 0 or points.shape[1] > 1))
        problem = Residuals([*conditions, hold], units, weights)
        taken += problem.minimize(steps, report, damping=DAMPING, min_gain=GAIN, patience=PATIENCE)
    return taken

"""How far a solution is from the one that a richer model would find.

The model's output gets a sum of waves added, finer than what the model can draw. One Gauss-Newton step in the
weights and the waves together then solves the equations, linearised at the answer, for the answer's error.
Where a coarse model gains by running late or losing energy, the richer one does not, and the step shows it.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._torch import in_func_transform
from ..least_squares.jacobian import row_jacobian
from ..least_squares.neighbours import nearest_rows
from .between import in_unit_box
from .condition import Condition
from .per_row import shared_columns

# How many waves there are for each trained value. A spline's error has a period of one interval, which takes
# 2.5 of them.
WAVES_PER_VALUE = 3.5
# The limits on their number over all outputs, on that times the rows, and on their number for each point.
MIN_WAVES, MAX_WAVES, MAX_ELEMENTS, WAVES_PER_POINT = 128, 1024, 2**22, 0.75
# The waves repeat after this many widths of the points' box, so that its two ends are not tied together.
PERIOD = 1.25
# The waves are left out unless they raise the log evidence by this much. They would otherwise follow noise.
DECISIVE = 5.0
# The waves' prior variance is 10^(LOOSER / 2) times the one of most evidence. Moving a solution in time takes
# large waves, and a narrower prior would pass an epidemic that runs weeks late as right.
LOOSER = 8


class Waves:
    """Sines and cosines on the box around `points`, with frequencies spread evenly up to a limit."""

    def __init__(self, points: Tensor, outputs: int, values: int, rows: int) -> None:
        """`points` are all that the conditions are taken on, and `rows` the most in one call."""
        total = min(max(WAVES_PER_VALUE * values, MIN_WAVES), MAX_WAVES, MAX_ELEMENTS / rows)
        pairs = math.ceil(min(total / outputs, WAVES_PER_POINT * len(points.unique(dim=0))) / 2)
        inputs, (self.low, high) = points.shape[1], points.aminmax(dim=0)
        spread = 2 * torch.quasirandom.SobolEngine(inputs).draw(pairs + 1)[1:].to(points) - 1
        spread[:, 0] = (torch.arange(pairs).to(points) + 0.5) / pairs
        widths = torch.where(high > self.low, high - self.low, torch.inf)
        self.frequencies = (spread * math.pi / PERIOD * (2 * pairs) ** (1 / inputs) / widths).T
        self.shape = 2 * pairs, outputs

    def __call__(self, x: Tensor) -> Tensor:
        phases = (x - self.low) @ self.frequencies
        return torch.cat([phases.sin(), phases.cos()], dim=-1)

    def jacobian(self, condition: Condition, points: Tensor) -> Tensor:
        """The derivatives of the residuals on `points` in the waves' amplitudes, `[rows · k, amplitudes]`."""
        shared = points.new_zeros(self.shape, requires_grad=True)
        by_row = shared.detach().expand(len(points), *self.shape).requires_grad_()

        def add_waves(model: Any, arguments: tuple[Any, ...], output: Any) -> Any:
            if not arguments:
                return output
            x = arguments[0]
            amplitudes = by_row if x.shape == points.shape and not in_func_transform() else shared
            return output + (self(x)[..., None] * amplitudes).sum(-2).view_as(output)

        with condition.model.register_forward_hook(add_waves):
            residuals = condition.residuals(points)
        result = row_jacobian(residuals, [by_row])
        for place, column in shared_columns(residuals, [shared]):
            result[..., place] += column
        return result.flatten(0, 1).nan_to_num(0, 0, 0)


class Linearized(NamedTuple):
    """Residuals on `points`, `[values]`, and their derivatives in the trained values and in the waves."""

    points: Tensor
    residuals: Tensor
    in_weights: Tensor
    in_waves: Tensor


def _triangle(parts: list[Linearized], ridge: Tensor) -> Tensor:
    """`R` of the QR factors of all rows and of `ridge`. Squaring them would lose a mode that grows by 1e8."""
    columns = len(ridge) + parts[0].in_waves.shape[1] + 1
    found = torch.nn.functional.pad(ridge.diag(), (0, columns - len(ridge)))
    for part in parts:
        for residuals, *derivatives in zip(*(each.split(8 * columns) for each in part[1:]), strict=True):
            rows = torch.cat([*derivatives, residuals[:, None]], dim=1)
            found = torch.linalg.qr(torch.cat([found, rows]), mode="r").R
    return torch.nn.functional.pad(found, (0, 0, 0, columns - len(found)))


def _wave_posterior(rows: Tensor, sizes: Tensor, spare: float) -> tuple[Tensor, Tensor, float]:
    """The amplitudes, a root of their covariance over the noise's variance, and that variance.

    `rows` hold the waves' derivatives and the residuals, less what the weights can explain, and stand for
    `spare` values. An amplitude's prior is inverse to its derivatives' size, at the level of most evidence.
    """
    design, residuals = rows[:, :-1] / sizes, rows[:, -1]
    strengths, axes = torch.linalg.eigh(design.T @ design)
    pulls, total = residuals @ design @ axes, residuals @ residuals
    ridges = torch.logspace(-12, 6, 37).to(rows)[:, None]
    damped = strengths.clamp(min=0) + ridges
    left = (total - (pulls.square() / damped).sum(1)).maximum(1e-8 * total)
    evidence = -(spare * (left / total).log() + (damped / ridges).log().sum(1)).nan_to_num(0) / 2
    best = max(int(evidence.argmax()) - LOOSER, 0) if evidence.max() > DECISIVE else -1
    root = axes / damped[best].sqrt() / sizes[:, None]
    return -root @ (pulls / damped[best].sqrt()), root, float(left[best]) / spare


def _variance_in_effect(points: Tensor, residuals: Tensor) -> Tensor:
    """The variance of independent residuals that would move a solution as far as these.

    Residuals that neighbours share do not average out. A pendulum that is stuck on a wrong swing leaves such.
    """
    by_row, rows = residuals.view(len(points), -1), len(points)
    if rows == 1:
        return residuals.square().mean()
    changes = by_row - by_row[nearest_rows(in_unit_box(points), 1)[:, 0]]
    # With a correlation c between neighbours, this is (1 + c) / (1 - c).
    shared = (4 * by_row.square().sum() / changes.square().sum() - 1).nan_to_num(1)
    return residuals.square().mean() * shared.clamp(1, rows)


class RicherFit:
    """The step on all `parts`. `prior` is each trained value's precision.

    `used_up` is the number of trained values that the residuals decide, as a share of their own number.
    """

    def __init__(self, parts: list[Linearized], prior: Tensor) -> None:
        count, values = len(prior), sum(len(each.residuals) for each in parts)
        variance = sum(float(each.residuals.square().sum()) for each in parts) / values
        rounding = 1e-15 * max(float(each.in_weights.norm()) for each in parts) + 1e-150
        ridge = (variance * prior).sqrt().clamp(min=rounding)
        triangle = _triangle(parts, ridge)
        own, self._by_waves, self._pull = triangle[:count].split([count, len(triangle) - count - 1, 1], dim=1)
        self._inverse = torch.linalg.solve_triangular(own, torch.eye(count).to(own), upper=True)
        spare = values - count + float((ridge[:, None] * self._inverse).square().sum())
        self.used_up = 1 - spare / values
        sizes = triangle[:, count:-1].norm(dim=0)
        self._amplitudes, self._root, self._noise = _wave_posterior(
            triangle[count:, count:], torch.where(sizes > 0, sizes, torch.inf), max(spare, 1e-3)
        )
        step = -self._inverse @ (self._pull[:, 0] + self._by_waves @ self._amplitudes)
        left = [each.residuals + each.in_weights @ step + each.in_waves @ self._amplitudes for each in parts]
        worst = max(_variance_in_effect(part.points, each) for part, each in zip(parts, left, strict=True))
        self._noise *= float((worst / torch.cat(left).square().mean()).nan_to_num(1, 1))

    def at(self, derivatives: Tensor, waves: Tensor) -> tuple[Tensor, Tensor]:
        """How far the step moves the outputs, and their standard errors after it. Both are `[points, out]`.

        `derivatives` are the outputs' in the trained values, and `waves` are taken on the same points.
        """
        whitened, outputs = derivatives @ self._inverse, torch.eye(derivatives.shape[1]).to(waves)
        # A wave moves the outputs by itself, and by what the weights do to make up for it.
        by_waves = (waves[:, None, :, None] * outputs[:, None]).flatten(2) - whitened @ self._by_waves
        moved = by_waves @ self._amplitudes - whitened @ self._pull[:, 0]
        return moved, math.sqrt(self._noise) * whitened.norm(dim=2).hypot((by_waves @ self._root).norm(dim=2))

    def leverages(self, part: Linearized) -> Tensor:
        """For each residual of `part`, the share of a change in it that the weights would follow."""
        return (part.in_weights @ self._inverse).square().sum(1)

"""Several conditions as one problem for Levenberg-Marquardt."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..least_squares.jacobian import add_gram
from ..least_squares.levenberg import Local, minimize
from .condition import Condition


def mean_square(residuals: list[Tensor]) -> float:
    """Each condition counts alike, however many points it has."""
    return sum(float(each.detach().square().mean()) for each in residuals) / len(residuals)


def _weighted(values: Tensor, weights: Tensor | None) -> Tensor:
    """`values` hold as many numbers for each of `weights`, in order. Those of weight 0 need not be finite."""
    if weights is None:
        return values
    return torch.where(weights[:, None] > 0, values.reshape(len(weights), -1) * weights[:, None], 0).view(
        values.shape
    )


class Residuals:
    """The mean over `conditions` of their mean squared residual. It remembers the `best` point it has seen.

    A point says how far the trained values have moved from where they were, each in its `units`. `weights`
    multiply the residuals of each condition's rows.
    """

    def __init__(
        self, conditions: list[Condition], units: Tensor, weights: list[Tensor] | None = None
    ) -> None:
        self.weights: Sequence[Tensor | None] = weights or [None] * len(conditions)
        self.conditions, self.trained, self.units = conditions, conditions[0].trained, units
        self.origin = torch.cat([each.detach().flatten() for each in self.trained])
        self.best, self.least = torch.zeros_like(units), math.inf
        self._point, self._linear = self.best, list[tuple[Tensor, Tensor]]()

    def minimize(
        self, steps: int, report: Callable[[float], None] = lambda loss: None, **options: Any
    ) -> int:
        """Leave the best values in the model, even if interrupted. Returns the number of steps taken."""

        def linearize(point: Tensor) -> Local:
            local = self.linearize(point)
            report(local.value)
            return local

        try:
            return minimize(linearize, self.best, steps, remainder=self.remainder, **options)[1]
        finally:
            self.write(self.best)

    @torch.no_grad()
    def write(self, point: Tensor) -> None:
        parts = (self.origin + point * self.units).split([each.numel() for each in self.trained])
        for each, values in zip(self.trained, parts, strict=True):
            each.copy_(values.view_as(each))

    def _evaluate(self, point: Tensor) -> tuple[float, list[Tensor]]:
        self.write(point)
        found = [
            _weighted(each.residuals().detach(), weights).flatten()
            for each, weights in zip(self.conditions, self.weights, strict=True)
        ]
        if (value := mean_square(found)) < self.least:
            self.best, self.least = point, value
        return value, found

    def linearize(self, point: Tensor) -> Local:
        self.write(point)
        self._point, self._linear = point, []  # the last Jacobians go before the next are made
        curvature = point.new_zeros(len(point), len(point))
        for condition, weights in zip(self.conditions, self.weights, strict=True):
            residuals, jacobian = (_weighted(each, weights) for each in condition.jacobian())
            self._linear.append((residuals, jacobian.mul_(self.units)))
            add_gram(curvature, jacobian, self._share(residuals))
            if not curvature.diagonal().isfinite().all():
                raise ValueError(
                    f"expected {condition.name} to have finite derivatives in the weights, got NaN or inf, "
                    "as a root or a norm gives at 0"
                )
        found = [residuals for residuals, _ in self._linear]
        value = mean_square(found)
        self.least = min(self.least, value)
        return Local(value, self._pulled_back(found), curvature, lambda at: self._evaluate(at)[0])

    def remainder(self, step: Tensor) -> tuple[float, Tensor]:
        """As `minimize` takes it: the loss after `step`, and what the linear model missed there."""
        value, found = self._evaluate(self._point + step)
        missed = [
            new - old - jacobian @ step for new, (old, jacobian) in zip(found, self._linear, strict=True)
        ]
        return value, self._pulled_back(missed)

    def _share(self, residuals: Tensor) -> float:
        return 1 / (len(residuals) * len(self.conditions))

    def _pulled_back(self, vectors: list[Tensor]) -> Tensor:
        pairs = zip(vectors, self._linear, strict=True)
        parts = [vector @ jacobian * self._share(vector) for vector, (_, jacobian) in pairs]
        return torch.stack(parts).sum(0)

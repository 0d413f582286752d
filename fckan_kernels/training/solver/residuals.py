"""Several conditions as one problem for Levenberg-Marquardt."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ..least_squares.levenberg import Local
from .condition import Condition


@contextmanager
def in_float64(model: nn.Module, constants: Sequence[Tensor]) -> Iterator[None]:
    """Put `model` in eval mode, and widen it and `constants`; at the end, round the new values back.

    A copy would not do, since the equations hold these very tensors.
    """
    trained = [*(p for p in model.parameters() if p.requires_grad), *constants]
    tensors = dict.fromkeys([*model.parameters(), *model.buffers(), *constants])
    before = {each: (each.data, each.requires_grad) for each in tensors if each.is_floating_point()}
    modes, default = {module: module.training for module in model.modules()}, torch.get_default_dtype()
    try:
        for each in before:
            each.data = each.data.to(torch.float64, copy=True)
        for each in constants:
            each.requires_grad_()
        model.eval()
        torch.set_default_dtype(torch.float64)
        yield
    finally:
        torch.set_default_dtype(default)
        values = [each.data for each in trained]
        for each, (data, required) in before.items():
            each.requires_grad_(required).data = data
        with torch.no_grad():
            for each, value in zip(trained, values, strict=True):
                each.copy_(value)
        for module, mode in modes.items():
            module.training = mode


class Residuals:
    """The mean over `conditions` of their mean squared residual. It remembers the `best` point it has seen.

    A point holds the `trained` tensors, each in its `units`.
    """

    def __init__(self, conditions: list[Condition], trained: list[Tensor], units: Tensor) -> None:
        self.conditions, self.trained, self.units = conditions, trained, units
        self.best, self.least = parameters_to_vector(trained).detach() / units, math.inf

    @torch.no_grad()
    def write(self, point: Tensor) -> None:
        parts = (point * self.units).split([each.numel() for each in self.trained])
        for each, values in zip(self.trained, parts, strict=True):
            each.copy_(values.view_as(each))

    def measure(self) -> float:
        """The loss of the values now in the model."""
        squares = [float(each.residuals().detach().square().mean()) for each in self.conditions]
        return sum(squares) / len(squares)

    def __call__(self, point: Tensor) -> float:
        self.write(point)
        if (value := self.measure()) < self.least:
            self.best, self.least = point, value
        return value

    def linearize(self, point: Tensor) -> Local:
        self.write(point)
        value, gradient, curvature = 0.0, torch.zeros_like(point), point.new_zeros(len(point), len(point))
        for condition in self.conditions:
            residuals, jacobian = condition.jacobian()
            share = 1 / (len(residuals) * len(self.conditions))
            value += share * float(residuals @ residuals)
            gradient.addmv_(jacobian.T, residuals, alpha=share)
            curvature.addmm_(jacobian.T, jacobian, alpha=share)
            if not curvature.diagonal().isfinite().all():
                raise ValueError(
                    f"expected {condition.name} to have finite derivatives in the weights, got NaN or inf, "
                    "as a root or a norm gives at 0"
                )
        self.least = min(self.least, value)
        return Local(value, gradient * self.units, curvature.mul_(self.units).mul_(self.units[:, None]), self)

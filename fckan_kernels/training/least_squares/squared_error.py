"""A network's mean squared error as a problem for Levenberg-Marquardt."""

import copy
import math

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.utils import parameters_to_vector

from ...functions.combiners import combiner
from ...nn import Network
from .jacobian import jacobian, trained
from .levenberg import Local

# A step solves a dense system: at this size, 130 MB a matrix and 17 million products for each target value.
MAX_PARAMETERS = 4096
FAR_OFF = 10.0  # times the error of guessing the mean
CHUNK_ELEMENTS = 2**22  # of the Jacobian, which is never held whole


def _linear_outputs(model: Network) -> set[Tensor | None]:
    """The parameters that the output is proportional to."""
    stage = model.stages[-1]
    found = {stage.bias, stage.coefficients}
    if combiner(stage.combine).degree == 1:
        for *_, block in stage.branches:
            if not block.spec.products:
                found |= {block.bias, *(p for term in block.terms for p in (term.weight, term.base_weight))}
    return found


class SquaredError:
    """The error of a float64 copy of `model`, as a share of the variance of `y` (`[rows, out]`).

    `weights` (`[rows]`) count each row. A point holds the trained parameters, each in its own `units`.
    """

    def __init__(self, model: Network, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        count = sum(parameter.numel() for parameter in trained(model).values())
        if not 0 < count <= MAX_PARAMETERS:
            raise ValueError(
                f"expected a model of 1 to {MAX_PARAMETERS:,} trained parameters for least squares, got "
                f"{count:,}; train a larger one with Adam, and prune it or freeze some layers first"
            )
        self.model = copy.deepcopy(model).double().eval()
        self.parameters = list(trained(self.model).values())
        self.x, self.y = x.detach().double(), y.detach().double()
        weights = torch.ones_like(self.y[:, 0]) if weights is None else weights.detach().double()
        shares = (weights / weights.sum())[:, None]
        variance = float((shares * (self.y - (shares * self.y).sum(0)) ** 2).sum())
        constant = variance <= 1e-24 * float((shares * self.y**2).sum())
        spread = 1.0 if constant else variance**0.5
        self.factors = shares.sqrt() / spread
        self.rows = max(1, CHUNK_ELEMENTS // (count * y.shape[1]))
        # Steps are damped alike in all coordinates, so the weights that carry y's units are measured in them.
        last = _linear_outputs(self.model)
        self.units = torch.cat(
            [p.new_full((p.numel(),), spread if p in last else 1) for p in self.parameters]
        )
        self.start = self._point()
        if FAR_OFF < self(self.start) < math.inf:
            self._match_moments(shares, spread, [p for p in self.parameters if p in last])
            self.start = min(self.start, self._point(), key=self)

    def _point(self) -> Tensor:
        return parameters_to_vector(self.parameters).detach() / self.units

    @torch.no_grad()
    def _outputs(self) -> Tensor:
        return torch.cat([self.model(rows) for rows in self.x.split(self.rows)])

    @torch.no_grad()
    def _match_moments(self, shares: Tensor, spread: float, linear: list[Parameter]) -> None:
        """Give the outputs y's mean and at most its spread, which the first steps would do by force."""
        own = float(self._outputs().var(0, correction=0).sum().sqrt())
        for parameter in linear:
            parameter.mul_(spread / max(own, spread))
        stage = self.model.stages[-1]
        bias = stage.branches[0][-1].bias if stage.bias is None else stage.bias
        if bias is not None and bias.requires_grad and bias.shape == self.y.shape[1:]:
            bias.add_((shares * (self.y - self._outputs())).sum(0))

    @torch.no_grad()
    def write(self, point: Tensor, model: Network) -> None:
        """Give `model`, the original or the copy, the parameters in `point`."""
        parameters = list(trained(model).values())
        parts = (point * self.units).split([parameter.numel() for parameter in parameters])
        for parameter, values in zip(parameters, parts, strict=True):
            parameter.copy_(values.view_as(parameter))

    @torch.no_grad()
    def __call__(self, point: Tensor) -> float:
        self.write(point, self.model)
        return float(((self._outputs() - self.y) * self.factors).square().sum())

    def linearize(self, point: Tensor) -> Local:
        self.write(point, self.model)
        value, gradient, curvature = 0.0, torch.zeros_like(point), point.new_zeros(len(point), len(point))
        for x, y, factors in zip(*(t.split(self.rows) for t in (self.x, self.y, self.factors)), strict=True):
            outputs, slopes = jacobian(self.model, x)
            residuals, slopes = (
                ((outputs - y) * factors).flatten(),
                slopes.mul_(factors[..., None]).flatten(0, 1),
            )
            value += float(residuals @ residuals)
            gradient.addmv_(slopes.T, residuals)
            curvature.addmm_(slopes.T, slopes)
        return Local(value, gradient * self.units, curvature.mul_(self.units).mul_(self.units[:, None]), self)

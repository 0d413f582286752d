"""A penalty that makes Levenberg-Marquardt explain the data with few edges."""

import torch
from torch import Tensor

from ..analysis.least_squares import SquaredError
from ..analysis.levenberg import Local

# The penalty grows over the first steps: at full strength it would end edges before they found a use.
WARM_UP = 8
# Counts the size of an edge's weights with its effect, which keeps curves tame and hidden nodes spread over
# their grids. On exp(sin πx + y²) it takes a spread of 0.1 at 1e-4 to 0.3.
RIDGE = 1e-2
VANISHED = 1e-4


class SparseError:
    """`error` plus `strength` times the sum over edges of the square root of their effect on the output.

    An effect is a root mean square, as a share of the target's spread. Being concave, the penalty prefers one
    strong edge to two that share the work. Each step minimises a quadratic that touches it from above.
    """

    def __init__(self, error: SquaredError, strength: float) -> None:
        self.error, self.strength, self.steps = error, strength, 0
        edges, self.count = {}, 0
        for block in error.model.blocks():
            numbers = (
                torch.arange(block.in_features * block.spec.nodes).view(block.in_features, -1) + self.count
            )
            self.count += numbers.numel()
            for term in block.terms:
                for weight in (term.weight, term.base_weight):
                    if weight is not None:
                        edges[weight] = (numbers if weight.dim() == 2 else numbers[:, None]).expand_as(weight)
        parts = [edges.get(p, torch.full(p.shape, self.count)).flatten() for p in error.parameters]
        self.edge = torch.cat(parts).to(error.start.device)  # of each coordinate, or `count` for none
        self.penalized = self.edge < self.count
        self.same_edge = (self.edge[:, None] == self.edge) & self.penalized

    def linearize(self, point: Tensor) -> Local:
        value, gradient, curvature, loss = self.error.linearize(point)
        self.steps += 1
        # An edge is linear in its weights, so their block of the curvature gives its mean squared effect.
        form = curvature * self.same_edge
        form.diagonal().add_(self.penalized, alpha=RIDGE)
        effects = point.new_zeros(self.count + 1).index_add_(0, self.edge, point * (form @ point)).sqrt()
        strength = self.strength * min(1, self.steps / WARM_UP) ** 2
        form *= (strength / 2 * (effects + VANISHED) ** -1.5)[self.edge, None]

        def penalty(at: Tensor) -> float:
            return float(at @ form @ at)

        return Local(
            value + penalty(point),
            gradient + form @ point,
            curvature + form,
            lambda at: loss(at) + penalty(at),
        )

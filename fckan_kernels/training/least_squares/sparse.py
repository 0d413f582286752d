"""Levenberg-Marquardt with a penalty that makes it explain the data with few edges."""

import torch
from torch import Tensor

from ...nn.term import on_edges
from ..edge_penalty import RIDGE, VANISHED, edge_penalty, edge_penalty_slopes, penalized_weights
from .levenberg import Local, minimize
from .squared_error import SquaredError

# The penalty grows over this many steps. At full strength it would end edges before they had found a use.
WARM_UP = 8
# How many hidden nodes are removed on trial, and how many steps the others get to make up for each.
TRIALS, TRIAL_STEPS = 8, 25
# An edge below this size is set to zero, and left out of the fit that follows.
ENDED = 10 * VANISHED


class SparseError:
    """`error` plus `strength` times `edge_penalty`, which each step replaces by a quadratic above it."""

    def __init__(self, error: SquaredError, strength: float) -> None:
        self.error, self.strength, self.steps = error, strength, 0
        self.count, edges = 0, dict[Tensor, Tensor]()
        self.layers = []  # the numbers of the edges that leave hidden nodes, `[in, nodes]` for each block
        first = [branch[0] for branch in error.model.stages[0].branches]
        for block in error.model.blocks():
            numbers = torch.arange(block.in_features * block.spec.nodes, device=error.start.device)
            numbers = numbers.view(block.in_features, -1) + self.count
            self.count += numbers.numel()
            if block not in first:
                self.layers.append(numbers)
            edges |= {weight: on_edges(numbers, weight) for weight in penalized_weights(block)}
        # Each coordinate's edge, or `count` if it has none.
        none = numbers.new_tensor(self.count)
        self.edge = error.coordinates([edges.get(parameter, none) for parameter in error.parameters])
        self.penalized = self.edge < self.count
        self.same_edge = (self.edge[:, None] == self.edge) & self.penalized

    def _squared_sizes(self, point: Tensor, curvature: Tensor) -> tuple[Tensor, Tensor]:
        # An edge is linear in its weights, so their block of the curvature gives its mean squared effect.
        form = curvature * self.same_edge
        form.diagonal().add_(self.penalized, alpha=RIDGE)
        return point.new_zeros(self.count + 1).index_add_(0, self.edge, point * (form @ point)), form

    def measure(self, point: Tensor) -> tuple[float, Tensor]:
        """The penalised error, and each edge's size."""
        local = self.error.linearize(point)
        squares = self._squared_sizes(point, local.curvature)[0]
        return local.value + self.strength * float(edge_penalty(squares)), squares.sqrt()

    def linearize(self, point: Tensor) -> Local:
        value, gradient, curvature, loss = self.error.linearize(point)
        self.steps += 1
        squares, form = self._squared_sizes(point, curvature)
        strength = self.strength * min(1, self.steps / WARM_UP) ** 2
        form *= (strength * edge_penalty_slopes(squares))[self.edge, None]

        def penalty(at: Tensor) -> float:
            return float(at @ form @ at)

        return Local(
            value + penalty(point),
            gradient + form @ point,
            curvature + form,
            lambda at: loss(at) + penalty(at),
        )


def select_edges(error: SquaredError, strength: float, steps: int) -> int:
    """Find the edges that survive the penalty, and restrict `error` to them. Returns the steps taken.

    Steps that are left over go to trying each hidden node's removal. Descent alone can settle on several
    nodes that mimic one: on exp(sin πx + y²), for one seed in twelve.
    """
    problem = SparseError(error, strength)
    point, taken = minimize(problem.linearize, error.start, steps)
    value, sizes = problem.measure(point)
    tried: set[int] = set()
    while taken < steps and len(tried) < TRIALS:
        live = [layer[sizes[layer].amax(1) > VANISHED] for layer in problem.layers]
        nodes = [node for layer in live if len(layer) > 1 for node in layer if int(node[0]) not in tried]
        if not nodes:
            break
        weakest = min(nodes, key=lambda node: float(sizes[node].sum()))
        tried.add(int(weakest[0]))
        start = point.masked_fill(torch.isin(problem.edge, weakest), 0)
        trial, more = minimize(problem.linearize, start, min(TRIAL_STEPS, steps - taken))
        taken += more
        if (measured := problem.measure(trial))[0] < value:
            point, (value, sizes) = trial, measured
    ended = problem.penalized & (sizes[problem.edge] < ENDED)
    if not ended.all():
        error.restrict(point.masked_fill(ended, 0), ~ended)
    return taken

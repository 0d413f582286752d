"""A Gaussian prior on a network's weights, with settings that the evidence can move.

Its coordinates are the amplitudes of each curve's modes, and the other parameters as they are. They are
independent, and the logarithm of each one's precision is `usual + features @ settings`. A setting shifts a
whole group, such as all curves of one input or all modes of one order, so useless inputs and needless wiggles
both shrink. The settings have a standard normal prior of their own.
"""

from typing import Any

import torch
from torch import Tensor

from ...nn.block import Block
from ...nn.state.reparametrized import linear_parameter
from ...nn.term import Term
from ..output_units import output_bias
from .modes import curve_modes
from .squared_error import SquaredError

# The constants below were chosen on `bench.surrogates.TUNED_ON`, at 50 and 200 rows.
# The usual log precision of a line in the first layer and in later ones. Small first curves keep the hidden
# nodes inside their grids.
FIRST, LATER = 4.0, 0.0
# A mode's usual precision grows as this power of its order.
DECAY = 3.0
# Added to a line's log precision for a curve with one weight, such as SiLU or a wavelet.
SINGLE = 3.0
# The usual log precision of the other parameters, such as a wavelet's scale, about their starting values.
OTHER = 2.0
# That of the outputs' bias and of the numbers of fixed edges, which are left to the data.
FLAT = -14.0
# How far one standard deviation of a setting moves the log precisions of its group.
BY_TENSOR, BY_INPUT, BY_NODE, BY_ORDER, BY_CONSTANT = 2.5, 2.5, 1.0, 1.2, 2.0
# The same for a setting that changes `DECAY`, and for one that adds to the log precision with each order.
DECAY_BY_TENSOR, DECAY_BY_INPUT, DECAY_BY_NODE, EXPONENTIAL_DECAY = 1.5, 0.5, 0.2, 0.6
# The damping of an update of the settings, relative to the precision of their own prior.
INERTIA = 0.7


class Prior:
    """The prior on the points of `error`."""

    def __init__(self, error: SquaredError) -> None:
        self.centre, self.usual = error.start.clone(), torch.full_like(error.start, FLAT)
        self._features: dict[Any, Tensor] = {}
        self._curves: list[tuple[Tensor, Tensor]] = []  # each edge's indices in a point, and its modes
        indices = error.indices()
        first = [branch[0] for branch in error.model.stages[0].branches]
        indices.pop(output_bias(error.model), None)
        for block in error.model.blocks():
            for numbers in () if block.fixed is None else block.fixed.numbers:
                indices.pop(numbers, None)
            for term in block.terms:
                for slot in term.linear_weights():
                    if (weight := linear_parameter(*slot)) in indices:
                        self._add_edges(term, None if block in first else block, indices.pop(weight))
        self.has_curves = bool((self.usual != FLAT).any())
        for parameter, index in indices.items():
            self.usual[index[index >= 0]] = OTHER
            self._group(parameter, index[index >= 0], BY_TENSOR)
        self.features = torch.stack([0 * self.usual, *self._features.values()], dim=1)
        self.matrix = self._sparse_matrix()
        self.transposed = self.matrix.T.coalesce()

    def _group(self, key: Any, index: Tensor, effect: Tensor | float) -> None:
        """Have the setting that `key` names move the log precisions at `index` by `effect`."""
        self._features.setdefault(key, torch.zeros_like(self.usual))[index] = effect

    def _add_edges(self, term: Term, hidden: Block | None, indices: Tensor) -> None:
        """`indices` are those of one weight tensor. `hidden` is its block, or `None` in the first layer."""
        single = indices.dim() == 2
        indices = indices[:, None] if single else indices
        sources, targets = (indices[:, 0] >= 0).nonzero().T
        index, tensor = indices[sources, :, targets], (term, single)
        order = torch.arange(index.shape[1]).to(self.usual)
        log_order = order + 1 if single else order.clamp(min=1).log()
        self.centre[index] = 0
        self.usual[index] = (LATER if hidden else FIRST) + (SINGLE if single else DECAY) * log_order
        self._group(tensor, index, BY_TENSOR)
        for source in sources.unique().tolist():
            own = index[sources == source]
            self._group((hidden, source), own, BY_NODE if hidden else BY_INPUT)
            self._group(
                (hidden, source, "decay"), own, log_order * (DECAY_BY_NODE if hidden else DECAY_BY_INPUT)
            )
        if not single:
            self._curves.append((index, curve_modes(term)[sources]))
            self._group((tensor, "decay"), index, DECAY_BY_TENSOR * log_order)
            self._group((tensor, "exponential"), index, EXPONENTIAL_DECAY * (order - 1).clamp(min=0))
            for k, same_order in enumerate(index.T):
                self._group((tensor, k), same_order, BY_ORDER if k else BY_CONSTANT)

    def _sparse_matrix(self) -> Tensor:
        """The block-diagonal map from the prior's coordinates to a step of `error`."""
        plain = torch.ones_like(self.usual, dtype=torch.bool)
        entries = []
        for index, modes in self._curves:
            plain[index] = False
            entries.append(torch.broadcast_tensors(index[:, :, None], index[:, None], modes))
        own = plain.nonzero()[:, 0]
        entries.append((own, own, self.usual.new_ones(len(own))))
        *ends, values = (torch.cat([each.flatten() for each in part]) for part in zip(*entries, strict=True))
        shape = (len(plain), len(plain))
        # Without this context torch 2.11 warns of memory errors, whatever `check_invariants` is given.
        with torch.sparse.check_sparse_tensor_invariants(False):
            return torch.sparse_coo_tensor(torch.stack(ends), values, shape).coalesce()

    def point(self, amplitudes: Tensor) -> Tensor:
        """The point of `error` that has these coordinates."""
        return self.centre + self.matrix @ amplitudes

    def amplitudes(self, point: Tensor) -> Tensor:
        """The inverse of `point`."""
        found = point - self.centre
        for index, modes in self._curves:
            found[index] = torch.linalg.solve(modes, found[index])
        return found

    def precisions(self, settings: Tensor) -> Tensor:
        return (self.usual + self.features @ settings).clamp(-60, 80).exp()

    def updated(self, settings: Tensor, amplitudes: Tensor, determined: Tensor) -> Tensor:
        """MacKay's update, for groups that overlap.

        `determined` is the share of each coordinate that the data decides. The evidence is at its peak where
        each group's `precision · amplitude²` adds up to its `determined`. Two Newton steps go towards that.
        """
        new = settings
        for _ in range(2):
            penalties = self.precisions(new) * amplitudes.square()
            gradient = self.features.T @ (determined - penalties) / 2 - new - INERTIA * (new - settings)
            # Where the penalties are too low, Newton's own curvature would overshoot.
            steepness = torch.maximum(penalties, (penalties + determined) / 2)
            curvature = (self.features.T * steepness) @ self.features / 2
            curvature.diagonal().add_(1 + INERTIA)
            new = new + torch.linalg.solve(curvature, gradient)
        return new

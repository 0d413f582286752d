"""The network's prior, which small and noisy tables need: straight curves, on few columns.

It acts on the weights in closed form every few steps, as AdamW's decay does, so a step pays nothing for it.
It is the only force on a coefficient that no row reaches, so curves stay straight where there is no data.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..functions import GridBasis, Wavelet
from ..nn import Network
from ..nn.term import Term

# The strengths of the penalties on a spline's bending, on using an input at all, and on a wavelet's drift.
# The penalty on the size of the later layers' weights has strength 1.
BENDING, COLUMNS, WAVELETS = 10.0, 25.0, 0.1
# The initial weights of the hidden layers and of the last layer are multiplied by these. Random curves that
# the data never corrects would be noise in every prediction.
HIDDEN_START, OUTPUT_START = 0.5, 0.3
# A wavelet starts at this scale and is drawn back to it. It is then monotone over most of a scaled column.
WIDE = 1.5


def _terms(model: Network) -> Iterator[tuple[Term, bool, bool]]:
    """Each term, and whether it is in the first layer and in the last."""
    for branch in model.stages[0].branches:
        for block in branch:
            yield block.terms[0], block is branch[0], block is branch[-1]


def _weights(term: Term) -> list[Tensor]:
    """The term's weights, as views with one row for each input."""
    return [each.detach().view(len(each), -1) for each in (term.weight, term.base_weight) if each is not None]


class Shrinkage:
    """`doubts` has a factor of at least 1 on the penalty of each input."""

    def __init__(self, model: Network, doubts: Tensor) -> None:
        self.model, self.doubts = model, doubts[:, None]
        self.first = [each for term, first, _ in _terms(model) if first for each in _weights(term)]
        self.later = [each for term, first, _ in _terms(model) if not first for each in _weights(term)]
        self.wavelets = [term for term, *_ in _terms(model) if isinstance(term.function, Wavelet)]
        self.curves = []
        for term, *_ in _terms(model):
            if isinstance(term.function, GridBasis) and term.weight is not None and term.weight.shape[1] > 2:
                steps = torch.eye(term.weight.shape[1], dtype=torch.float32, device="cpu").diff(n=2, dim=0)
                bends, modes = (each.to(doubts.device) for each in torch.linalg.eigh(steps.T @ steps))
                self.curves.append((term.weight, bends.clamp(min=0), modes))

    @torch.no_grad()
    def start_gently(self) -> None:
        for term, _, last in _terms(self.model):
            widened = WIDE if isinstance(term.function, Wavelet) else 1
            for weight in _weights(term):
                weight *= widened * (OUTPUT_START if last else HIDDEN_START)
        for term in self.wavelets:
            term.scale.mul_(WIDE)
        for weight in self.first:
            weight /= self.doubts.sqrt()

    @torch.no_grad()
    def step(self, amount: float) -> None:
        """One proximal step on `amount` times the penalty."""
        for weight in self.later:
            weight /= 1 + amount
        for weight, bends, modes in self.curves:
            weight.copy_((modes / (1 + amount * BENDING * bends)) @ modes.T @ weight)
        share = 1 - 1 / (1 + amount * WAVELETS)
        for term in self.wavelets:
            term.scale.mul_(1 - share).add_(share * WIDE)
            term.translation.mul_(1 - share)
        lengths = torch.cat(self.first, 1).norm(dim=1, keepdim=True).clamp(min=1e-12)
        kept = lengths / (lengths + amount * COLUMNS * self.doubts)
        for weight in self.first:
            weight *= kept

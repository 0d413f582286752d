"""What a small or noisy table needs beside its loss: a preference for straight curves on few columns."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..functions import GridBasis, Wavelet
from ..nn import Network

# The weights of the three parts, against the summed loss over its own level. With none of them, R² on a
# linear target of 40 columns and 140 rows is 0.84; with them it is 0.96.
BENDING, COLUMNS, SIZE = 100.0, 3.0, 1.0
SHRINK = 0.5
# At this scale a wavelet is close to straight over the range of a scaled column.
WIDE = 2.0
# Moving a wavelet bends its edge about this much less than moving a spline's coefficient does.
WAVELET_SHARE = 0.1


class Style(NamedTuple):
    alpha: float
    grid_size: int


SMOOTH = Style(alpha=1.0, grid_size=5)
# A smooth fit takes a fine pattern (a spiral, `sin 10x`) for noise, and its prior then stops it learning.
FLEXIBLE = Style(alpha=0.003, grid_size=16)


@torch.no_grad()
def start_gently(model: Network) -> None:
    """Random curves that the data never corrects are noise in every prediction, so they start flatter."""
    for block in model.blocks():
        for term in block.terms:
            term.weight *= SHRINK
            if isinstance(term.function, Wavelet):
                term.scale *= WIDE
                term.weight *= WIDE


def complexity(model: Network) -> Tensor:
    """How much the curves bend, how large the weights are, and the length of each column's weights."""
    bends, sizes, columns = [], [], []
    for branch in model.stages[0].branches:
        for depth, block in enumerate(branch):
            (term,) = block.terms
            weight = term.weight
            if isinstance(term.function, GridBasis) and weight.shape[1] > 2:
                bends.append(weight.diff(n=2, dim=1).flatten())
            if isinstance(term.function, Wavelet):
                bends += [WAVELET_SHARE * each.flatten() for each in (term.scale - WIDE, term.translation)]
            for each in (weight, term.base_weight):
                if each is not None and depth:
                    sizes.append(each.flatten())
                elif each is not None:
                    columns.append(each.flatten(1))
    total = COLUMNS * torch.cat(columns, 1).norm(dim=1).sum()
    for factor, parts in ((BENDING, bends), (SIZE, sizes)):
        if parts:
            total = total + factor * torch.cat(parts).square().sum()
    return total

"""The penalty that makes a model use few edges."""

import torch
from torch import Tensor, nn

from .edges import edge_strengths
from .probe import trace


def regularization(model: nn.Module, x: Tensor, *, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
    """A scalar to add to the loss: for each layer, its edges' strengths and the entropy of their shares.

    An edge's strength is its mean absolute output on `x`, in eval mode. Each branch of an FC-KAN has layers
    of its own. `model` may be any module that holds this library's layers. `l1` and `entropy` weigh the two
    parts. The result is float32, or float64 for such a model.

    Example:
        >>> model, x = KAN([2, 5, 1]), torch.rand(100, 2)
        >>> (model(x).square().mean() + 1e-3 * regularization(model, x)).backward()
    """
    penalties = []
    for block, calls in trace(model, x)[1].items():
        parts = [edge_strengths(block, rows) * len(rows) for rows in calls]
        strengths = torch.stack(parts).sum(0) / sum(map(len, calls))
        # The floor gives a dead edge, or a dead layer, an entropy of 0 and finite gradients.
        total, floor = strengths.sum(), torch.finfo(strengths.dtype).tiny ** 0.5
        shares = strengths / total.clamp(min=floor)
        penalties.append(l1 * total - entropy * (shares * shares.clamp(min=floor).log()).sum())
    return torch.stack([penalty.to(penalties[0].device) for penalty in penalties]).sum()

"""LayerNorm, written out.

PyTorch's own treats the mean and the variance as constants in a third derivative, and in any derivative of
a tangent. A loss on a Laplacian would get wrong gradients from it, with no error.
"""

from torch import Tensor


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Over the last axis."""
    centred = x - x.mean(-1, keepdim=True)
    return centred / ((centred**2).mean(-1, keepdim=True) + epsilon).sqrt() * weight + bias

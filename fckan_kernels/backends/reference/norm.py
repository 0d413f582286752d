"""LayerNorm and BatchNorm, written out.

PyTorch's own versions treat the mean and the variance as constants in a third derivative, and in any
derivative of a tangent. A loss on a Laplacian would get wrong gradients from them, with no error.
"""

from torch import Tensor


def standardized(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float, axis: int) -> Tensor:
    """`x` at a mean of 0 and a variance of 1 along `axis`, times `weight`, plus `bias`."""
    centred = x - x.mean(axis, keepdim=True)
    return centred / ((centred**2).mean(axis, keepdim=True) + epsilon).sqrt() * weight + bias


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return standardized(x, weight, bias, epsilon, -1)


def check_batch(x: Tensor) -> None:
    if x.shape[0] == 1:
        raise ValueError("expected more than one row for a BatchNorm in training mode; call model.eval()")


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    momentum: float | None,
) -> Tensor:
    """The `batch_norm` step, over the rows. With a `momentum` it updates `mean` and `variance`."""
    if momentum is None or x.shape[0] == 0:
        return (x - mean) / (variance.to(x.dtype) + epsilon).sqrt() * weight + bias
    check_batch(x)
    for running, current in ((mean, x.detach().mean(0)), (variance, x.detach().var(0))):
        running.copy_(running + momentum * (current - running))
    return standardized(x, weight, bias, epsilon, 0)

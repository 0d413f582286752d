"""The element-wise operations that take most of the formulas' time.

Each has two forms. One is the fastest in eager PyTorch. The other suits compilers and onnxruntime, and is
also used on a GPU if it takes fewer launches.
"""

from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.functional import hardtanh, mse_loss, softshrink

from ..limits import MAX_SPLINE_ORDER


def _eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not is_compiling()


def distances(x: Tensor, points: Tensor) -> Tensor:
    """`x[..., None] - points`, for `x` of `[..., in]` and `points` of `[in, count]` or `[count]`."""
    if not is_compiling():
        return x.unsqueeze(-1) - points
    # onnxruntime broadcasts slowly along a short last axis, and wakes its threads for each matrix that it
    # transposes. So the samples are moved to the last axis, and moved back by transposing a single matrix.
    gaps = x.movedim(-1, 0).contiguous()[:, None] - points[(..., *[None] * (x.dim() - 1))]
    return gaps.flatten(0, 1).movedim(0, -1).unflatten(-1, gaps.shape[:2])


def square(u: Tensor) -> Tensor:
    """`u * u`, with a backward pass of one operator instead of three."""
    return mse_loss(u, u.new_zeros(()).expand_as(u), reduction="none") if _eager_on_cpu(u) else u * u


def raised(depth: Tensor, by: int) -> Tensor:
    """`min(depth + by, 0)`, for a `depth` of at most 0."""
    return softshrink(depth, by) if _eager_on_cpu(depth) else hardtanh(depth + by, -MAX_SPLINE_ORDER, 0)

"""From each input to each of several points."""

from torch import Tensor


def distances(x: Tensor, points: Tensor) -> Tensor:
    """`x[..., None] - points`, for `[..., in]` and `[in, count]`, or `[1, count]`.

    The samples lie innermost in memory, since broadcasts and sums are slow along a short last axis.
    """
    lines = x.movedim(-1, 0).contiguous()[:, None]
    return (lines - points[(..., *[None] * (x.dim() - 1))]).permute(*range(2, x.dim() + 1), 0, 1)

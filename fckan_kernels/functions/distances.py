"""From each input to each of several points."""

from torch import Tensor


def distances(x: Tensor, points: Tensor) -> Tensor:
    """`x[..., None] - points`, for `[..., in]` and `[in, count]`, or `[1, count]`.

    The samples lie innermost in memory, since broadcasts and sums are slow along a short last axis.
    """
    lines = x.movedim(-1, 0).contiguous()[:, None]
    gaps = lines - points[(..., *[None] * (x.dim() - 1))]
    # As one matrix: onnxruntime wakes its threads for each matrix that it transposes.
    return gaps.flatten(0, 1).movedim(0, -1).unflatten(-1, gaps.shape[:2])

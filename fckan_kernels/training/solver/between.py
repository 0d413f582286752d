"""An equation's residuals between its points, where nothing has made them small."""

import torch
from torch import Tensor

from ..least_squares.neighbours import nearest_rows
from .condition import Condition, differ

# A point's neighbours fill the space if their thinnest extent is over `FILLED` of their widest, and lie on a
# line or a plane if it is under `FLAT`. Otherwise they may be on a curved boundary, which a midpoint misses.
FILLED, FLAT = 0.25, 1e-4


def in_unit_box(points: Tensor) -> Tensor:
    low, high = points.aminmax(dim=0)
    return (points - low) / torch.where(high > low, high - low, 1)


def midpoints(points: Tensor, most_rows: int) -> Tensor:
    """For each point, one halfway to a neighbour, or the point itself if that might leave their region.

    `most_rows` is the size of the largest condition. A much smaller one is taken for a boundary.
    """
    (rows, inputs), places = points.shape, in_unit_box(points)
    if rows <= 4 * inputs + 2:
        return points
    near = nearest_rows(places, 4 * inputs)
    extents = torch.linalg.svdvals(places[near] - places[:, None])
    thinness = (extents[:, -1] / extents[:, 0]).nan_to_num(0)
    safe = ((thinness.median() > FILLED) & (2 * rows >= most_rows)) | (thinness < FLAT)
    each = torch.arange(rows, device=points.device)
    return torch.where(safe[:, None], (points + points[near[each, each % (2 * inputs)]]) / 2, points)


def reads_row_data(condition: Condition, residuals: Tensor) -> bool:
    """Whether the equation reads data of its own for each row. `residuals` are on the condition's points."""
    shifted = condition.residuals(condition.points.roll(1, 0)).detach().roll(-1, 0)
    return differ(shifted, residuals) and not torch.allclose(shifted, residuals, rtol=0.1, atol=0)


def usable_points(condition: Condition, others: Tensor) -> Tensor:
    """`others`, with the condition's own points where its residuals are not finite on them."""
    return torch.where(condition.residuals(others).isfinite().all(1, keepdim=True), others, condition.points)

"""Any basis as orthonormal modes of rising order: a constant, a line, a parabola, and on to fast waves."""

import math
from typing import Any

import torch
from torch import Tensor

from ...functions import LocalBasis
from ...functions.grid_basis import DEFAULT_RANGE
from ...nn.term import Term

# How many modes are polynomials. The rest are cosines, since high powers differ only near the range's ends.
POLYNOMIALS = 8
POINTS_PER_COEFFICIENT = 8
# Added to the basis's Gram matrix, as a share of its largest entry. No mode then needs huge weights.
RIDGE = 1e-6


def curve_modes(term: Term) -> Tensor:
    """`[in, coefficients, modes]`: the weights that draw each mode, with a mean square of 1 on the grid."""
    function: Any = term.function
    orders = torch.arange(function.coefficients).to(term.live_weight())
    count = POINTS_PER_COEFFICIENT * len(orders)
    along = (torch.arange(count).to(orders)[:, None] + 0.5) / count
    points: Any = None if term.grid is None else term.grid.points
    default = along.new_tensor(DEFAULT_RANGE).expand(term.in_features, 2)
    low, high = (default if points is None else function.bounds(points)).T
    x = low + along * (high - low)
    if isinstance(function, LocalBasis) and function.uneven:  # each interval gets as many points as another
        knot = along * function.sizes(term.in_features).to(along) + function.spline_order
        x = torch.lerp(points.T.gather(0, knot.long()), points.T.gather(0, knot.long() + 1), knot.frac())
    basis = function.evaluate(x, points).nan_to_num(0, 0, 0).transpose(0, 1)
    if term.grid is not None and term.grid.live is not None:
        basis = basis * term.grid.live.mT
    powers = (2 * (x - low) / (high - low) - 1).T[..., None] ** orders[:POLYNOMIALS]
    waves = (math.pi * along * (orders[POLYNOMIALS:] - 2)).cos().expand(term.in_features, -1, -1)

    gram = basis.mT @ basis / count
    gram.diagonal(dim1=1, dim2=2).add_(RIDGE * gram.amax((1, 2))[:, None] + 1e-30)
    factor = torch.linalg.cholesky(gram)
    # The powers and waves as the basis can draw them, in orthonormal coordinates. QR then orthogonalises them
    # in their order.
    drawn = torch.linalg.solve_triangular(factor, basis.mT @ torch.cat([powers, waves], 2), upper=False)
    return torch.linalg.solve_triangular(factor.mT, torch.linalg.qr(drawn).Q, upper=True)

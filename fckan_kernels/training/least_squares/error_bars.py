"""The standard errors of a fitted model's outputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import as_rows
from .evidence import Smoothed
from .jacobian import jacobian
from .neighbours import misfit_share
from .posterior import standard_errors
from .squared_error import SquaredError

# Laplace's approximation sees one minimum of many, and is too narrow where the parameters use up the rows. It
# is widened by this times their share. Without it, 95 % bars cover 72 % at 50 rows and 81 % at 200.
WIDENING = 1.5
# Residuals are compared with their nearest neighbours' on at most this many rows.
NEIGHBOUR_ROWS = 2000


def _misfit_share(error: SquaredError) -> Tensor:
    """`[out]`: the share of the residuals' variance that is a shape that the model cannot draw."""
    rows = error.shares.nonzero()[:, 0]
    rows = rows[:: 1 + (len(rows) - 1) // NEIGHBOUR_ROWS]
    x = error.x[rows].requires_grad_()
    with torch.enable_grad():
        outputs = error.model(x)
        (slopes,) = torch.autograd.grad((outputs / error.spreads).sum(), x)
    # An input that matters little counts little in the distance.
    places = (x - x.mean(0)).detach() * (slopes.square().mean(0) / x.detach().var(0, correction=0)).pow(
        0.25
    ).nan_to_num(0, 0)
    return misfit_share(places, (outputs.detach() - error.y[rows]) * error.factors[rows], doubt=1)


class ErrorBars:
    """Adds the weights' uncertainty, the model's misfit, and a part for leaving the range of the data.

    It keeps its own copy of the model, and no data. Results are like the tensor `like`, in float32 or more.
    """

    def __init__(self, problem: Smoothed, like: Tensor) -> None:
        error = problem.error
        self.model, self.used, self.rows = error.model, error.used, error.rows
        self.dtype, self.device = torch.promote_types(like.dtype, torch.float32), like.device
        used_up = problem.determined.sum() / (problem.rows * len(problem.noise))
        self.root = problem.root() * error.units * (1 + WIDENING * used_up)
        self.misfit = (_misfit_share(error) * problem.noise).sqrt() * error.spreads
        self.low, self.high = error.x[error.shares > 0].aminmax(dim=0)
        # Free curves fade out past their grids whatever their weights are. A formula holds there too.
        self.spreads = error.spreads * problem.prior.has_curves

    @torch.inference_mode(False)
    def __call__(self, x: Any) -> Tensor:
        rows, found = as_rows(x, "x", self.model.in_features).to(self.root.device), []
        for chunk in rows.split(self.rows):
            derivatives = jacobian(self.model, chunk)[1]
            found.append(
                standard_errors(derivatives if self.used is None else derivatives[..., self.used], self.root)
            )
        widths = torch.where(self.high > self.low, self.high - self.low, self.high.abs().clamp(min=1))
        outside = ((rows - rows.clamp(self.low, self.high)) / widths).norm(dim=1, keepdim=True)
        total = torch.cat(found).hypot(self.misfit).hypot(self.spreads * 2 * outside**2 / (1 + outside))
        shape = tuple(x.shape if isinstance(x, Tensor) else np.shape(x))
        leading = shape[:-1] if shape[-1:] == (rows.shape[1],) else shape
        return total.view(*leading, -1).to(self.dtype).to(self.device)

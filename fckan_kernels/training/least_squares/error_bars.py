"""How far off a fitted model may be on new rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import as_rows
from .evidence import Smoothed
from .jacobian import jacobian
from .neighbours import nearest_rows
from .posterior import standard_errors

# Laplace's approximation sees one minimum of many, and is too narrow where the parameters use up the rows. It
# is widened by this times their share. Without it, 95 % bars cover 72 % at 50 rows and 81 % at 200.
WIDENING = 1.5
# The most rows that the misfit is estimated on.
SAMPLE_ROWS = 2000
# Fitting makes neighbours' residuals opposite, by about this times the share of the rows that it uses up.
OPPOSITION = 0.8
# A correlation counts only above this over the root of the number of rows, which chance seldom reaches.
CHANCE = 2.0
# Neighbours share only a part of a misfit. Error bars take their correlation times this, as a high estimate.
MAX_GAIN = 4.0
# How many neighbours of each row show how the correlation falls with distance.
NEIGHBOURS = 8
# The largest share of the residuals' variance that counts as misfit. A smaller noise cannot be seen under it.
MAX_MISFIT = 0.99


def _correlation_at_no_distance(places: Tensor, residuals: Tensor) -> Tensor:
    """`[out]`: the neighbours' correlation, extrapolated in their squared distance (the Gamma test)."""
    near = nearest_rows(places, min(NEIGHBOURS, len(places) - 1))
    distances = (places[:, None] - places[near]).square().sum(2).mean(0)
    unshared = (residuals[:, None] - residuals[near]).square().mean(0) / (2 * residuals.square().mean(0))
    centred = distances - distances.mean()
    slope = (centred @ unshared / (centred @ centred)).nan_to_num(0, 0, 0)
    return (1 - unshared.mean(0) + slope * distances.mean()).nan_to_num(0)


def misfit_shares(problem: Smoothed) -> tuple[Tensor, Tensor]:
    """The share of the residuals' variance that is not noise, and a high estimate of it. Both are `[out]`.

    Neighbouring rows share a shape that the model cannot draw, and do not share noise.
    """
    error = problem.error.sample(SAMPLE_ROWS)
    residuals = (error.outputs(problem.point) - error.y) * error.factors
    if len(residuals) < 2:
        return torch.zeros_like(error.spreads), torch.ones_like(error.spreads)
    x = error.x.clone().requires_grad_()
    with torch.enable_grad():
        (slopes,) = torch.autograd.grad((error.model(x) / error.spreads).sum(), x)
    # An input that matters little counts little in the distance.
    rates = (slopes.square().mean(0) / error.x.var(0, correction=0)).pow(0.25).nan_to_num(0, 0)
    places, opposition = (error.x - error.x.mean(0)) * rates, OPPOSITION * problem.used_up
    products = residuals * residuals[nearest_rows(places, 1)[:, 0]]
    correlation = (products.sum(0) / residuals.square().sum(0)).nan_to_num(0) + opposition
    chance = CHANCE**2 / len(residuals)
    best = low = torch.where(correlation > chance**0.5, correlation - chance / correlation, 0)
    if low.any():
        best = (_correlation_at_no_distance(places, residuals) + opposition).clamp(low, MAX_GAIN * low)
    return best.clamp(max=MAX_MISFIT), (MAX_GAIN * low).clamp(max=1)


class ErrorBars:
    """Adds the weights' uncertainty, the model's misfit, and a part for leaving the range of the data.

    It keeps its own copy of the model, and no data. Results are like the tensor `like`, in float32 or more.
    """

    def __init__(self, problem: Smoothed, misfit: Tensor, like: Tensor) -> None:
        error = problem.error
        self.model, self.used, self.rows = error.model, error.used, error.rows
        self.dtype, self.device = torch.promote_types(like.dtype, torch.float32), like.device
        self.root = problem.root() * (1 + WIDENING * problem.used_up)
        self.misfit = misfit
        self.low, self.high = error.x[error.shares > 0].aminmax(dim=0)
        # Free curves fade out past their grids, so their error grows there. A pure formula's does not.
        self.spreads = error.spreads * problem.prior.has_curves

    @torch.inference_mode(False)
    def __call__(self, x: Any) -> Tensor:
        rows, found = as_rows(x, "x", self.model.in_features).to(self.root.device), []
        for chunk in rows.split(self.rows):
            derivatives = jacobian(self.model, chunk)[1]
            derivatives = derivatives if self.used is None else derivatives[..., self.used]
            found.append(standard_errors(derivatives, self.root))
        widths = torch.where(self.high > self.low, self.high - self.low, self.high.abs().clamp(min=1))
        outside = ((rows - rows.clamp(self.low, self.high)) / widths).norm(dim=1, keepdim=True)
        total = torch.cat(found).hypot(self.misfit).hypot(self.spreads * 2 * outside**2 / (1 + outside))
        shape = tuple(x.shape if isinstance(x, Tensor) else np.shape(x))
        leading = shape[:-1] if shape[-1:] == (rows.shape[1],) else shape
        return total.view(*leading, -1).to(self.dtype).to(self.device)

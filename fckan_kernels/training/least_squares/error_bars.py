"""How far off a fitted model may be on new rows."""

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
# The most rows that the misfit and the shrinking are estimated on.
SAMPLE_ROWS = 2000
# How strongly outputs are drawn to their mean. It multiplies their variance on an unseen row, and the squared
# ratio of effective parameters to rows. The worst error on Hartmann at 50 rows is 0.97 spreads, not 2.0.
CAUTION = 14.0
# Outputs that vary more between the rows than on them multiply that shrinking by at most this.
MAX_WILDNESS = 5.0


def _used_up(problem: Smoothed) -> Tensor:
    return problem.determined.sum() / (problem.rows * len(problem.noise))


@torch.no_grad()
def shrinking_factors(problem: Smoothed) -> Tensor:
    """`[out]`: the factors on the outputs' distances from their means that should predict best.

    With few rows many weights fit equally well. Their average is flatter than the one that was found.
    """
    error, share = problem.error, _used_up(problem)
    x, generator = error.sample(SAMPLE_ROWS).x, torch.Generator().manual_seed(0)
    drawn = torch.randint(len(x), (SAMPLE_ROWS, x.shape[1]), generator=generator, device="cpu")
    shuffled = x.gather(0, drawn.to(x.device))  # each column keeps its own values
    signal, between = ((error.model(rows) / error.spreads).var(0, correction=0) for rows in (x, shuffled))
    left_out = problem.left_out_variances()
    doubt = CAUTION * share**2 * left_out * (between / signal).nan_to_num(1).clamp(1, MAX_WILDNESS)
    return (signal / (signal + doubt)).nan_to_num(1)


def _misfit_share(error: SquaredError) -> Tensor:
    """`[out]`: the share of the residuals' variance that is a shape that the model cannot draw."""
    x = error.x.clone().requires_grad_()
    with torch.enable_grad():
        outputs = error.model(x)
        (slopes,) = torch.autograd.grad((outputs / error.spreads).sum(), x)
    # An input that matters little counts little in the distance.
    x = x.detach()
    rates = (slopes.square().mean(0) / x.var(0, correction=0)).pow(0.25).nan_to_num(0, 0)
    return misfit_share((x - x.mean(0)) * rates, (outputs.detach() - error.y) * error.factors, doubt=1)


class ErrorBars:
    """Adds the weights' uncertainty, the model's misfit, and a part for leaving the range of the data.

    It keeps its own copy of the model, and no data. Results are like the tensor `like`, in float32 or more.
    """

    def __init__(self, problem: Smoothed, like: Tensor) -> None:
        error = problem.error
        self.model, self.used, self.rows = error.model, error.used, error.rows
        self.dtype, self.device = torch.promote_types(like.dtype, torch.float32), like.device
        self.root = problem.root() * (1 + WIDENING * _used_up(problem))
        self.misfit = (_misfit_share(error.sample(SAMPLE_ROWS)) * problem.noise).sqrt() * error.spreads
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

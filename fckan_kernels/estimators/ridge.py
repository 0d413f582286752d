"""Linear regression with a prior on its slopes.

The prior has two parts. Each slope is normal around 0, with a width of its own times one factor that the
data choose. And slopes that cancel each other are unlikely, the more so the more exactly
they cancel: they read the small difference between columns that nearly repeat each other, which rounding or
a later date changes completely. More rows do not make such a difference safer, so this part does not fade.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

# The marginal likelihood chooses among these ridge penalties, which are for each row.
PENALTIES = torch.logspace(-11, 2, 53, dtype=torch.float64, device="cpu")
# It assumes even noise, so the leave-one-out error then chooses among these multiples. That error alone
# would accept penalties so small that two rows of one class give their category a large effect.
FACTORS = (0.25, 0.5, 1, 2, 4, 16, 64)
# A unit combination of standardised columns nearly cancels if its variance is below this. For two columns,
# that is a correlation above 0.99.
CANCELLING = 0.01
# To be used, such combinations must lower the squared error by this share for each factor of e by which
# their variance is below `CANCELLING`.
PRICE = 0.04
# A variance below this is rounding error: the columns repeat each other exactly.
EXACT = 1e-12


class Regression(NamedTuple):
    """`x` is standardised and `y` is centred. Each row is then multiplied by the root of its share."""

    x: Tensor
    y: Tensor
    shares: Tensor
    """The rows' weights, which sum to 1."""
    widths: Tensor
    """Of the prior on each column's slope, up to 1."""
    gram: Tensor
    """`x.T @ x`."""

    def on(self, columns: Tensor) -> Self:
        """`columns` has a flag for each."""
        x = self.x.T[columns].T
        return self._replace(x=x, widths=self.widths[columns], gram=self.gram[columns][:, columns])


class Ridge(NamedTuple):
    slopes: Tensor
    misses: Tensor
    """Each row's residual in a fit without it."""
    t: Tensor
    """Each column's largest slope, in standard errors."""

    @property
    def error(self) -> float:
        return float(self.misses.square().mean())


def price(variances: Tensor) -> Tensor:
    """By how much combinations of columns with these variances must lower the log of the squared error."""
    return PRICE * (CANCELLING / variances).log().clamp(min=0)


def _cancelling(gram: Tensor, covariances: Tensor, y: Tensor) -> Tensor:
    """The combinations of columns that nearly cancel and do not pay their `PRICE`, one in each column."""
    # A Cholesky factor exists only if no variance is below `CANCELLING`, and is much quicker than `eigh`.
    if not torch.linalg.cholesky_ex(gram - gram.new_full(gram.shape[:1], CANCELLING).diag()).info:
        return gram[:, :0]
    variances, directions = torch.linalg.eigh(gram)
    real = variances > EXACT
    variances, directions = variances[real].flip(0), directions[:, real].flip(1)
    free = int((variances >= CANCELLING).sum())
    if free == len(variances):
        return directions[:, :0]
    # Entry k of each of these is for a fit on the k combinations with the most variance.
    gains = (directions.T @ covariances).square() / variances[:, None]
    errors = y.square().sum(0) - torch.cat([torch.zeros_like(gains[:1]), gains.cumsum(0)])
    prices = price(variances)
    costs = errors.clamp(min=EXACT).log().mean(1) + torch.cat([prices.new_zeros(1), prices])
    return directions[:, free + int(costs[free:].argmin()) :]


def _likeliest_penalty(variances: Tensor, covariances: Tensor, problem: Regression) -> Tensor:
    """By the marginal likelihood. `variances` and `covariances` are those of uncorrelated columns."""
    rows = 1 / problem.shares.square().sum()  # as many equal rows would be worth as much
    explained = (1 / (variances + PENALTIES[:, None])) @ covariances.square()
    noise = (problem.y.square().sum(0) - explained).clamp(min=EXACT)
    costs = (rows - 1) * noise.log().mean(1) + (variances / PENALTIES[:, None]).log1p().sum(1)
    return PENALTIES[costs.argmin()]


def ridge(problem: Regression, may_cancel: bool = False) -> Ridge:
    """The posterior mean of the slopes. `may_cancel` leaves out the prior's second part."""
    x, y, shares, widths, gram = problem
    covariances = x.T @ y
    # The slopes are `basis` times coefficients that all have the same prior.
    basis = widths.diag()
    if not may_cancel and (barred := _cancelling(gram, covariances, y)).numel():
        basis = basis @ torch.linalg.qr(basis @ barred, mode="complete").Q[:, barred.shape[1] :]
    variances, directions = torch.linalg.eigh(basis.T @ gram @ basis)
    variances, basis = variances.clamp(min=0), basis @ directions
    rotated, covariances = x @ basis, basis.T @ covariances
    inverses = 1 / (
        variances[:, None] + x.new_tensor(FACTORS) * _likeliest_penalty(variances, covariances, problem)
    )
    fits = (rotated @ (inverses[:, :, None] * covariances[:, None]).flatten(1)).view(len(y), len(FACTORS), -1)
    freedom = (1 - shares[:, None] - rotated.square_() @ inverses).clamp(min=1e-12)
    trials = (y[:, None] - fits) / freedom[:, :, None]
    best = trials.square().sum((0, 2)).argmin()
    misses, inverse = trials[:, best], inverses[:, best]
    slopes = basis @ (inverse[:, None] * covariances)
    # Standard errors come from left-out residuals, so a slope that rests on one far row has a small t.
    squared_errors = (x @ ((basis * inverse) @ basis.T)).square_().T @ misses.square()
    return Ridge(slopes, misses, (slopes.square() / (squared_errors + 1e-300)).amax(1).sqrt())

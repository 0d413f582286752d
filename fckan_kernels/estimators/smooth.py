"""For a small table with little noise: a few small networks from `fit`, averaged by their evidence.

These come far closer to a smooth function than Adam does, and take ten times as long. So they are only tried
where Adam's error suggests such a function, and only kept if held-out rows agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..nn import KAN, Network
from ..nn.spec import NetworkSpec, StageSpec
from ..tables.columns import Array
from ..training import predict
from ..training.least_squares import Fit, fit
from .derived import CORRELATED
from .holdout import Mask
from .network_training import drawing

# The hidden nodes, grid intervals and spline order of each network. Each shape misses some functions: on
# eight test functions the first alone has 1.06 of a Gaussian process's error, and all together 0.65.
SHAPES = ((5, 3, 5), (3, 4, 5), (5, 1, 5), (2, 7, 5), (6, 7, 3))
# The most steps of a fit. The first network takes `FIRST_STEPS` more before it sees its held-out rows.
STEPS, FIRST_STEPS = 90, 48
# A network's weight is e to the power of this times its log evidence for each value. At the full evidence one
# network would take all the weight. One with less weight than `MIN_WEIGHT` is left out.
SHARPNESS, MIN_WEIGHT = 6.0, 0.02
# The sizes of table that are tried.
MIN_ROWS, MAX_ROWS, MAX_INPUTS, MAX_OUTPUTS = 24, 2000, 16, 3
# Adam's squared error, as a share of the variance, must be below (n / rows) ** 1.5, since few rows explain a
# large error and many do not. n is `DISTINCT_ROWS` if the inputs, flags aside, hardly repeat a value, as in a
# simulation, and otherwise `TIED_ROWS`. An error below `SMALL_ERROR` is always enough.
DISTINCT_ROWS, TIED_ROWS, SMALL_ERROR = 120, 20, 0.003
# The first network's held-out squared error must be below this many times Adam's: the first number if the
# noise that it estimates is under half of Adam's error, and otherwise the second.
PROMISING, DOUBTFUL = 3.0, 1.0
# If that noise is above this share of the variance, the table is left to Adam.
NOISY = 0.1
# With less noise than this, as a share of the spread, no further network is fitted.
EXACT = 1e-5
# Nor is one on a table of `AMPLE_ROWS` or more, once the best two are within `AGREEMENT` in log evidence for
# each value. Both have then reached the noise.
AMPLE_ROWS, AGREEMENT = 150, 0.1


class Solved(NamedTuple):
    network: Network
    further_misses: Array
    """`[copies, rows, outputs]`. Added to the training rows' residuals, they give ones like new rows'."""


def worth_trying(z: Array, y: Array, errors: Array) -> bool:
    """`z` are the inputs, `y` has a variance of about 1, and `errors` are Adam's on held-out rows."""
    rows, inputs = z.shape
    if not (rows >= MIN_ROWS and inputs <= MAX_INPUTS and y.shape[1] <= MAX_OUTPUTS):
        return False
    # These networks have no prior against reading the small difference between two such inputs.
    with np.errstate(invalid="ignore", divide="ignore"):
        if (np.triu(abs(np.atleast_2d(np.corrcoef(z.T))), 1) > CORRELATED).any():
            return False
    counts = np.array([len(np.unique(column)) for column in z.T])
    distinct = counts.max() > 2 and ((counts <= 2) | (counts > 0.85 * rows)).all()
    limit = max(((DISTINCT_ROWS if distinct else TIED_ROWS) / rows) ** 1.5, SMALL_ERROR)
    return bool(y.std(0).all() and np.square(errors).mean() < limit)


@torch.no_grad()
def _weighted_sum(networks: Sequence[Network], weights: Array, mean: Array, spread: Array) -> Network:
    """One network that gives `mean + spread * sum(weight * network(x))`. The weights sum to 1."""
    for network, weight in zip(networks, weights, strict=True):
        *_, last = network.blocks()
        for parameter in last.parameters():
            parameter.mul_(torch.from_numpy(weight * spread))
        last.get_parameter("bias").add_(torch.from_numpy(weight * mean))
    if len(networks) == 1:
        return networks[0]
    branches = tuple(network.spec.stages[0].branches[0] for network in networks)
    with drawing(0):
        joined = Network.from_spec(
            NetworkSpec((StageSpec(branches, "sum"),), "FCKAN"), device="cpu", dtype=torch.float64
        )
    for branch, network in zip(joined.stages[0].branches, networks, strict=True):
        branch.load_state_dict(network.stages[0].branches[0].state_dict())
    return joined


def _unexplained(result: Fit) -> Array:
    """Each output's noise, together with what the network did not draw."""
    return np.hypot(np.asarray(result.noise), np.asarray(result.misfit))


def _further_misses(
    networks: Sequence[Network], fits: Sequence[Fit], shares: Array, x: Tensor, y: Array, drawn: Tensor
) -> Array:
    """As `Solved` has them, from the fits' noise and from their standard errors on the `drawn` rows.

    The networks come too close to the training rows for those residuals alone to say much.
    """
    fitted, new = (np.stack([predict(each, rows).numpy() for each in networks], -1) for rows in (x, drawn))
    fitted, means = fitted @ shares, new @ shares
    errors = np.stack([each.std(drawn).numpy() for each in fits], -1)
    variances = np.square(errors) @ shares**2 + np.square(new - means[..., None]) @ shares
    noise = np.square(np.stack([_unexplained(each) for each in fits], -1)) @ shares
    growth = np.sqrt(noise / (np.square(y - fitted).mean(0) + 1e-300))
    # Each copy of a training row takes the standard error of a drawn row whose prediction has a like rank.
    random, copies = np.random.default_rng(0), -(-2 * len(drawn) // len(y))
    ranks = (fitted.argsort(0).argsort(0) + random.random((copies, *y.shape))) * len(drawn) / len(y)
    ordered = np.take_along_axis(np.sqrt(variances), means.argsort(0), 0)
    sizes = ordered[ranks.astype(int), np.arange(y.shape[1])]
    return (y - fitted) * (growth - 1) + sizes * random.normal(size=sizes.shape)


def _beats(network: Network, x: Tensor, y: Array, weights: Array, held: Mask, misses: Array) -> bool:
    """Fit `network` without the `held` rows, and say whether they favour it to one with these `misses`."""
    result = fit(network, x[torch.from_numpy(~held)], y[~held], steps=FIRST_STEPS, weights=weights[~held])
    own, other = (
        np.average(np.square(each[held]).mean(1), weights=weights[held])
        for each in (y - predict(network, x).numpy(), misses)
    )
    variance = np.square(_unexplained(result)).mean()
    return bool(variance < NOISY and own < other * (PROMISING if variance < other / 2 else DOUBTFUL))


def solve(
    z: Array, y: Array, weights: Array, held: Mask, misses: Array, drawn: Array, random: np.random.RandomState
) -> Solved | None:
    """A network from `z` to `y`, or `None` if the `held` rows favour the model that has the `misses` there.

    `drawn` are new rows like those of `z`.
    """
    mean, spread = y.mean(0), y.std(0) + 1e-300
    x, y = torch.from_numpy(np.ascontiguousarray(z)), (y - mean) / spread
    networks: list[Network] = []
    fits: list[Fit] = []
    for nodes, intervals, order in SHAPES:
        with drawing(random.randint(2**31 - 1)):
            widths = [z.shape[1], nodes + 2 * (y.shape[1] - 1), y.shape[1]]
            network = KAN(widths, grid_size=intervals, spline_order=order, device="cpu", dtype=torch.float64)
        if not networks and not _beats(network, x, y, weights, held, misses / spread):
            return None
        networks.append(network)
        fits.append(fit(network, x, y, steps=STEPS, weights=weights))
        evidences = np.array([each.log_evidence for each in fits]) / y.size
        agree = len(y) >= AMPLE_ROWS and (evidences > evidences.max() - AGREEMENT).sum() > 1
        if agree or _unexplained(fits[-1]).max() < EXACT:
            break
    kept = np.flatnonzero(softmax(SHARPNESS * evidences) >= MIN_WEIGHT)
    networks, fits, shares = (
        [networks[k] for k in kept],
        [fits[k] for k in kept],
        softmax(SHARPNESS * evidences[kept]),
    )
    further = spread * _further_misses(
        networks, fits, shares, x, y, torch.from_numpy(np.ascontiguousarray(drawn))
    )
    return Solved(_weighted_sum(networks, shares, mean, spread).eval(), further)

"""For a small table with little noise: a few small networks from `fit`, averaged by how sure they are.

These come far closer to a smooth function than Adam does, and take ten times as long. So they are only tried
where Adam's misses suggest such a function, and only kept if held-out rows agree.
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
from ..training.least_squares.neighbours import nearest_rows
from .derived import CORRELATED
from .holdout import Mask
from .network_training import drawing

# The hidden nodes, grid intervals and spline order of each network. Each shape misses some functions: on
# eight test functions the first alone has 1.06 of a Gaussian process's error, and all together 0.65.
SHAPES = ((5, 3, 5), (3, 4, 5), (5, 1, 5), (2, 7, 5), (6, 7, 3))
# The most steps of a fit. The first network takes `FIRST_STEPS` more before it sees its held-out rows.
STEPS, FIRST_STEPS = 90, 48
# A network's weight is e to the power of this times its log evidence for each value, over its variance on new
# rows. The variance holds back a network that fits well but runs wild in a corner with no data: it cut the
# error by 6 % over 54 problems, and by half at best. One with less weight than `MIN_WEIGHT` is left out.
SHARPNESS, MIN_WEIGHT = 3.0, 0.02
# The sizes of table that are tried.
MIN_ROWS, MAX_ROWS, MAX_INPUTS, MAX_OUTPUTS = 24, 2000, 16, 3
# Adam's squared error, as a share of the variance, must be below (n / rows) ** 1.5, since few rows explain a
# large error and many do not. n is `DISTINCT_ROWS` if the inputs, flags aside, hardly repeat a value, as in a
# simulation, and otherwise `TIED_ROWS`. An error below `SMALL_ERROR` is always enough.
DISTINCT_ROWS, TIED_ROWS, SMALL_ERROR = 120, 20, 0.003
# With distinct inputs, any error is enough if neighbours' residuals have this correlation. It was up to
# 0.14 where the error was noise, and 0.33 to 0.75 where Adam had missed a function of several inputs.
SHARED = 0.25
# The first network's held-out squared error must be below this many times Adam's: the first number if the
# noise that it estimates is under half of Adam's error, and otherwise the second.
PROMISING, DOUBTFUL = 3.0, 1.0
# If that noise is above `NOISY` of the variance, the error must be below `DECISIVE` times Adam's.
NOISY, DECISIVE = 0.1, 0.5
# With less noise than this, as a share of the spread, no further network is fitted.
EXACT = 1e-5
# Nor is one on a table of `AMPLE_ROWS` or more, once the best two are within `AGREEMENT` in log evidence for
# each value. Both have then reached the noise.
AMPLE_ROWS, AGREEMENT = 150, 0.1


class Solved(NamedTuple):
    network: Network
    further_misses: Array
    """`[copies, rows, outputs]`. Added to the training rows' residuals, they give ones like new rows'."""


class _Member(NamedTuple):
    """A fitted network, its log evidence for each value, and its standard errors on the drawn rows."""

    network: Network
    evidence: float
    noise: Array
    errors: Array


def _has_missed_a_shape(z: Array, residuals: Array) -> bool:
    """Whether nearest neighbours have like residuals, which noise does not give them."""
    nearest = nearest_rows(torch.from_numpy(np.ascontiguousarray(z)), 1)[:, 0].numpy()
    return bool(np.square(residuals - residuals[nearest]).mean() < 2 * (1 - SHARED) * residuals.var(0).mean())


def worth_trying(z: Array, y: Array, errors: Array, residuals: Array) -> bool:
    """`z` are the inputs, and `y` has a variance of about 1.

    `errors` are Adam's on held-out rows, and `residuals` on the rows that it trained on.
    """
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
    is_small = np.square(errors).mean() < limit
    return bool(y.std(0).all() and (is_small or (distinct and _has_missed_a_shape(z, residuals))))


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


def _further_misses(members: Sequence[_Member], shares: Array, x: Tensor, y: Array, drawn: Tensor) -> Array:
    """As `Solved` has them, from the fits' noise and from their standard errors on the `drawn` rows.

    The networks come too close to the training rows for those residuals alone to say much.
    """
    fitted, new = (
        np.stack([predict(each.network, rows).numpy() for each in members], -1) for rows in (x, drawn)
    )
    fitted, means = fitted @ shares, new @ shares
    errors = np.stack([each.errors for each in members], -1)
    variances = np.square(errors) @ shares**2 + np.square(new - means[..., None]) @ shares
    noise = np.square(np.stack([each.noise for each in members], -1)) @ shares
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
    allowed = DECISIVE if variance >= NOISY else PROMISING if variance < other / 2 else DOUBTFUL
    return bool(own < allowed * other)


def solve(
    z: Array, y: Array, weights: Array, held: Mask, misses: Array, drawn: Array, random: np.random.RandomState
) -> Solved | None:
    """A network from `z` to `y`, or `None` if the `held` rows favour the model that has the `misses` there.

    `drawn` are new rows like those of `z`.
    """
    mean, spread = y.mean(0), y.std(0) + 1e-300
    x, y = torch.from_numpy(np.ascontiguousarray(z)), (y - mean) / spread
    new, members = torch.from_numpy(np.ascontiguousarray(drawn)), list[_Member]()
    for nodes, intervals, order in SHAPES:
        with drawing(random.randint(2**31 - 1)):
            widths = [z.shape[1], nodes + 2 * (y.shape[1] - 1), y.shape[1]]
            network = KAN(widths, grid_size=intervals, spline_order=order, device="cpu", dtype=torch.float64)
        if not members and not _beats(network, x, y, weights, held, misses / spread):
            return None
        result = fit(network, x, y, steps=STEPS, weights=weights)
        errors = result.std(new).numpy()
        members.append(_Member(network, result.log_evidence / y.size, _unexplained(result), errors))
        evidences = np.array([each.evidence for each in members])
        agree = len(y) >= AMPLE_ROWS and (evidences > evidences.max() - AGREEMENT).sum() > 1
        if agree or members[-1].noise.max() < EXACT:
            break
    scores = SHARPNESS * evidences - np.log([np.square(each.errors).mean() + 1e-300 for each in members])
    kept = np.flatnonzero(softmax(scores) >= MIN_WEIGHT)
    members, shares = [members[k] for k in kept], softmax(scores[kept])
    further = spread * _further_misses(members, shares, x, y, new)
    return Solved(_weighted_sum([each.network for each in members], shares, mean, spread).eval(), further)

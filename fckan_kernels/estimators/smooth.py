"""For a small table with little noise: a few small networks from `fit`, averaged by their evidence.

These come far closer to a smooth function than Adam does, and take ten times as long. So they are only tried
where Adam's error suggests such a function, and only kept if held-out rows agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from ..nn import KAN, Network
from ..nn.spec import NetworkSpec, StageSpec
from ..tables.columns import Array
from ..training import predict
from ..training.least_squares import fit
from .holdout import MIN_HELD_OUT, Holdout
from .network_training import Trial, drawing

# The hidden nodes and the grid's intervals of each network, whose splines have the order `ORDER`. On the test
# functions the first alone has 0.51 of a Gaussian process's error, and the three together 0.45.
SHAPES, ORDER = ((5, 3), (3, 4), (2, 7)), 5
# The most steps on the training rows, and then on all rows.
FIRST_STEPS, LAST_STEPS = 48, 90
# A network's weight is e to the power of this times its log evidence for each value. At the full evidence one
# network would take all the weight. One with less weight than `MIN_WEIGHT` is left out.
SHARPNESS, MIN_WEIGHT = 6.0, 0.02
# The sizes of table that are tried.
MIN_ROWS, MAX_ROWS, MAX_INPUTS, MAX_OUTPUTS = 12, 2000, 16, 3
# Adam's squared error, as a share of the variance, must be below (n / rows) ** 1.5, since few rows explain a
# large error and many do not. n is the first of these if inputs hardly repeat a value, flags aside, as in a
# simulation. Otherwise it is the second.
# An error below `SMALL_ERROR` is always enough.
DISTINCT_ROWS, TIED_ROWS, SMALL_ERROR = 120, 20, 0.003
# The first network's held-out squared error must be below this many times Adam's: the first number if the
# noise that it estimates is under a quarter of Adam's error, and otherwise the second.
PROMISING, DOUBTFUL = 3.0, 0.7
# With less noise than this, as a share of the spread, no further network is fitted.
EXACT = 1e-6


class Solved(NamedTuple):
    network: Network
    trials: list[Trial]


def worth_trying(z: Array, y: Array, errors: Array) -> bool:
    """`z` are the inputs, `y` has a variance of about 1, and `errors` are Adam's on held-out rows."""
    rows, inputs = z.shape
    if not (rows >= MIN_ROWS and inputs <= MAX_INPUTS and y.shape[1] <= MAX_OUTPUTS):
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


def solve(
    z: Array,
    y: Array,
    weights: Array,
    holdout: Holdout,
    misses: Array,
    tried: Sequence[Trial],
    random: np.random.RandomState,
) -> Solved | None:
    """A network from `z` to `y`, or `None` if held-out rows favour the model that has the `misses` there.

    That model held out the rows of its trials `tried`, and the first network is judged on the same rows.
    """
    mean, spread = y.mean(0), y.std(0) + 1e-300
    x, scaled = torch.from_numpy(np.ascontiguousarray(z)), (y - mean) / spread
    networks: list[Network] = []
    evidences, trials = [], []
    for nodes, intervals in SHAPES:
        training, held = map(np.flatnonzero, holdout.split(max(0.15, (MIN_HELD_OUT + 0.5) / len(y)), random))
        if tried and not networks:
            training, held = tried[0].seen, tried[0].held
        if not len(held):
            return None
        with drawing(random.randint(2**31 - 1)):
            widths = [z.shape[1], nodes + 2 * (y.shape[1] - 1), y.shape[1]]
            network = KAN(widths, grid_size=intervals, spline_order=ORDER, device="cpu", dtype=torch.float64)
        first = fit(network, x[training], scaled[training], steps=FIRST_STEPS, weights=weights[training])
        outputs = mean + spread * predict(network, x).numpy()
        if not networks:
            own, other = (
                np.square(each[held]).mean(1) @ weights[held] / weights[held].sum()
                for each in (y - outputs, misses)
            )
            noise = np.square(np.asarray(first.noise) * spread).mean()
            if not own < other * (PROMISING if noise < other / 4 else DOUBTFUL):
                return None
        final = fit(network, x, scaled, steps=LAST_STEPS, weights=weights)
        networks.append(network)
        evidences.append(final.log_evidence / y.size)
        trials.append(Trial(held, outputs[held], training, outputs[training]))
        if np.asarray(final.noise).max() < EXACT:
            break
    shares = softmax(SHARPNESS * np.array(evidences))
    kept = np.flatnonzero(shares >= MIN_WEIGHT)
    joined = _weighted_sum([networks[k] for k in kept], shares[kept] / shares[kept].sum(), mean, spread)
    # A network with little weight would make the intervals too wide.
    return Solved(joined.eval(), [trials[k] for k in kept if shares[k] >= shares.max() / 3])

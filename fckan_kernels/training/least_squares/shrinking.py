"""Drawing a fit's outputs towards their means, where the rows are too few or too noisy to pin it down."""

import math

import torch
from torch import Tensor

from .evidence import Smoothed
from .prior import FLAT
from .squared_error import SquaredError

# The most rows that the outputs' variances are estimated on, and that a doubtful fit is repeated on.
SAMPLE_ROWS = 2000
# How strongly outputs are drawn to their mean. It multiplies their variance on an unseen row, and the squared
# ratio of effective parameters to rows. The worst error on Hartmann at 50 rows is 0.97 spreads, not 2.0.
CAUTION = 14.0
# Outputs that vary more between the rows than on them multiply that shrinking by at most this.
MAX_WILDNESS = 5.0
# A fit is doubtful if its log evidence is less than `DECISIVE` above the mean's. The evidence alone cannot
# settle it: it was up to 0 above the mean's on pure noise, but 2 below on a function that explained half of
# the variance. One output of several is judged by its log likelihood, less `PARAMETER_COST` a parameter.
DECISIVE, PARAMETER_COST = 5.0, 2.0
# A doubtful fit is repeated without each of `FOLDS` parts of the rows, for at most `FOLD_STEPS` steps.
FOLDS, FOLD_STEPS = 5, 20
# A correlation's square is lowered by this over the number of rows, twice what chance gives it.
CHANCE = 2.0
# The least factor. At 0 the model would lose its curves, and could not be trained further.
MIN_FACTOR = 1e-3


def _evidence_of_the_mean(rows: int, outputs: int) -> float:
    return -outputs * (rows * math.log(2 * math.pi * math.e) + math.log(rows) - FLAT) / 2


def _explained(problem: Smoothed, steps: int) -> Tensor:
    """`[out]`: the share of each output's variance that such a fit explains on rows it has not seen."""
    error = problem.error.sample(SAMPLE_ROWS)
    rows = torch.arange(len(error.y), device=error.y.device)
    predicted, folds = torch.zeros_like(error.y), rows % FOLDS
    for fold in range(min(FOLDS, len(rows))):
        seen, unseen = error.on_rows(rows[folds != fold]), rows[folds == fold]
        run = Smoothed(seen, problem.prior)
        run.advance(min(steps, FOLD_STEPS))
        predicted[unseen] = (error.outputs(run.point)[unseen] - seen.shares @ seen.y) / error.spreads
    targets = (error.y - error.shares @ error.y) / error.spreads
    correlation = error.shares @ (predicted * targets) / (error.shares @ predicted.square()).sqrt()
    return (correlation.nan_to_num(0).clamp(min=0).square() - CHANCE / len(rows)).clamp(min=0)


@torch.no_grad()
def shrinking(problem: Smoothed, steps: int) -> tuple[Tensor, Tensor]:
    """The factors on the outputs' distances from their means that should predict best, and the share of each
    output's variance that is then left unexplained. Both are `[out]`.

    With few rows many weights fit equally well, and their average is flatter than the one that was found.
    And the best prediction varies only by as much as it explains, which unseen rows show.
    """
    error, noise = problem.error, problem.noise
    signal, between = _variances(error, problem.point)
    wildness = (between / signal).nan_to_num(1).clamp(1, MAX_WILDNESS)
    doubt = CAUTION * problem.used_up**2 * problem.left_out_variances() * wildness
    factors = (signal / (signal + doubt)).nan_to_num(1)
    gain = problem.log_evidence - _evidence_of_the_mean(problem.rows, len(noise))
    own_gains = -problem.rows * (noise.log() / 2 + PARAMETER_COST * problem.used_up)
    doubtful = (gain < DECISIVE) | ((own_gains < DECISIVE) & (len(noise) > 1))
    if problem.rows < 2 or not doubtful.any():
        return factors, noise
    explained = _explained(problem, steps)
    most = (explained / (signal * wildness)).sqrt().clamp(min=MIN_FACTOR)
    lowered = doubtful & (most < factors)
    return torch.where(lowered, most, factors), torch.where(lowered, noise.maximum(1 - explained), noise)


def _variances(error: SquaredError, point: Tensor) -> tuple[Tensor, Tensor]:
    """Of the outputs on the rows, and on new rows that mix their columns, as shares of the targets'."""
    sample, generator = error.sample(SAMPLE_ROWS), torch.Generator().manual_seed(0)
    on_rows, (rows, inputs) = sample.outputs(point), sample.x.shape
    drawn = torch.randint(rows, (SAMPLE_ROWS, inputs), generator=generator, device="cpu")
    mixed = error.model(sample.x.gather(0, drawn.to(point.device)))
    return (on_rows / error.spreads).var(0, correction=0), (mixed / error.spreads).var(0, correction=0)

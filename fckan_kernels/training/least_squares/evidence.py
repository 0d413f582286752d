"""Least squares under a prior, whose settings and noise are those with the most evidence (MacKay 1992)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .levenberg import Local, Stepper, minimize
from .posterior import covariance_root, standard_errors
from .prior import Prior
from .squared_error import SquaredError

# A new model gets two runs of this many steps, and the one with more evidence goes on.
TRIAL_STEPS = 48
# The noise's variance at the start of each, as a share of the target's. The smooth run finds simple shapes in
# few rows, but may shrink a product to zero or take a fast wave for noise. The rough run does neither, but
# may follow the noise. Together they have 0.71 of a Gaussian process's error, and the smooth one alone 0.79.
SMOOTH, ROUGH = 0.2, 1e-5
# A rough run that leaves less variance than this, with half the values to spare, has found exact data.
EXACT_VARIANCE = 1e-5
# The noise's variance falls by at most this factor in one update, so that the weights can follow.
PACE = 2.5
# With more rows than this for each determined parameter there is less to fear, and the noise falls faster.
AMPLE_ROWS = 4
# The rounding of float64, and the least ratio of two outputs' variances that one linear system can hold.
MIN_VARIANCE, MIN_VARIANCE_RATIO = 1e-28, 1e-8
# The most steps between two updates. A short fit has fewer, so that it still gets `MIN_UPDATES`.
STEPS_PER_UPDATE, MIN_UPDATES = 3, 16
# A model that already fits gets this many updates before its first step, to recover the settings it had.
WARM_UPDATES = 20
# The fit ends when this many updates together have changed the log evidence by less than `TOLERANCE`, plus
# `TOLERANCE_PER_VALUE` for each target value.
PATIENCE, TOLERANCE, TOLERANCE_PER_VALUE = 3, 0.3, 5e-4
# A change of the weights whose squared length in standard errors is below this is not made to a fitted model.
NEGLIGIBLE = 0.05
# Corrections of a step's curve. Each costs an evaluation.
# In 40 steps on x·y, 2 leave a fiftieth of the error of none.
CORRECTIONS = 2
# Plain least squares gets its standard errors under a prior of this strength.
MIN_SMOOTHING = 1e-16


class Smoothed:
    """Minus twice the log posterior of the weights of `error`, in the coordinates of its `Prior`.

    Attributes:
        variances: The noise that each output is assumed to have, as a share of its variance.
        noise: The same as the residuals show it, which `variances` follows at a limited pace.
        determined: The share of each coordinate that the data decides. Its sum is the effective number of
            parameters.
        curvature: That of the data's part, where it was last linearized.
    """

    def __init__(self, error: SquaredError, prior: Prior) -> None:
        self.error, self.prior, self.rows = error, prior, int((error.shares > 0).sum())
        self.amplitudes, self.settings = (
            prior.amplitudes(error.start),
            torch.zeros_like(self.prior.features[0]),
        )
        self.precisions = self.prior.precisions(self.settings)
        self.variances = torch.full_like(error.spreads, SMOOTH)
        self.steps, self.converged, self._history = 0, False, list[float]()
        self._stepper = Stepper(remainder=self._remainder if error.is_held else None, corrections=CORRECTIONS)

    @property
    def point(self) -> Tensor:
        return self.prior.point(self.amplitudes)

    def _penalty(self, amplitudes: Tensor) -> float:
        return float(self.precisions @ amplitudes.square())

    def _linearize(self, amplitudes: Tensor) -> Local:
        prior, emphasis = self.prior, (self.rows / self.variances).sqrt()
        local = self.error.linearize(prior.point(amplitudes), emphasis)
        self.curvature = prior.transposed @ (prior.transposed @ local.curvature).T.contiguous()
        self._linearized_at = amplitudes, self.variances
        return Local(
            local.value + self._penalty(amplitudes),
            prior.transposed @ local.gradient + self.precisions * amplitudes,
            self.curvature + self.precisions.diag(),
            lambda at: local.loss(prior.point(at)) + self._penalty(at),
        )

    def _remainder(self, step: Tensor) -> tuple[float, Tensor]:
        value, pull = self.error.remainder(self.prior.matrix @ step)
        return value + self._penalty(self._linearized_at[0] + step), self.prior.transposed @ pull

    def _assess(self, by_output: bool = True) -> None:
        """Set `determined`, `noise` and `log_evidence`, from the last curvature."""
        error, variances = self.error, self._linearized_at[1]
        self._root = covariance_root(self.curvature + self.precisions.diag())
        self.determined = (1 - self.precisions * self._root.square().sum(0)).clamp(0, 1)
        squares = self.rows * error.of_outputs(self.point)
        used = self.determined.sum() / len(squares)
        if (
            by_output and len(squares) > 1
        ):  # each output uses as many parameters as its rows' leverages add up to
            root, chunks = (
                self.root(),
                zip(
                    error.derivatives(self.prior.point(self._linearized_at[0])),
                    error.factors.split(error.rows),
                    strict=True,
                ),
            )
            leverages = torch.cat([(standard_errors(each, root) * f).square() for (_, each), f in chunks])
            used = leverages.sum(0) * self.rows / variances
        self.noise = squares / (self.rows - used).clamp(min=1e-3)
        misfit = (self.rows * (2 * math.pi * variances).log() + squares / variances).sum()
        complexity = -2 * self._root.diagonal().log().sum() - self.precisions.log().sum()
        penalty = self._penalty(self.amplitudes) + self.settings.square().sum()
        self.log_evidence = -float(misfit + complexity + penalty) / 2

    def root(self) -> Tensor:
        """The `covariance_root` of a point of `error`."""
        return (self.prior.matrix @ self._root.T).T

    def _set_variances(self, variances: Tensor) -> None:
        bounded = variances.clamp(max(MIN_VARIANCE, MIN_VARIANCE_RATIO * float(variances.max())), 4)
        self.variances = bounded

    def _update_prior(self) -> None:
        self.settings = self.prior.updated(self.settings, self.amplitudes, self.determined)
        self.precisions = self.prior.precisions(self.settings)

    def roughen(self, steps: int) -> None:
        """Take steps as if there were almost no noise."""
        self.variances = torch.full_like(self.variances, ROUGH)
        for _ in range(steps):
            self._step()

    def recover_settings(self) -> None:
        """Find the settings and the noise under which the present weights are the likeliest."""
        self._set_variances(self.error.of_outputs(self.point))
        for k in range(WARM_UPDATES):
            if renew := k % (WARM_UPDATES // 4) == 0:
                self._linearize(self.amplitudes)
            self._assess(by_output=renew)
            self._update_prior()
            if renew:
                self._set_variances(self.noise)

    def _step(self) -> float:
        local = self._linearize(self.amplitudes)
        # Damping the modes that the prior distrusts more than the others lets the smooth ones move first.
        shape = self.precisions.clamp(min=1).sqrt()
        metric = shape * (self.curvature.diagonal() / shape).max()
        step, gain = self._stepper.step(local, self.amplitudes, metric)
        self.amplitudes, self.steps = self.amplitudes + step, self.steps + 1
        return gain

    def advance(self, steps: int) -> None:
        """Alternate steps with updates until the evidence has settled, or the run has `steps` in all."""
        values = self.rows * len(self.variances)
        per_update = min(max(steps // MIN_UPDATES, 1), STEPS_PER_UPDATE)
        while self.steps < steps and not self.converged:
            if self._history:
                self._update_prior()
                spare = values / max(AMPLE_ROWS * float(self.determined.sum()), 1)
                fall = PACE ** min(max(spare, 1), 20)
                self._set_variances(self.noise.maximum(self.variances / fall))
            for _ in range(min(per_update, steps - self.steps)):
                if self._step() < TOLERANCE / 10:
                    break
            self._assess()
            last = self._history = [*self._history[-PATIENCE:], self.log_evidence]
            self.converged = (
                len(last) > PATIENCE and max(last) - min(last) < TOLERANCE + TOLERANCE_PER_VALUE * values
            )

    def minimize_with(self, smoothing: float, steps: int) -> None:
        """Minimise `error` plus `smoothing` times the usual prior's penalty."""
        usual = self.precisions
        self.variances, self.precisions = torch.full_like(self.variances, self.rows), smoothing * usual
        linearize: Callable[[Tensor], Local] = self._linearize
        start, remainder = self.amplitudes, self._stepper.remainder
        if not smoothing:  # the weights themselves are then the better coordinates to damp
            linearize, start = self.error.linearize, self.error.start
            remainder = self.error.remainder if self.error.is_held else None
        found, self.steps = minimize(linearize, start, steps, remainder=remainder, corrections=CORRECTIONS)
        self.amplitudes = found if smoothing else self.prior.amplitudes(found)
        self.converged = self.steps < steps
        for _ in range(2):  # the same balance of data and prior, at the noise that the residuals show
            self.precisions = max(smoothing, MIN_SMOOTHING) * usual * self.rows / self.variances.mean()
            self.conclude()

    def conclude(self) -> None:
        """Assess the final weights, and take on the noise that they show."""
        self._linearize(self.amplitudes)
        self._assess()
        self._set_variances(self.noise)


def maximize_evidence(error: SquaredError, steps: int, warm: bool) -> Smoothed:
    """The run with the most evidence. A `warm` model already fits, and only goes on from there."""
    prior, trial = Prior(error), min(steps, TRIAL_STEPS)
    best = Smoothed(error, prior)
    start = best.amplitudes
    best.roughen(0 if warm else trial // 2)
    best.recover_settings()
    if not warm:
        best.advance(trial)
        if best.noise.max() > EXACT_VARIANCE or 2 * best.determined.sum() > best.rows * len(best.noise):
            smooth = Smoothed(error, prior)
            smooth.advance(trial)
            best = max(best, smooth, key=lambda run: run.log_evidence)
    best.advance(steps)
    if warm and (best.amplitudes - start) @ best.curvature @ (best.amplitudes - start) < NEGLIGIBLE:
        best.amplitudes = start
    best.conclude()
    return best

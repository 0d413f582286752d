"""Least squares under a prior, whose settings and noise are those with the most evidence (MacKay 1992)."""

import math

import torch
from torch import Tensor

from .levenberg import Local, Stepper
from .posterior import covariance_root, standard_errors
from .prior import Prior
from .squared_error import SquaredError

# A new model gets two runs of this many steps, and the one with more evidence goes on.
TRIAL_STEPS = 72
# On a much larger table they see only this many rows, or this many for each parameter if that is more.
TRIAL_ROWS, TRIAL_ROWS_PER_PARAMETER = 1000, 2
# The noise's variance at the start of each, as a share of the target's. The smooth run finds simple shapes in
# few rows, but may shrink a product to zero or take a fast wave for noise. The rough run does neither, but
# may follow the noise. The better of the two has about a tenth less error than the smooth one alone.
SMOOTH, ROUGH = 0.2, 1e-5
# With this many values for each parameter, the rough run starts as plain least squares instead.
PLAIN_ROWS = 2
# A rough run that leaves less variance than this, with half the values to spare, has found exact data.
EXACT_VARIANCE = 1e-5
# The noise's variance falls by at most this factor in one update, so that the weights can follow.
PACE = 2.5
# With more rows than this for each determined parameter, overfitting is unlikely, so the noise falls faster.
AMPLE_ROWS = 4
# The range of the noise's variance, and the least ratio of two outputs' that one linear system can hold.
MIN_VARIANCE, MAX_VARIANCE, MIN_VARIANCE_RATIO = 1e-28, 4.0, 1e-8
# The most steps between two updates. A short fit has fewer, so that it still gets `MIN_UPDATES`.
STEPS_PER_UPDATE, MIN_UPDATES = 3, 16
# A model that already fits gets this many updates before its first step, to recover the settings it had.
WARM_UPDATES = 20
# The fit ends when this many updates together have changed the log evidence by less than `TOLERANCE`, plus
# `TOLERANCE_PER_VALUE` for each target value.
PATIENCE, TOLERANCE, TOLERANCE_PER_VALUE = 3, 0.3, 5e-4
# A fitted model keeps its weights if their squared change, measured in standard errors, would be below this.
NEGLIGIBLE = 0.05
# `Stepper.corrections`. After 40 steps on x·y, the error with two is a fiftieth of that with none.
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
        curvature: The curvature of the data's part of the loss, at the point last linearized.
    """

    def __init__(self, error: SquaredError, prior: Prior) -> None:
        self.prior, self.amplitudes, self.steps = prior, prior.amplitudes(error.start), 0
        self.settings = torch.zeros_like(prior.features[0])
        self.precisions = prior.precisions(self.settings)
        self.variances = torch.full_like(error.spreads, SMOOTH)
        self._stepper = Stepper(corrections=CORRECTIONS)
        self.take_rows_of(error)

    def take_rows_of(self, error: SquaredError) -> None:
        self.error, self.rows = error, int((error.shares > 0).sum())
        self._stepper.remainder = self._remainder if error.is_held else None
        self.converged, self._history = False, list[float]()

    @property
    def point(self) -> Tensor:
        return self.prior.point(self.amplitudes)

    @property
    def used_up(self) -> Tensor:
        """The effective number of parameters, as a share of the number of target values."""
        return self.determined.sum() / (self.rows * len(self.variances))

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
        """Set `determined`, `noise` and `log_evidence`, from the last curvature.

        Without `by_output` it saves a Jacobian by assuming that all outputs use equally many parameters.
        """
        error, variances = self.error, self._linearized_at[1]
        self._root = covariance_root(self.curvature + self.precisions.diag())
        self.determined = (1 - self.precisions * self._root.square().sum(0)).clamp(0, 1)
        squares = self.rows * error.of_outputs(self.point)
        several = by_output and len(squares) > 1
        used = self._used_by_outputs() if several else self.determined.sum() / len(squares)
        self.noise = squares / (self.rows - used).clamp(min=1e-3)
        misfit = (self.rows * (2 * math.pi * variances).log() + squares / variances).sum()
        complexity = -2 * self._root.diagonal().log().sum() - self.precisions.log().sum()
        penalty = self._penalty(self.amplitudes) + self.settings.square().sum()
        self.log_evidence = -float(misfit + complexity + penalty) / 2

    def _used_by_outputs(self) -> Tensor:
        """`[out]`: the effective number of parameters that each output uses, the sum of its leverages."""
        error, root, (amplitudes, variances) = self.error, self.root(), self._linearized_at
        chunks = error.derivatives(self.prior.point(amplitudes))
        errors = torch.cat([standard_errors(each, root) for _, each in chunks])
        return (errors * error.factors).square().sum(0) * self.rows / variances

    def left_out_variances(self) -> Tensor:
        """`[out]`: about the variance of each output on a row that the fit had not seen."""
        used = self.determined.sum() / len(self.noise)
        # Where the model passes through every row, both the noise and the spare rows are near 0. Their ratio
        # holds only for the noise that the curvature assumed, and above the rounding of `determined`.
        return self.noise.minimum(self._linearized_at[1]) * used / (self.rows - used).clamp(min=0.01)

    def root(self) -> Tensor:
        """The `covariance_root` of the weights that are in use."""
        return (self.prior.matrix @ self._root.T).T * self.error.units

    def _set_variances(self, variances: Tensor) -> None:
        least = max(MIN_VARIANCE, MIN_VARIANCE_RATIO * float(variances.max()))
        self.variances = variances.clamp(min(least, MAX_VARIANCE), MAX_VARIANCE)

    def _update_prior(self) -> None:
        self.settings = self.prior.updated(self.settings, self.amplitudes, self.determined)
        self.precisions = self.prior.precisions(self.settings)

    def roughen(self, steps: int) -> None:
        """Take the first part of `steps` as if there were almost no noise."""
        if self.rows * len(self.variances) >= PLAIN_ROWS * len(self.amplitudes):
            self._minimize_plain(steps * 3 // 4)
        else:
            self.variances = torch.full_like(self.variances, ROUGH)
            for _ in range(steps // 2):
                self._step()

    def _minimize_plain(self, steps: int) -> None:
        error = self.error
        stepper = Stepper(remainder=error.remainder if error.is_held else None, corrections=CORRECTIONS)
        point, self.steps = stepper.minimize(error.linearize, error.start, steps)
        self.amplitudes = self.prior.amplitudes(point)
        # On exact data the damping has fallen far, and would take five steps to fall there again.
        self._stepper.damping = min(self._stepper.damping, stepper.damping)

    def recover_settings(self) -> None:
        """Find the settings and the noise under which the present weights are the likeliest."""
        self._set_variances(self.error.of_outputs(self.point))
        for k in range(WARM_UPDATES):
            if renew := k % 5 == 0:  # the curvature changes only with the noise, which soon settles
                if k and len(self.variances) == 1:
                    self.curvature = self.curvature * self._linearized_at[1] / self.variances
                    self._linearized_at = self.amplitudes, self.variances
                else:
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
            tolerance = TOLERANCE + TOLERANCE_PER_VALUE * values
            settled = len(last) > PATIENCE and max(last) - min(last) < tolerance
            # Once the error is only rounding, the evidence jumps about and would never settle.
            self.converged = settled or bool(self.noise.max() < MIN_VARIANCE)

    def minimize_with(self, smoothing: float, steps: int) -> None:
        """Minimise `error` plus `smoothing` times the usual prior's penalty."""
        usual = self.precisions
        self.variances, self.precisions = torch.full_like(self.variances, self.rows), smoothing * usual
        if smoothing:
            self.amplitudes, self.steps = self._stepper.minimize(self._linearize, self.amplitudes, steps)
        else:
            self._minimize_plain(steps)
        self.converged = self.steps < steps
        for _ in range(2):  # the same balance of data and prior, at the noise that the residuals show
            self.precisions = max(smoothing, MIN_SMOOTHING) * usual * self.rows / self.variances.mean()
            self.conclude()

    def conclude(self) -> None:
        """Assess the final weights, and take on the noise that they show."""
        self._linearize(self.amplitudes)
        self._assess()
        self._set_variances(self.noise)


def _best_trial(error: SquaredError, prior: Prior, steps: int) -> Smoothed:
    rough = Smoothed(error, prior)
    rough.roughen(steps)
    rough.recover_settings()
    rough.advance(steps)
    if rough.noise.max() < EXACT_VARIANCE and 2 * rough.determined.sum() < rough.rows * len(rough.noise):
        return rough
    smooth = Smoothed(error, prior)
    smooth.advance(steps)
    return max(rough, smooth, key=lambda run: run.log_evidence)


def maximize_evidence(error: SquaredError, steps: int, warm: bool) -> Smoothed:
    """The run with the most evidence. A `warm` model already fits, and only goes on from there."""
    prior, enough = Prior(error), max(TRIAL_ROWS, TRIAL_ROWS_PER_PARAMETER * len(error.start))
    if warm:
        best = Smoothed(error, prior)
        best.recover_settings()
    elif (error.shares > 0).sum() > 1.5 * enough and steps > 1:
        best = _best_trial(error.sample(enough), prior, min(steps * 3 // 4, TRIAL_STEPS))
        best.take_rows_of(error)
    else:
        best = _best_trial(error, prior, min(steps, TRIAL_STEPS))
    start = best.amplitudes
    best.advance(steps)
    if warm and (best.amplitudes - start) @ best.curvature @ (best.amplitudes - start) < NEGLIGIBLE:
        best.amplitudes = start
    best.conclude()
    return best

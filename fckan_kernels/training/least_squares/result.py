"""What `fit` and `solve` return."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Constant(NamedTuple):
    """Floats, or tensors for a constant of several values. The error of an undetermined one is infinite."""

    value: float | Tensor
    standard_error: float | Tensor


class _Reached(NamedTuple):
    rmse: float
    steps: int


class Fit(_Reached):
    """What `fit` or `solve` reached. It unpacks as `rmse, steps`.

    Attributes:
        rmse: The root mean square error on the data, or of the residuals.
        steps: The number of steps taken.
        converged: Whether more steps would change little. For `solve`, whether the answer passed its checks.
        reason: A sentence on why it ended, and what to try if it has not converged.
        noise: The estimated standard deviation of each output's noise, `[out]`, in the units of `y`, for a
            row of average weight.
        misfit: The same of the part of the residuals that is a shape that the model did not draw.
        log_evidence: The log probability of the data. Of two fits to the same data, the higher is the better.
        effective_parameters: How many parameters the data decided.
        residuals: The root mean square residual of each of `solve`'s conditions.
        constants: The value and the standard error of each of `solve`'s constants.
    """

    converged: bool = False
    reason: str = "It was stored by a release that recorded no reason."
    noise: Tensor | None = None
    misfit: Tensor | None = None
    log_evidence: float = math.nan
    effective_parameters: float = math.nan
    residuals: Sequence[float] = ()
    constants: Sequence[Constant] = ()
    error_bars: Callable[[Any], Tensor] | None = None

    def std(self, x: Any) -> Tensor:
        """The standard error of `model(x)` as it was fitted, in its shape. `noise` is not included."""
        if self.error_bars is None:
            raise ValueError("expected a result of fit, got one that has no covariance")
        return self.error_bars(x)

    def __repr__(self) -> str:
        return f"Fit(rmse={self.rmse:.3g}, steps={self.steps}, converged={self.converged})"

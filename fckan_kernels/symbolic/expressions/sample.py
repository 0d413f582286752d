"""The rows that a search sees, and how it measures a formula's error on them."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from .tree import Array

# The squared error, as a share of the variance, that float32 data has anyway.
FLOOR = 1e-13
# Stands for log 0, so that 0 ** 0 is 1 and 0 ** 0.01 is 0.
LOG_ZERO = -1e6


def warped(values: Array, knee: float) -> Array:
    """`values` on a scale that is linear below `knee` and logarithmic above it."""
    return values if knee == math.inf else knee * np.arcsinh(values / knee)


def _knees(y: Array) -> list[float]:
    """The knees to try, from absolute noise to noise that is relative to even the least value."""
    sizes = abs(y[y != 0]).clip(1e-100 * abs(y).max())
    if not len(sizes):
        return [math.inf]
    least, low, middle = np.quantile(sizes, [0, 0.1, 0.5])
    if (y > 0).all() or (y < 0).all():
        return [math.inf, middle, low, least / 3]
    return [math.inf, middle] if len(sizes) < len(y) else [math.inf, middle, low]


class Sample:
    """`x` (`[variables, rows]`), `y` and a weight for each squared error.

    Noise may be absolute, relative or in between. So errors are taken between `warped` values, at whichever
    of the `knees` makes them likeliest, and an argument named `knee` is an index into that list.

    Attributes:
        signed, has_zero: Which variables are ever negative or 0, also outside these rows.
        evidence: How many independent rows the error counts for, when it is weighed against a price.
        floor: Is added to every error, so that differences far below it count for nothing.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        weights: Array,
        signed: Array,
        has_zero: Array,
        *,
        evidence: float = math.inf,
        knees: Sequence[float] | None = None,
    ) -> None:
        self.x, self.y, self.weights, self.signed, self.has_zero = x, y, weights, signed, has_zero
        self.width, self.rows = x.shape
        self.evidence, self.floor = min(evidence, self.rows), FLOOR
        self.positive = ~(signed | has_zero)
        present = x != 0
        self.logs = np.log(abs(x), where=present, out=np.full(x.shape, LOG_ZERO))
        self.centres = (self.logs * present).sum(1) / present.sum(1).clip(1)
        self.negative = (x < 0).astype(float) if signed.any() else None
        self.knees = list(_knees(y) if knees is None else knees)
        self.targets = [warped(y, knee) for knee in self.knees]

        # With the warp's Jacobian in them, the squared residuals of all knees compare as likelihoods.
        shares = weights / weights.sum()
        stretches = np.array([np.exp(shares @ np.log(np.hypot(1, y / knee))) for knee in self.knees])
        spreads = [math.sqrt(shares @ (each - shares @ each) ** 2) for each in self.targets]
        self.scales = np.sqrt(shares) * stretches[:, None] / (min(stretches * spreads) or 1.0)

    @staticmethod
    def of(x: Array, y: Array, weights: Array, knees: Sequence[float] | None = None) -> "Sample":
        """A sample of all the rows that there are."""
        return Sample(x, y, weights, np.asarray((x < 0).any(1)), np.asarray((x == 0).any(1)), knees=knees)

    def take(self, rows: Array | slice, evidence: float = math.inf) -> "Sample":
        columns = self.x[:, rows], self.y[rows], self.weights[rows]
        return Sample(*columns, self.signed, self.has_zero, evidence=evidence, knees=self.knees)

    def with_evidence(self, evidence: float, floor: float = FLOOR) -> "Sample":
        other = copy.copy(self)
        other.evidence, other.floor = min(evidence, self.rows), floor
        return other

    def with_variables(self, x: Array, signed: Array, has_zero: Array) -> "Sample":
        return Sample(x, self.y, self.weights, signed, has_zero, evidence=self.evidence, knees=self.knees)

    def with_target(self, y: Array, weights: Array) -> "Sample":
        return Sample(
            self.x, y, weights, self.signed, self.has_zero, evidence=self.evidence, knees=[math.inf]
        )

    def monomials(self, exponents: Array, odd: Array, centred: bool = False) -> Array:
        """`[..., variables]` to the products of powers `[..., rows]`, if `centred` brought to about 1."""
        values = np.exp(exponents @ (self.logs - self.centres[:, None] if centred else self.logs))
        return values if self.negative is None else values * (1 - 2 * (odd @ self.negative % 2))

    def residuals(self, values: Array, knee: int) -> Array:
        """Their squares sum to the error, as a share of the variance."""
        return (self.targets[knee] - warped(values, self.knees[knee])) * self.scales[knee]

    def sensitivity(self, values: Array, knee: int) -> Array:
        """How fast the residuals fall as `values` rise."""
        at = self.knees[knee]
        return self.scales[knee] if at == math.inf else self.scales[knee] / np.hypot(1, values / at)

    def error(self, values: Array) -> tuple[float, int]:
        """The least error over the knees, and its knee. It is infinite if any value is undefined."""
        errors = [float(each @ each) for each in (self.residuals(values, k) for k in range(len(self.knees)))]
        # Absolute noise is the default, unless another kind is clearly likelier.
        knee = int(np.argmin([errors[0] * (1 - 4 / max(self.rows, 8)), *errors[1:]]))
        return (errors[knee] + self.floor if math.isfinite(errors[0]) else math.inf), knee

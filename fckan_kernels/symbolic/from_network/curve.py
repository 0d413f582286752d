"""Fitting one curve with each shape of the library."""

import math
from typing import NamedTuple

import numpy as np
import sympy
from scipy.optimize import leastsq

from ..expressions.program import Array, substitute
from .library import LIBRARY, Shape, p, u

# A curve is fitted on this many of its rows.
POINTS = 192
# One more unit of complexity has to divide the error by 1.5.
PRICE = math.log(1.5)
# Errors this many times below the tolerance count as equal.
EXACT = 30
# Once a shape fits, shapes whose complexity is higher by more than this are not tried.
LOOK_AHEAD = 4
# A shape is skipped if it differs from its polynomial by less than this share: it would need huge constants.
FLAT = 1e-5


class FittedShape(NamedTuple):
    """A fitted shape. `error` is weighted as the curve was, and `t = (x - middle) / half`."""

    shape: Shape
    error: float
    inner: Array
    amplitude: float
    polynomial: Array
    middle: float
    half: float

    def score(self, tolerance: float) -> float:
        return math.log(math.hypot(self.error, tolerance / EXACT)) + PRICE * self.shape.complexity

    def of(self, x: sympy.Expr) -> sympy.Expr:
        (a, b, exponent), t = self.inner.tolist(), (x - self.middle) / self.half
        bent = (
            (sympy.exp(exponent * t) - math.cosh(exponent)) / math.sinh(exponent)
            if self.shape.exponential
            else t
        )
        form = substitute(self.shape.form, {u: a * bent + b, p: sympy.Float(exponent)})
        return sympy.Add(self.amplitude * form, *(c * t**k for k, c in enumerate(self.polynomial.tolist())))


@np.errstate(all="ignore")
def _fit(shape: Shape, t: Array, y: Array, weights: Array) -> tuple[float, Array, float, Array]:
    """Variable projection: only `(a, b, p)` are searched, and the linear constants follow from them."""
    powers = np.vander(t, shape.degree + 1, increasing=True) * weights[:, None]
    inverse = np.linalg.pinv(powers, 1e-10)
    y = y * weights
    rest = y - powers @ (inverse @ y)
    low, high = shape.domain

    def project(rows: Array) -> tuple[Array, Array, Array]:
        a, b, exponent = rows.T[..., None]
        bent = (np.exp(exponent * t) - np.cosh(exponent)) / np.sinh(exponent) if shape.exponential else t
        curves = shape.values(a * bent + b, exponent) * weights
        curved = curves - curves @ inverse.T @ powers.T
        size = (curved * curved).sum(-1, keepdims=True)
        usable = (
            (b - abs(a) > low)
            & (b + abs(a) < high)
            & (size > FLAT**2 * (curves * curves).sum(-1, keepdims=True))
        )
        amplitude = np.where(usable, (curved @ rest)[..., None] / size, 0)
        return np.where(usable, rest - amplitude * curved, rest), amplitude, np.where(usable, curves, 0)

    inner, residuals, amplitude = shape.starts[0].copy(), rest, 0.0
    if len(shape.starts) > 1:
        inner = shape.starts[(project(shape.starts)[0] ** 2).sum(1).argmin()].copy()
        free = np.ptp(shape.starts, axis=0) > 0

        def misses(values: Array) -> Array:
            inner[free] = values - offset
            return project(inner)[0]

        # MINPACK sizes its steps by the value, so a start of nearly 0 could never move.
        offset = np.where(abs(inner[free]) < 0.05, 1.0, 0.0)
        if len(t) > free.sum():
            found = leastsq(misses, inner[free] + offset, full_output=True, ftol=1e-4, maxfev=60, factor=0.5)[
                0
            ]
            inner[free] = found - offset
        residuals, (amplitude,), curve = project(inner)
        y = y - amplitude * curve
    return float(np.linalg.norm(residuals)), inner, float(amplitude), inverse @ y


def fit_shapes(
    x: Array, y: Array, weights: Array, span: tuple[float, float], tolerance: float, thorough: bool
) -> list[FittedShape]:
    """The shapes fitted to `y` over `x`, best first. Each is defined on all of `span`.

    An error is the root mean square of `weights · (shape - y)`. `thorough` adds the slowest shapes.
    """
    # The points are evenly spaced in rank, so that they have the data's density and both its ends.
    rows = np.argsort(x)[np.linspace(0, len(x) - 1, min(POINTS, len(x))).round().astype(int)]
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2 or 1.0
    points = (x[rows] - middle) / half, y[rows], weights[rows] / math.sqrt(len(rows))
    found: list[FittedShape] = []
    limit = math.inf
    for shape in LIBRARY:
        if shape.complexity > limit:
            break
        if shape.exponential and not thorough:
            continue
        found.append(latest := FittedShape(shape, *_fit(shape, *points), middle, half))
        if latest.error <= tolerance:
            unbeatable = (latest.score(tolerance) - math.log(tolerance / EXACT)) / PRICE
            limit = min(limit, unbeatable, shape.complexity + LOOK_AHEAD)
    # Among the shapes that fit, or nearly, the simpler win. If none does, the nearest comes first.
    least = min(each.error for each in found)
    good = max(tolerance, 1.05 * least, min(2 * least, 3 * tolerance))
    return sorted(found, key=lambda each: (each.error > good, each.score(tolerance)))

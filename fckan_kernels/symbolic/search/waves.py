"""Waves of two variables, found by a periodogram. Fitting alone cannot move a frequency far."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..expressions.sample import Sample
from ..expressions.tree import Array, Factor, Product

# The frequencies that are tried, in radians over half of a variable's range.
RATES = 1.2 * np.arange(-12, 13)
# The most pairs of variables that are tried.
MAX_PAIRS = 15


def _wave(rates: Array, exponents: Array, phase: float) -> Factor:
    terms = [Product.of(rate, row) for rate, row in zip(rates, exponents, strict=True) if rate]
    return Factor("cos", [*terms, Product.of(phase, 0 * exponents[0])])


def _of_pair(sample: Sample, residuals: Array, i: int, j: int) -> Iterator[tuple[float, Product]]:
    """Terms that may fit the residuals, each with its amplitude. `i == j` gives waves of `x` and `x²`."""
    x = sample.x[[i, j]]
    middle, half = (x.max(1) + x.min(1)) / 2, np.ptp(x, axis=1) / 2 + 1e-300
    u, v = (x - middle[:, None]) / half[:, None]
    first, second, both = (np.exp(-1j * np.outer(RATES, each)).astype(np.complex64) for each in (u, v, u * v))
    zero, units = len(RATES) // 2, np.eye(sample.width)[[i, j]]
    spectrum = ((first * residuals.astype(np.float32))[:, None] * second) @ both.T * (2 / sample.rows)
    spectrum[zero, zero, zero] = 0
    if i == j:
        spectrum[:, RATES != 0] = 0
    for searched in (spectrum, spectrum * (RATES == 0)):
        peak = np.unravel_index(abs(searched).argmax(), searched.shape)
        (a, b, c), value = RATES[list(peak)] / [*half, half.prod()], complex(searched[peak])
        phase = np.angle(value) - a * middle[0] - b * middle[1] + c * middle.prod()
        rates = np.array([a - c * middle[1], b - c * middle[0], c])
        yield (
            abs(value),
            Product.of(abs(value), 0 * units[0], _wave(rates, np.vstack([units, units.sum(0)]), phase)),
        )
    if i != j and a and b:
        # A product of two waves has a second peak, at the opposite frequency of its second variable.
        mirror = complex(spectrum[peak[0], len(RATES) - 1 - peak[1], zero])
        phases = (np.angle(value) + np.array([1, -1]) * np.angle(mirror)) / 2 - [a, b] * middle
        factors = map(_wave, np.array([[a], [b]]), units[:, None], phases)
        yield abs(value) + abs(mirror), Product.of(2 * abs(mirror), 0 * units[0], *factors)


def strongest_waves(sample: Sample, residuals: Array, count: int) -> list[Product]:
    """The strongest `A·cos(a·u + b·v + c·u·v + d)` and `A·cos(a·u + b)·cos(c·v + d)` in the residuals."""
    size = abs(residuals).max() + 1e-300
    pairs = [*itertools.combinations(range(sample.width), 2)][:MAX_PAIRS] + [
        (k, k) for k in range(sample.width)
    ]
    found = [
        each for pair in pairs for each in _of_pair(sample, (residuals - residuals.mean()) / size, *pair)
    ]
    terms = [term for _, term in sorted(found, key=lambda each: -each[0])[:count]]
    for term in terms:
        term.coefficient *= size
    return terms

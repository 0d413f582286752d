"""Waves of two variables, found by a periodogram. Fitting alone cannot move a frequency far."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..expressions.sample import Sample
from ..expressions.tree import SUM, Array, Factor, Product, sum_of
from .polynomials import polynomial_terms
from .screen import Screen

# The frequencies that are tried, in radians over half of a variable's range.
RATES = 1.2 * np.arange(-12, 13)
# The most pairs of variables that are tried.
MAX_PAIRS = 15
# The frequencies of a wave with a varying amplitude, in radians over the whole range.
RADIANS = np.arange(4, 40, 0.5)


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


def modulated_wave(sample: Sample) -> Product:
    """The best quadratic plus `(a + b·x1 + c·x2 + ...)·cos(ω·u + φ)`, where `u` is one of the variables."""
    outer, exponents = sample.scales[0], polynomial_terms(sample.width, 2)
    known = sample.monomials(exponents, exponents % 2 == 1) * outer
    screen, middle = Screen(known, sample.y * outer), sample.x.mean(1)
    deviations = sample.x.std(1) + 1e-300
    amplitudes = np.vstack([outer, (sample.x - middle[:, None]) / deviations[:, None] * outer])
    options = []
    for k, u in enumerate(sample.x):
        rates = RADIANS / (np.ptp(u) + 1e-300)
        angles = np.outer(rates, u)[:, None]
        waves = np.hstack([amplitudes * np.cos(angles), amplitudes * np.sin(angles)])
        rest = waves - waves @ screen.basis @ screen.basis.T
        pulls = rest @ screen.residuals
        slopes = np.linalg.solve(
            rest @ rest.mT + 1e-9 * (outer @ outer) * np.eye(len(rest[0])), pulls[..., None]
        )[..., 0]
        gains = np.nan_to_num((slopes * pulls).sum(1))
        j = gains.argmax()
        options.append((gains[j], k, rates[j], slopes[j], slopes[j] @ waves[j]))
    _, k, rate, slopes, values = max(options, key=lambda option: option[0])
    # All the parts of the amplitude share one phase, so their cosines and sines are a matrix of rank one.
    phases, sizes, parts = np.linalg.svd(np.nan_to_num(slopes).reshape(2, -1))
    level, tilts = sizes[0] * parts[0, 0], sizes[0] * parts[0, 1:] / deviations
    amplitude = Factor(SUM, list(map(Product.of, [level - tilts @ middle, *tilts], exponents)))
    wave = _wave(np.array([rate]), exponents[k + 1, None], -np.arctan2(phases[1, 0], phases[0, 0]))
    norms = np.linalg.norm(known, axis=1) + 1e-300
    quadratic = np.linalg.lstsq(np.nan_to_num(known.T / norms), sample.y * outer - values)[0] / norms
    return sum_of(
        [*map(Product.of, quadratic, exponents), Product.of(1, exponents[0], amplitude, wave, exact=True)]
    )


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

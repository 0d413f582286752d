"""Test functions from the literature on computer experiments, each in its own units, and rows of them."""

# ruff: noqa: E501 (the tables of constants read best with a row on a line)

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


class Surrogate(NamedTuple):
    law: Callable[..., np.ndarray]
    ranges: list[tuple[float, float]]

    def rows(self, count, noise=0.0, seed=0):
        """Uniform inputs, and their outputs with `noise` as a share of the outputs' spread."""
        generator = np.random.default_rng(seed)
        x = generator.uniform(*np.transpose(self.ranges), (count, len(self.ranges)))
        y = self.law(*x.T)
        return x, y + noise * y.std() * generator.standard_normal(count)


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = log(r / rw)
    return 2 * pi * tu * (hu - hl) / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))


def otl_circuit(rb1, rb2, rf, rc1, rc2, beta):
    gain = beta * (rc2 + 9)
    return ((12 * rb2 / (rb1 + rb2) + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def piston(mass, area, v0, k, p0, ambient, t0):
    force, gas = p0 * area + 19.62 * mass - k * v0 / area, p0 * v0 * ambient / t0
    volume = area / (2 * k) * (sqrt(force**2 + 4 * k * gas) - force)
    return 2 * pi * sqrt(mass / (k + area**2 * gas / volume**2))


def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    swept = cos(np.radians(sweep))
    shape = (aspect / swept**2) ** 0.6 * taper**0.04 * (100 * thickness / swept) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * shape * pressure**0.006 * (load * gross) ** 0.49 + area * paint
    )


def hartmann(*x):
    sharpness = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]  # fmt: skip
    centres = [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991], [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]  # fmt: skip
    distances = (np.array(sharpness) * (np.transpose(x)[:, None] - 1e-4 * np.array(centres)) ** 2).sum(2)
    return -exp(-distances) @ [1, 1.2, 3, 3.2]


def branin(a, b):
    return (b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def franke(a, b):
    a, b = 9 * a, 9 * b
    bumps = 0.75 * exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + 0.5 * exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
    return bumps + 0.75 * exp(-((a + 1) ** 2) / 49 - (b + 1) / 10) - 0.2 * exp(-((a - 4) ** 2) - (b - 7) ** 2)


def park(a, b, c, d):
    return a / 2 * (sqrt(1 + (b + c**2) * d / a**2) - 1) + (a + 3 * d) * exp(1 + sin(c))


def beam(length, width, height, modulus, across, down):
    return 4 * length**3 / (modulus * width * height) * np.hypot(down / height**2, across / width**2)


CIRCUIT = [(0, 100), (40 * pi, 560 * pi), (0, 1), (1, 11)]

# The constants of `fit` were chosen on these.
TUNED_ON = {
    "borehole": Surrogate(borehole, [(0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)]),
    "OTL circuit": Surrogate(otl_circuit, [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)]),
    "piston": Surrogate(piston, [(30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 1.1e5), (290, 296), (340, 360)]),
    "wing weight": Surrogate(wing_weight, [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)]),
    "Ishigami": Surrogate(lambda a, b, c: sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2, [(-pi, pi)] * 3),
    "Hartmann-6": Surrogate(hartmann, [(0, 1)] * 6),
    "Branin": Surrogate(branin, [(-5, 10), (0, 15)]),
}  # fmt: skip
HELD_OUT = {
    "Friedman 1": Surrogate(lambda a, b, c, d, e, *_: 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e, [(0, 1)] * 8),
    "Friedman 2": Surrogate(lambda r, w, coil, c: np.hypot(r, w * coil - 1 / (w * c)), CIRCUIT),
    "Franke": Surrogate(franke, [(0, 1)] * 2),
    "Park": Surrogate(park, [(0.01, 1)] * 4),
    "beam": Surrogate(beam, [(80, 120), (2, 4), (2, 4), (2.5e7, 3.3e7), (300, 700), (800, 1200)]),
    "Dette-Pepelyshev": Surrogate(lambda a, b, c: 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2 + 16 * sqrt(c + 1) * (2 * c - 1) ** 2, [(0, 1)] * 3),
    "Currin": Surrogate(lambda a, b: (1 - exp(-0.5 / b)) * np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a), [(0, 1), (0.001, 1)]),
    "two-link arm": Surrogate(lambda a, b, c, d: np.hypot(c * cos(a) + d * cos(a + b), c * sin(a) + d * sin(a + b)), [(0, 2 * pi), (0, 2 * pi), (0.2, 1), (0.2, 1)]),
}  # fmt: skip

# mypy: allow-untyped-defs
"""Each wavelet as one formula: its value and slope at `u`. The compiler drops whichever is not used."""

import math

import triton
import triton.language as tl

from .elementary import LOG2_E, PI, relu, sin_cos_pi, sinc_series

HAT_HEIGHT = tl.constexpr(2 / (math.sqrt(3) * math.pi**0.25))


@triton.jit
def _gaussian(u):
    return tl.exp2(u * u * (-LOG2_E / 2))


@triton.jit
def dog(u):
    return -u * _gaussian(u), (u * u - 1) * _gaussian(u)


@triton.jit
def mexican_hat(u):
    envelope = _gaussian(u) * HAT_HEIGHT
    return (u * u - 1) * envelope, u * (3 - u * u) * envelope


@triton.jit
def morlet(u):
    sine, cosine = sin_cos_pi(u * (5 / PI))
    return cosine * _gaussian(u), -(5 * sine + u * cosine) * _gaussian(u)


@triton.jit
def shannon(u):
    sine, cosine = sin_cos_pi(u * (1 / PI))
    near, inverse = tl.abs(u) < 1, 1 / u  # near 0 the quotient's slope cancels
    value = tl.where(near, sinc_series(u * u, 0), sine * inverse)
    return value, tl.where(near, u * sinc_series(u * u, 1), (cosine - value) * inverse)


@triton.jit
def meyer(u):
    t = relu(2 * tl.abs(u) - 1)
    # The fade's polynomial, about its middle, where it does not cancel.
    v, bell = t - 0.5, t * (1 - t)
    fade = 0.5 + v * (1 + bell * (2 + bell * (6 + 20 * bell)))
    sine, cosine = sin_cos_pi(tl.abs(u))
    fade_sine, fade_cosine = sin_cos_pi(fade / 2)
    slope = (cosine * fade_cosine - sine * fade_sine * 140 * bell * bell * bell) * PI
    return sine * fade_cosine, tl.where(u == 0, 0.0, tl.where(u < 0, -slope, slope))


FORMULAS = {"dog": dog, "mexican_hat": mexican_hat, "morlet": morlet, "shannon": shannon, "meyer": meyer}
HEAVY = ("morlet", "shannon", "meyer")  # long formulas, which gain nothing from unrolling

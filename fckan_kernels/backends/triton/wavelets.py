# mypy: allow-untyped-defs, disable-error-code="assignment"
"""Each wavelet as one formula: its derivative `N` at `u`. Two orders share their common terms."""

import math

import triton
import triton.language as tl

from .elementary import LOG2_E, PI, cosine_derivative, hermite, leibniz, relu, sin_cos_pi, sinc_series

HAT_HEIGHT = tl.constexpr(2 / (math.sqrt(3) * math.pi**0.25))


@triton.jit
def _gaussian(u):
    return tl.exp2(u * u * (-LOG2_E / 2))


@triton.jit
def _wave(half_turns, RATE: tl.constexpr, FIRST: tl.constexpr, N: tl.constexpr):
    """The derivatives up to `N` of a cosine (`FIRST` is 0) or a sine (3) whose angle grows at `RATE`."""
    sine, cosine = sin_cos_pi(half_turns)
    derivatives = ()
    for k in tl.static_range(N + 1):
        derivatives += (cosine_derivative(sine, cosine, FIRST + k) * RATE**k,)
    return derivatives


@triton.jit
def dog(u, N: tl.constexpr):
    return hermite(u, N + 1, 1) * _gaussian(u)


@triton.jit
def mexican_hat(u, N: tl.constexpr):
    return hermite(u, N + 2, 1) * (_gaussian(u) * HAT_HEIGHT)


@triton.jit
def morlet(u, N: tl.constexpr):
    envelope = ()
    for k in tl.static_range(N + 1):
        envelope += (hermite(u, k, 1),)
    return leibniz(_wave(u * (5 / PI), 5, 0, N), envelope, N) * _gaussian(u)


@triton.jit
def shannon(u, N: tl.constexpr):
    sine, inverse = _wave(u * (1 / PI), 1, 3, N), 1 / u
    quotient = sine[0] * inverse
    for k in tl.static_range(1, N + 1):
        quotient = (sine[k] - k * quotient) * inverse
    series = sinc_series(u * u, N)  # near 0 the quotient's derivatives lose their digits
    return tl.where(tl.abs(u) < (3 if N > 1 else 1), series * u if N % 2 else series, quotient)


@triton.jit
def meyer(u, N: tl.constexpr):
    t = relu(2 * tl.abs(u) - 1)
    # The fade's polynomial is expanded about its middle, where its terms do not cancel.
    v, bell = t - 0.5, t * (1 - t)
    sine, cosine = sin_cos_pi(0.25 + v / 2 * (1 + bell * (2 + bell * (6 + 20 * bell))))
    # `rates` are the first five derivatives of the fade's angle by |u|.
    fading = (tl.abs(u) >= 0.5).to(u.dtype)
    rates = (
        bell * bell * bell * (140 * PI),
        bell * bell * v * (-1680 * PI),
        bell * (1 - 5 * bell) * (3360 * PI),
        fading * v * (1 - 10 * bell) * (-13440 * PI),
        fading * (5 * bell - 1) * (161280 * PI),
    )
    sines, cosines = (sine,), (cosine,)
    for k in tl.static_range(N):
        following = leibniz(rates, cosines, k)
        cosines += (-leibniz(rates, sines, k),)
        sines += (following,)
    value = leibniz(_wave(tl.abs(u), PI, 3, N), cosines, N)
    return tl.where(u == 0, 0.0, tl.where(u < 0, -value, value)) if N % 2 else value


FORMULAS = {"dog": dog, "mexican_hat": mexican_hat, "morlet": morlet, "shannon": shannon, "meyer": meyer}
HEAVY = ("morlet", "shannon", "meyer")  # long formulas, which gain nothing from unrolling

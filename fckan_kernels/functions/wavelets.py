"""The built-in wavelets."""

import math

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from .base import Wavelet
from .passes import square

GAUSSIAN_REACH = 12.0  # exp(-12² / 2) is 5e-32


def _window(squared: Tensor) -> Tensor:
    return torch.exp(squared * -0.5)


class DoG(Wavelet, built_in="dog"):
    """The derivative of a Gaussian, `-u · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        return -u * _window(square(u))


class MexicanHat(Wavelet, built_in="mexican_hat"):
    """`2 / (√3 · π^¼) · (u² - 1) · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        squared = square(u)
        return 2 / (math.sqrt(3) * math.pi**0.25) * (squared - 1) * _window(squared)


class Morlet(Wavelet, built_in="morlet"):
    """`cos(5u) · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        return torch.cos(5 * u) * _window(square(u))


class Shannon(Wavelet, built_in="shannon"):
    """`sin(u) / u`."""

    reach = math.pi * 2**18  # a zero of the curve, which stays below 1.3e-6 from there on

    def formula(self, u: Tensor) -> Tensor:
        # Near 0 the quotient's derivatives cancel catastrophically, so its Taylor series is used for |u| < 1.
        # The result is the product of both. There the quotient is held at sin(1); elsewhere the series, which
        # is divided by sin(1), is held at 1.
        near, far = square(hardtanh(u, -1, 1)), torch.where(u.detach().abs() < 1, 1, u)
        degrees = range(10 if u.dtype == torch.float64 else 6, -1, -1)
        series, *rest = (u.new_full((), (-1) ** n / math.factorial(2 * n + 1) / math.sin(1)) for n in degrees)
        for coefficient in rest:
            series = torch.addcmul(coefficient, series, near)
        return series * torch.sin(far) / far


class Meyer(Wavelet, built_in="meyer"):
    """Wav-KAN's Meyer wavelet: `sin(π|u|)`, faded out between `|u| = ½` and 1."""

    reach = 1.0

    def formula(self, u: Tensor) -> Tensor:
        size = u.abs()
        t = (2 * size - 1).relu()
        fade = square(square(t)) * (35 + t * (-84 + t * (70 - 20 * t)))
        return torch.sin(math.pi * size) * torch.cos(math.pi / 2 * fade)

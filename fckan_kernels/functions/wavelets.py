"""The built-in wavelets."""

import math
from typing import Any

import torch
from torch import Tensor

from .base import Wavelet

GAUSSIAN_REACH = 12.0  # exp(-12² / 2) is 5e-32


def _window(square: Tensor) -> Tensor:
    return torch.exp(square * -0.5)


class DoG(Wavelet, built_in="dog"):
    """The derivative of a Gaussian, `-u · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        return -u * _window(u * u)


class MexicanHat(Wavelet, built_in="mexican_hat"):
    """`2 / (√3 · π^¼) · (u² - 1) · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        square = u * u
        return 2 / (math.sqrt(3) * math.pi**0.25) * (square - 1) * _window(square)


class Morlet(Wavelet, built_in="morlet"):
    """`cos(5u) · exp(-u² / 2)`."""

    reach = GAUSSIAN_REACH

    def formula(self, u: Tensor) -> Tensor:
        return torch.cos(5 * u) * _window(u * u)


class Shannon(Wavelet, built_in="shannon"):
    """`sin(u) / u`."""

    reach = math.pi * 2**18  # a zero of the curve, which stays below 1.3e-6 from there on

    def formula(self, u: Tensor) -> Tensor:
        # Near 0 the quotient's derivatives cancel catastrophically, so its Taylor series stands in.
        near = u.abs() < 1
        square, far = torch.where(near, u, 0) ** 2, torch.where(near, 1, u)
        series: Any = 0
        for n in range(10 if u.dtype == torch.float64 else 6, -1, -1):
            series = series * square + (-1) ** n / math.factorial(2 * n + 1)
        return torch.where(near, series, torch.sin(far) / far)


class Meyer(Wavelet, built_in="meyer"):
    """Wav-KAN's Meyer wavelet: `sin(π|u|)`, faded out between `|u| = ½` and 1."""

    reach = 1.0

    def formula(self, u: Tensor) -> Tensor:
        size = u.abs()
        t = (2 * size - 1).relu()
        fade = (t * t) ** 2 * (35 + t * (-84 + t * (70 - 20 * t)))
        return torch.sin(math.pi * size) * torch.cos(math.pi / 2 * fade)

"""Bases that need no grid: polynomials, Fourier series and the single curves `base`, `gelu` and `linear`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from ..limits import MAX_DEGREE, whole_number
from .base import Basis, Function

GELU_REACH = 10.0  # past this, `erf` is ±1 even in float64


class SiLU(Basis, built_in="base"):
    """`silu(x)`. Its weight is `[in, out]`."""

    coefficients = 1

    def formula(self, x: Tensor) -> Tensor:
        return (x * torch.sigmoid(x))[..., None]


class GELU(Basis, built_in="gelu"):
    """`x · Φ(x)`, the exact GELU of `nn.GELU()`. Its weight is `[in, out]`."""

    coefficients = 1
    base_name = "gelu"

    def formula(self, x: Tensor) -> Tensor:
        # PyTorch's own `gelu` has NaN derivatives where the square of `x` overflows.
        return (x * (0.5 + 0.5 * torch.erf(hardtanh(x, -GELU_REACH, GELU_REACH) * math.sqrt(0.5))))[..., None]


BASE_CURVES: dict[str, Basis] = {"base": SiLU(), "gelu": GELU()}
"""The curves that a base weight may multiply, by name."""


def is_base_curve(function: Function) -> bool:
    return function.built_in and function.name in BASE_CURVES


class Linear(Basis, built_in="linear"):
    """`x` itself, which makes a block an ordinary linear layer. Its weight is `[in, out]`."""

    coefficients = 1

    def formula(self, x: Tensor) -> Tensor:
        return x[..., None]


def is_single_curve(function: Function) -> bool:
    """Whether `function` is `base`, `gelu` or `linear`, whose weight only scales one fixed curve."""
    return is_base_curve(function) or type(function) is Linear


class Polynomial(Basis):
    """Polynomials of `tanh(x)` up to `degree`, from a three-term recurrence that starts with 1 and t."""

    def __init__(self, degree: int = 4) -> None:
        self.degree = whole_number("degree", degree, 1, MAX_DEGREE)
        self.coefficients = self.degree + 1

    def settings(self) -> dict[str, Any]:
        return {"degree": self.degree}

    def following(self, n: int, t: Tensor, current: Tensor, previous: Tensor) -> Tensor:
        """Polynomial `n + 1`, from polynomials `n` and `n - 1`."""
        raise NotImplementedError

    def formula(self, x: Tensor) -> Tensor:
        t = torch.tanh(x)
        values = [torch.ones_like(t), t]
        for n in range(1, self.degree):
            values.append(self.following(n, t, values[n], values[n - 1]))
        return torch.stack(values, dim=-1)


class Chebyshev(Polynomial, built_in="chebyshev"):
    """`T_g(tanh x)` for `g = 0 … degree`."""

    def following(self, n: int, t: Tensor, current: Tensor, previous: Tensor) -> Tensor:
        return 2 * t * current - previous


class Legendre(Polynomial, built_in="legendre"):
    """`P_g(tanh x)` for `g = 0 … degree`."""

    def following(self, n: int, t: Tensor, current: Tensor, previous: Tensor) -> Tensor:
        return ((2 * n + 1) * t * current - n * previous) / (n + 1)


class Fourier(Basis, built_in="fourier"):
    """`cos x, sin x, cos 2x, sin 2x, …` up to `frequencies`."""

    def __init__(self, frequencies: int = 4) -> None:
        self.frequencies = whole_number("frequencies", frequencies, 1, MAX_DEGREE)
        self.coefficients = 2 * self.frequencies

    def settings(self) -> dict[str, Any]:
        return {"frequencies": self.frequencies}

    def formula(self, x: Tensor) -> Tensor:
        angles = x[..., None] * torch.arange(1, self.frequencies + 1, device=x.device)
        return torch.stack([angles.cos(), angles.sin()], dim=-1).reshape(*x.shape, self.coefficients)

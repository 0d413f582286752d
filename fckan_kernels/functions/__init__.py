"""What an edge computes: each function's settings and its formula in plain PyTorch."""

from .base import BUILT_IN, Basis, Function, Wavelet
from .grid_basis import GridBasis
from .lookup import resolve
from .radial import RBF, RSWAF, RadialBasis
from .series import GELU, Chebyshev, Fourier, Legendre, Linear, Polynomial, SiLU
from .splines import BSpline, LocalBasis, ReLUBump
from .wavelets import DoG, MexicanHat, Meyer, Morlet, Shannon

__all__ = [
    "BUILT_IN",
    "GELU",
    "RBF",
    "RSWAF",
    "BSpline",
    "Basis",
    "Chebyshev",
    "DoG",
    "Fourier",
    "Function",
    "GridBasis",
    "Legendre",
    "Linear",
    "LocalBasis",
    "MexicanHat",
    "Meyer",
    "Morlet",
    "Polynomial",
    "RadialBasis",
    "ReLUBump",
    "Shannon",
    "SiLU",
    "Wavelet",
    "resolve",
]

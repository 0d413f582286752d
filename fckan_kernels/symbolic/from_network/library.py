"""The shapes that are tried on an edge, and where the search for each one's numbers starts."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy import S, asin, atan, atanh, cos, cosh, exp, log, sin, sqrt, tan, tanh

u, p = sympy.symbols("u p")
EVERYWHERE, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (-1.0, 1.0)


@dataclass(frozen=True)
class Shape:
    """`c · form(u)` plus a polynomial of `degree`, where `u = a·t + b` and `t` spans [-1, 1] over the data.

    `starts` holds rows of `(a, b, p)` to search from; a column that never varies is not fitted either.
    """

    name: str
    complexity: float
    form: sympy.Expr
    values: Callable[[Any, Any], Any]
    starts: np.ndarray
    domain: tuple[float, float]
    degree: int = 0
    exponential: bool = False
    """Whether `t` is first bent by `exp(p·t)`, and brought back to [-1, 1]."""


def _grid(a: Any, b: Any, exponent: Any = 1.0) -> np.ndarray:
    return np.stack(np.meshgrid(a, b, exponent), axis=-1).reshape(-1, 3).astype(float)


def _signed(values: Any) -> np.ndarray:
    return np.concatenate([values, -values])


def _centred(rates: Any, centres: int = 19) -> np.ndarray:
    """Starts that put the shape's centre at each of many places in and near the data."""
    starts = _grid(rates, np.linspace(-1.5, 1.5, centres))
    starts[:, 1] *= starts[:, 0]
    return starts


def _within(low: float, high: float) -> np.ndarray:
    """Starts that map the data onto many parts of the interval, most of them near its ends."""
    ends = low + (high - low) * (1 + np.tanh(np.linspace(-3, 3, 17))) / 2
    first, last = (ends[k] for k in np.triu_indices(len(ends), 1))
    return np.stack([(last - first) / 2, (last + first) / 2, np.ones_like(first)], axis=1)


_RATES = np.geomspace(0.4, 16, 9)
_NEAR_ZERO = _signed(np.tanh(np.linspace(0.1, 4.5, 12)))  # u = 1 + a·t, whose zero is just outside the data
_SHIFTS = _grid(1, np.sinh(np.linspace(-3.5, 3.5, 29)))
_POLES, _FEATURES = _grid(_NEAR_ZERO, 1), _centred(_RATES)
_WAVES = _grid(np.arange(0.6, 32, 0.8), np.arange(6) * math.pi / 6)
_QUARTER = math.pi / 2


def _shape(complexity: float, form: sympy.Expr, starts: np.ndarray, domain: Any = EVERYWHERE) -> Shape:
    return Shape(str(form), complexity, form, sympy.lambdify((u, p), form, "numpy"), starts, domain)


_CURVED = [
    _shape(3, exp(u), _grid(_signed(np.geomspace(0.1, 12, 12)), 0)),
    _shape(3, log(u), _POLES, POSITIVE),
    _shape(3, sqrt(u), _POLES, POSITIVE),
    _shape(3, 1 / u, _POLES, POSITIVE),
    _shape(3, u**3, _SHIFTS),
    _shape(3, sympy.Abs(u), _SHIFTS),
    _shape(3.5, u**-2, _POLES, POSITIVE),
    _shape(3.5, 1 / sqrt(u), _POLES, POSITIVE),
    _shape(3.5, u**4, _SHIFTS),
    _shape(4, sin(u), _WAVES),
    _shape(4.5, tanh(u), _FEATURES),
    _shape(4.5, exp(-(u**2)), _FEATURES),
    _shape(5, u**p, _grid(_NEAR_ZERO, 1, [-4, -3, -1.5, -0.7, 0.3, 0.7, 1.5, 2.5, 5]), POSITIVE),
    _shape(5, 1 / (1 + u**2), _FEATURES),
    _shape(5, atan(u), _FEATURES),
    _shape(5, tan(u), _within(-_QUARTER, _QUARTER), (-_QUARTER, _QUARTER)),
    _shape(5, asin(u), _within(*UNIT), UNIT),
    _shape(5, atanh(u), _within(*UNIT), UNIT),
    _shape(5, cosh(u), _centred(_RATES[:7])),
]
_COMPOSED = [
    _shape(5.5, sqrt(1 + u**2), _FEATURES),
    _shape(5.5, sqrt(1 - u**2), _within(*UNIT), UNIT),
    _shape(5.5, 1 / sqrt(1 - u**2), _within(*UNIT), UNIT),
    _shape(5.5, u / (1 + exp(-u)), _centred(_signed(_RATES[:7]), 13)),
    _shape(5.5, u * exp(-(u**2)), _FEATURES),
    _shape(5.5, u * log(u), _POLES, POSITIVE),
    # A network writes a product as the exponential of a sum, in which these logarithms are its factors.
    _shape(6, log(1 + u**2), _FEATURES),
    _shape(6, log(1 - u**2), _within(*UNIT), UNIT),
    _shape(6, log(sin(u)), _within(0, math.pi), (0, math.pi)),
    _shape(6, log(1 + exp(u)), _centred(_signed(_RATES[:7]), 13)),
    # The wavelets, whose edges are already elementary.
    _shape(6, sin(u) / u, _centred(_RATES, 18)),
    _shape(6.5, (u**2 - 1) * exp(-(u**2) / 2), _FEATURES),
    _shape(7, cos(5 * u) * exp(-(u**2) / 2), _centred(np.geomspace(0.3, 6, 14), 41)),
]


def _plus(shape: Shape, degree: int) -> Shape:
    name = f"{shape.name} plus a {'line' if degree == 1 else 'parabola'}"
    return dataclasses.replace(shape, name=name, complexity=shape.complexity + 2 * degree, degree=degree)


def _of_exponential(shape: Shape, sign: int) -> Shape:
    """`shape` of an exponential. After a sum of logarithms, that is a function of a product."""
    slow = shape.starts[abs(shape.starts[:, 0]) < 8]
    starts = np.concatenate([slow * [1, 1, sign * rate] for rate in (0.5, 1.1, 1.9, 3)])
    name, complexity = f"{shape.name} of an exponential", max(shape.complexity, 3) + 3
    return dataclasses.replace(shape, name=name, complexity=complexity, starts=starts, exponential=True)


_SQUARE = _shape(2, u**2, _SHIFTS)
_OUTER_FORMS = (exp(u), log(u), sqrt(u), 1 / u, 1 / sqrt(u), sin(u), tanh(u), asin(u), atan(u))
_OUTERMOST = [_SQUARE, *(shape for shape in _CURVED if shape.form in _OUTER_FORMS)]
_NOTHING = _shape(0, S.Zero, _grid(1, 0))
LIBRARY = sorted(
    [
        dataclasses.replace(_NOTHING, name="a constant"),
        dataclasses.replace(_NOTHING, name="a line", complexity=1, degree=1),
        _SQUARE,
        *_CURVED,
        *_COMPOSED,
        *(_plus(shape, 1) for shape in _CURVED if shape.complexity <= 4.5),
        # Rising and falling exponentials are searched apart: no descent leads from one to the other.
        *(_of_exponential(shape, sign) for shape in _OUTERMOST for sign in (1, -1)),
        _plus(_shape(3, u**4, _SHIFTS), 2),  # any quartic, as u**3 plus a line is any cubic
    ],
    key=lambda shape: shape.complexity,
)

"""The elementary functions of fixed edges and of formulas, each in PyTorch, NumPy, sympy and C."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (-1.0, 1.0)
MAX_EXPONENT = 100


@dataclass(frozen=True)
class Elementary:
    """A function of one variable. Outside `domain` it is constant, so training never turns a model to NaN."""

    name: str
    formula: Callable[[Tensor], Tensor]
    sympy: Callable[[Any, Any], Any]
    """From the `sympy` module and an expression to the function of it."""
    c: str
    """An expression in `{u}`. `{f}` is the suffix of `math.h`'s functions and of literals."""
    numpy: Callable[[Any], Any]
    """Unlike a call of the entry itself, it gives NaN outside `domain`."""
    derivative: Callable[[Any, Any], Any]
    """In NumPy, from the argument and the function's value there."""
    domain: tuple[float, float] = REAL
    outside: tuple[float, float] = (0.0, 0.0)
    """The values below and above `domain`: its limits at the ends, or 0 where they are infinite."""
    exponent: float | None = None
    """`p`, if this is `u ** p`."""

    def _ends(self) -> list[tuple[float, float, bool]]:
        ends = zip(self.domain, self.outside, (True, False), strict=True)
        return [(end, value, lower) for end, value, lower in ends if math.isfinite(end)]

    def __call__(self, u: Tensor) -> Tensor:
        beyond = [(u <= end if lower else u >= end, value) for end, value, lower in self._ends()]
        for where, _ in beyond:  # selecting before the formula too keeps its derivatives finite
            u = torch.where(where, 0.5, u)
        y = self.formula(u)
        for where, value in beyond:
            y = torch.where(where, value, y)
        return y

    def in_sympy(self, u: Any) -> Any:
        """This function of a sympy expression, inside its domain."""
        import sympy

        return self.sympy(sympy, u)

    def in_c(self, u: str, suffix: str = "f") -> str:
        """A C99 expression of the variable named `u`, in `float`, or in `double` with no `suffix`."""
        text = self.c.format(u=u, f=suffix)
        for end, value, lower in self._ends():
            text = f"{u} {'<=' if lower else '>='} {end!r}{suffix} ? {value!r}{suffix} : ({text})"
        return f"({text})"


def _named(name: str, derivative: Any, in_sympy: str = "", in_c: str = "", **domain: Any) -> Elementary:
    """A function that the libraries have, under PyTorch's `name` unless told otherwise."""
    in_sympy = in_sympy or name
    return Elementary(
        name,
        getattr(torch, name),
        lambda sympy, u: getattr(sympy, in_sympy)(u),
        f"{in_c or in_sympy}{{f}}({{u}})",
        np.vectorize(math.erf, otypes=[float]) if name == "erf" else getattr(np, name),
        derivative,
        **domain,
    )


_POWER_NAMES = {1.0: "identity", 2.0: "square", 3.0: "cube", 0.5: "sqrt", -1.0: "reciprocal", -0.5: "rsqrt"}


@functools.lru_cache(maxsize=256)
def power(exponent: float) -> Elementary:
    """`u ** exponent`, named as `x^2.5` is. Unless the exponent is whole, `u` has to be positive."""
    p = float(exponent)
    if not 0 < abs(p) <= MAX_EXPONENT:
        raise ValueError(f"expected an exponent other than 0, within ±{MAX_EXPONENT}, got {exponent!r}")
    whole = p.is_integer()
    plain = int(p) if whole else p

    def in_sympy(sympy: Any, u: Any) -> Any:
        fraction = sympy.Rational(p).limit_denominator(12)
        return u ** (fraction if float(fraction) == p else p)

    c = {1.0: "{u}", 2.0: "{u} * {u}", 0.5: "sqrt{f}({u})", -1.0: "1 / {u}"}.get(p)
    return Elementary(
        _POWER_NAMES.get(p, f"x^{plain!r}"),
        lambda u: u**plain,
        in_sympy,
        c or f"pow{{f}}({{u}}, {p!r}{{f}})",
        (lambda u: u) if p == 1 else (lambda u: u**p),
        (lambda u, y: 1.0) if p == 1 else (lambda u, y: p * u ** (p - 1)),
        REAL if whole else POSITIVE,
        exponent=p,
    )


_QUARTER_TURN = math.pi / 2
ELEMENTARY = {
    each.name: each
    for each in (
        *map(power, _POWER_NAMES),
        _named("exp", lambda u, y: y),
        _named("log", lambda u, y: 1 / u, domain=POSITIVE),
        _named("abs", lambda u, y: np.sign(u), "Abs", "fabs"),
        _named("sin", lambda u, y: np.cos(u)),
        _named("cos", lambda u, y: -np.sin(u)),
        _named("tan", lambda u, y: 1 + y * y),
        _named("sinh", lambda u, y: np.cosh(u)),
        _named("cosh", lambda u, y: np.sinh(u)),
        _named("tanh", lambda u, y: 1 - y * y),
        _named("erf", lambda u, y: 2 / math.sqrt(math.pi) * np.exp(-u * u)),
        _named(
            "arcsin", lambda u, y: 1 / np.cos(y), "asin", domain=UNIT, outside=(-_QUARTER_TURN, _QUARTER_TURN)
        ),
        _named("arccos", lambda u, y: -1 / np.sin(y), "acos", domain=UNIT, outside=(math.pi, 0.0)),
        _named("arctan", lambda u, y: 1 / (1 + u * u), "atan"),
        _named("arcsinh", lambda u, y: 1 / np.cosh(y), "asinh"),
        _named("arctanh", lambda u, y: 1 / (1 - u * u), "atanh", domain=UNIT),
        Elementary(
            "sigmoid",
            torch.sigmoid,
            lambda s, u: 1 / (1 + s.exp(-u)),
            "1 / (1 + exp{f}(-{u}))",
            lambda u: 1 / (1 + np.exp(-u)),
            lambda u, y: y * (1 - y),
        ),
        Elementary(
            "gaussian",
            lambda u: torch.exp(-u * u),
            lambda s, u: s.exp(-(u**2)),
            "exp{f}(-{u} * {u})",
            lambda u: np.exp(-u * u),
            lambda u, y: -2 * u * y,
        ),
    )
}
# pykan's names, and those of sympy and C.
_ALIASES = {
    "x": "identity",
    "linear": "identity",
    "ln": "log",
    "Abs": "abs",
    "1/x": "reciprocal",
    "1/sqrt(x)": "rsqrt",
    **{name.replace("arc", "a"): name for name in ELEMENTARY if name.startswith("arc")},
}
_POWER = re.compile(r"(1/)?x(?:\^|\*\*)(-?\d+(?:\.\d+)?(?:e-?\d+)?)")


def elementary(name: str) -> Elementary:
    """The entry of `ELEMENTARY` for `name`, or a power written as `x^4`, `x^-1.5` or `1/x^2`."""
    if isinstance(name, str):
        if (known := _ALIASES.get(name, name)) in ELEMENTARY:
            return ELEMENTARY[known]
        if match := _POWER.fullmatch(name):
            return power(float(match[2]) * (-1 if match[1] else 1))
    raise ValueError(f"expected a function among {', '.join(ELEMENTARY)}, or a power as 'x^4', got {name!r}")

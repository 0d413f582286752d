"""Making a polished formula readable, as far as the data allows: 0.9999 becomes 1, and 3.1416 becomes π."""

import math
from collections.abc import Iterator

import numpy as np
import sympy

from ..expressions.normal_form import multiplied_out, normal_form
from ..expressions.program import Array, Program, apply, finish
from .polish import Target

# Each exact constant is tried with all the others polished again, which only a short formula repays.
MAX_CONSTANTS = 60
MAX_EXPANDED = 40
# The explainable part of the squared error may grow by these factors, for one constant and for all.
ONE_GROWTH, ALL_GROWTH = 1.3, 2.0
# The squared error that float32 data has anyway.
ROUNDING = 1e-12
# Each unit's multiples below a limit, if this near to a constant as a share of it; plainest first.
_HALF = sympy.S.Half
UNITS = [
    (sympy.S.One, 1000, 0.05),
    (_HALF, 10, 0.02),
    (sympy.pi / 2, 13, 0.003),
    (_HALF / 2, 2, 0.003),
    (sympy.Rational(1, 3), 2, 0.003),
]
_SIZES = [float(unit) for unit, *_ in UNITS]


def _exact_values(value: float, doubt: float) -> Iterator[tuple[int, sympy.Expr]]:
    """What `value` may stand for. With too much `doubt` in it, an exact value would only be luck."""
    yield 0, sympy.S.Zero
    for rank, ((unit, limit, near), size) in enumerate(zip(UNITS, _SIZES, strict=True), 1):
        if (
            abs(value) < limit
            and doubt < 10 * near
            and abs(round(value / size) * size - value) < near * abs(value)
        ):
            yield rank, round(value / size) * unit


class Tidier:
    """Simplifies formulas whose polished error on `target` is `error`."""

    def __init__(self, target: Target, error: float, tolerance: float) -> None:
        self.target, self.noise = target, target.unexplainable(error)
        # A formula that is already off by more than the tolerance has almost nothing to give.
        self.ceiling = min(self._grown(error, ALL_GROWTH), max(1.02 * error, self.noise + tolerance**2))

    def _grown(self, error: float, factor: float) -> float:
        return error + (factor - 1) * max(error - self.noise, 0) + ROUNDING

    def _snap_one(self, program: Program, constants: Array, free: Array, tried: set) -> tuple | None:
        """The first constant that can be exact: its index, its value, and all the constants after that."""
        error, _, curvature, _ = self.target.linearize(program, constants, free)
        allowed, indices = min(self._grown(error, ONE_GROWTH), self.ceiling), np.flatnonzero(free)
        if not curvature.isfinite().all():
            return None
        sizes = np.sqrt(curvature.diagonal().numpy()).clip(1e-140)
        scales = np.outer(sizes, sizes)
        covariance = np.linalg.inv(curvature.numpy() / scales + 1e-13 * np.eye(len(sizes))) / scales
        # What fixing a constant costs once the others have made up for it, were the formula linear in them.
        options = [
            (rank, (constants[k] - float(value)) ** 2 / abs(covariance[j, j]), j, value)
            for j, k in enumerate(indices)
            for rank, value in _exact_values(
                constants[k], math.sqrt(abs(covariance[j, j] * (allowed - error)))
            )
            if (k, value) not in tried
        ]
        for _, cost, j, value in sorted(options, key=lambda option: option[:3]):
            if cost > 4 * (allowed - error):
                continue
            k, plain, compensated, others = indices[j], constants.copy(), constants.copy(), free.copy()
            tried.add((k, value))
            compensated[free] += covariance[j] / covariance[j, j] * (float(value) - constants[k])
            plain[k] = compensated[k] = float(value)
            others[k] = False
            start = min(plain, compensated, key=lambda each: self.target.error(program, each))
            polished, after = self.target.polish(program, 10, start, others)
            if after <= allowed:
                return k, value, polished
        return None

    def snap(self, expressions: list[sympy.Expr]) -> list[sympy.Expr]:
        """`expressions` with every constant that can be exact made so, and the rest polished."""
        for _ in range(4):  # an exact constant may let terms merge, and leave new ones to try
            program = Program(normal_form(expressions))
            constants, error = self.target.polish(program, 10)
            if error > self.ceiling:
                break
            free, exact, tried = np.ones(len(constants), dtype=bool), {}, set()  # type: ignore[var-annotated]
            while free.any() and (found := self._snap_one(program, constants, free, tried)):
                k, exact[k], constants = found
                free[k] = False
            expressions = program.rebuild([exact.get(k, value) for k, value in enumerate(constants.tolist())])
            if not exact:
                break
        return expressions

    def shorten(self, program: Program, constants: Array) -> list[float]:
        """The constants with as few digits as keep their error."""
        allowed = self._grown(self.target.error(program, constants), 1.02) - 0.99 * ROUNDING
        for digits in range(3, 18):
            rounded = np.array([float(f"{value:.{digits}g}") for value in constants])
            if self.target.error(program, rounded) <= allowed:
                break
        return rounded.tolist()


@np.errstate(all="ignore")
def tidy(expressions: list[sympy.Expr], target: Target, tolerance: float) -> list[sympy.Expr]:
    """The expressions with their constants polished on `target`, and then made as plain as it allows."""
    program = Program(expressions)
    short = len(program.constants) <= MAX_CONSTANTS
    constants, error = target.polish(program, 100 if short else 12)
    tidier = Tidier(target, error, tolerance)
    if short and math.isfinite(error):
        expressions = tidier.snap(program.rebuild(constants.tolist()))
        # A network writes x·y as a difference of squares, which only multiplying out reveals.
        if sympy.count_ops(expressions) <= MAX_EXPANDED:
            expanded = list(map(multiplied_out, expressions))
            if expanded != expressions and len(Program(expanded).constants) <= MAX_CONSTANTS:
                expressions = min(expressions, tidier.snap(expanded), key=sympy.count_ops)
        program = Program(expressions)
        constants = program.constants
    return program.rebuild(tidier.shorten(program, constants), apply if short else finish)

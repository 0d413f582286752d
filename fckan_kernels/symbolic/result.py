"""What `formula` returns."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..training.arguments import as_rows
from ..training.least_squares.squared_error import CHUNK_ELEMENTS

if TYPE_CHECKING:
    import sympy


def spreads(values: np.ndarray) -> np.ndarray:
    """What the errors of `[outputs, rows]` are a share of: the standard deviation, unless it is constant."""
    deviations, sizes = values.std(1), abs(values).max(1)
    return np.where(deviations > 1e-12 * sizes, deviations, np.where(sizes > 0, sizes, 1))


class FormulaWarning(UserWarning):
    """Some edge fits no function of the library, and the formula is the worse for it."""


class Misfit(NamedTuple):
    """An edge that fits nothing. `error` is what its `nearest` costs, as a share of the output's spread."""

    edge: str
    nearest: str
    error: float

    def __str__(self) -> str:
        return f"{self.edge} fits nothing; the nearest, {self.nearest}, is off by {self.error:.1%}"


class Formulas(list["sympy.Expr"]):
    """One sympy expression for each output. Printing it shows the errors too.

    Attributes:
        symbols: The symbol of each input.
        rmse: Each expression's root mean square error on all the rows, against `y` or else the model.
        relative_error: `rmse` as a share of that output's standard deviation.
        unfitted: The edges that fit no function of the library.
    """

    symbols: list["sympy.Symbol"]
    rmse: list[float]
    relative_error: list[float]
    unfitted: list[Misfit]

    def evaluate(self, x: Any) -> np.ndarray:
        """`[rows, in]` to `[rows, out]`, in float64 and in the formulas' own units."""
        from .program import Program

        program = Program(self)
        # A program holds every step's values at once.
        chunks = (
            as_rows(x, "x", len(self.symbols)).cpu().split(max(256, CHUNK_ELEMENTS // len(program.steps)))
        )
        return np.concatenate(
            [program(dict(zip(self.symbols, rows.numpy().T, strict=True))).T for rows in chunks]
        )

    def warn_of_misfits(self, tolerance: float) -> None:
        """Name the worst of the `unfitted` edges, unless polishing brought the error within `tolerance`."""
        if self.unfitted and not all(share <= tolerance for share in self.relative_error):
            warnings.warn("; ".join(self._misfit_lines()), FormulaWarning, stacklevel=4)  # past a decorator

    def _misfit_lines(self) -> list[str]:
        more = len(self.unfitted) - 3
        return [*map(str, self.unfitted[:3]), *([f"{more} more are in .unfitted"] if more > 0 else [])]

    def __str__(self) -> str:
        lines = [
            f"{expression}    (RMSE {rmse:.2g}, {100 * share:.2g} % of the spread)"
            for expression, rmse, share in zip(self, self.rmse, self.relative_error, strict=True)
        ]
        return "\n".join([*lines, *self._misfit_lines()])

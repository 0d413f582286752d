"""What `formula` and `discover` return."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..tables.columns import Column, as_frame, listed, read_columns, variables
from ..training.arguments import as_rows
from ..training.least_squares.squared_error import CHUNK_ELEMENTS

if TYPE_CHECKING:
    import sympy

# A column this many standard deviations from 0, such as a date, stays `(t - origin)`: multiplied out, its
# constants would cancel or overflow.
FAR = 100


def origin(column: np.ndarray) -> float:
    """A round number near a column that is far from 0, and otherwise 0."""
    mean, deviation = float(column.mean()), float(column.std())
    return round(mean, -math.floor(math.log10(deviation)) - 1) if 0 < FAR * deviation < abs(mean) else 0.0


def shifts(origins: Mapping["sympy.Symbol", float]) -> dict["sympy.Symbol", "sympy.Expr"]:
    """`symbol - origin` for each symbol that has an origin."""
    return {symbol: symbol - (int(at) if at.is_integer() else at) for symbol, at in origins.items() if at}


def spreads(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """What the errors of `[outputs, rows]` are a share of: the standard deviation, unless it is constant."""
    sizes = abs(values).max(1)
    sizes = np.where(sizes > 0, sizes, 1)
    shares = values / sizes[:, None]  # the squares of the values themselves could underflow
    centred = shares - np.average(shares, 1, weights, keepdims=True)
    deviations = np.sqrt(np.average(centred**2, 1, weights))
    return sizes * np.where(deviations > 1e-12, deviations, 1)


def check_tolerance(tolerance: float) -> None:
    if not 0 < tolerance < math.inf:
        raise ValueError(f"expected a positive, finite tolerance, got {tolerance!r}")


def frame_names(table: Any) -> list[str] | None:
    """The names of a DataFrame's columns, if it is one and they are text."""
    names = list(getattr(table, "columns", [0]))
    return names if all(isinstance(name, str) for name in names) else None


class FormulaWarning(UserWarning):
    """A formula only approximates the data, or a network in which some edge fits no function."""


class Misfit(NamedTuple):
    """An edge that fits nothing. `error` is what its `nearest` costs, as a share of the output's spread."""

    edge: str
    nearest: str
    error: float

    def __str__(self) -> str:
        return f"{self.edge} fits nothing; the nearest, {self.nearest}, is off by {self.error:.1%}"


class Candidate(NamedTuple):
    """The best formula of its `size`, in operations. Its errors are a share of the spread of its `output`."""

    expression: "sympy.Expr"
    size: int
    error: float
    held_out_error: float
    output: int

    def latex(self) -> str:
        from .expressions.printing import latex

        return latex(self.expression)

    def __str__(self) -> str:
        from .expressions.printing import text

        return (
            f"{text(self.expression)}    (size {self.size}, held-out error {_percent(self.held_out_error)})"
        )


class Constant(NamedTuple):
    """A fitted number in the formula of `output`. Its standard error takes the formula's form as given."""

    value: float
    standard_error: float
    output: int

    def __str__(self) -> str:
        return f"{self.value:.15g} ± {self.standard_error:.2g}"


def _percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.99 else 3}g} %"


class Formulas(list["sympy.Expr"]):
    """One sympy expression for each output. Printing it shows the errors too.

    Attributes:
        symbols: The symbol of each input.
        rmse: Each expression's root mean square error: from `discover` on held-out rows, and from `formula`
            on all the rows, against `y` or else the model.
        relative_error: `rmse` as a share of that output's standard deviation.
        held_out_error: The same share on rows that the formula was not fitted to. It is what is printed.
        unfitted: From `formula`, the edges that fit no function of the library.
        trusted, verdicts: From `discover`, whether each looks like the law, and why in words.
        candidates: From `discover`, the best formula of each size, by output and then by size.
        constants: From `discover`, the fitted numbers with their standard errors.
    """

    symbols: list["sympy.Symbol"]
    rmse: list[float]
    relative_error: list[float]
    unfitted: Sequence[Misfit] = ()
    candidates: Sequence[Candidate] = ()
    constants: Sequence[Constant] = ()
    verdicts: Sequence[str] = ()
    trusted: Sequence[bool] = ()
    columns: Sequence[Column] | None = None
    """How a table becomes the `symbols`, where it is more than numbers."""
    frame_names: Sequence[str] | None = None
    """The columns of the DataFrame that the formulas came from, which `names` may have renamed."""
    held_out_error: Sequence[float] = ()

    def _by_name(self, x: Any) -> Any:
        """A DataFrame's columns in our order. One that shares no name with ours is taken as it comes."""
        given = frame_names(x)
        ours = [each.name for each in self.columns or self.symbols]
        if given is None:
            return x
        for names in (self.frame_names, ours):
            if names and all(given.count(name) == 1 for name in names):
                return as_frame(x, "x")[list(names)]
        names = self.frame_names or ours
        if self.frame_names or set(given) & set(ours):
            missing = [name for name in names if given.count(name) != 1]
            raise ValueError(
                f"expected x to have one column each named {listed(missing)}, got {listed(given, 10)}"
            )
        return x

    def evaluate(self, x: Any) -> np.ndarray:
        """`[rows, in]` to `[rows, out]`, in float64 and in the formulas' own units.

        A DataFrame's columns are matched by name.
        """
        from .expressions.program import Program

        x = self._by_name(x)
        if self.columns is None or (np.ndim(x) > 2 and len(self.columns) == len(self.symbols)):
            table = as_rows(x, "x", len(self.symbols)).cpu().numpy()
        else:
            frame = as_frame(x, "x")
            frame = frame.T if np.ndim(x) == 1 and len(self.columns) > 1 else frame
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"expected x to have shape [rows, {len(self.columns)}], got {list(frame.shape)}"
                )
            table = variables(self.columns, read_columns(self.columns, frame))[1]
        program = Program(self)
        step = max(256, CHUNK_ELEMENTS // len(program.steps))  # a program holds every step's values at once
        chunks = (table[start : start + step].T for start in range(0, max(len(table), 1), step))
        return np.concatenate([program(dict(zip(self.symbols, rows, strict=True))).T for rows in chunks])

    def text(self) -> list[str]:
        """Each formula as text. A name such as `a-b` is in backticks, and a long formula names its parts."""
        from .expressions.printing import text

        return list(map(text, self))

    def latex(self) -> list[str]:
        """Each formula as LaTeX."""
        from .expressions.printing import latex

        return list(map(latex, self))

    def warn_of_misfits(self, tolerance: float) -> None:
        """Name the worst of the `unfitted` edges, unless polishing brought the error within `tolerance`."""
        if self.unfitted and not all(share <= tolerance for share in self.relative_error):
            warnings.warn("; ".join(self._misfit_lines()), FormulaWarning, stacklevel=4)  # past a decorator

    def warn_of_doubts(self) -> None:
        """Say why each formula that is not `trusted` is not."""
        lines = zip(self.text(), self.verdicts, self.trusted, strict=True)
        if doubts := [f"{text}: {verdict}" for text, verdict, trusted in lines if not trusted]:
            warnings.warn(" ".join(doubts), FormulaWarning, stacklevel=3)

    def _misfit_lines(self) -> list[str]:
        more = len(self.unfitted) - 3
        return [*map(str, self.unfitted[:3]), *([f"{more} more are in .unfitted"] if more > 0 else [])]

    def __str__(self) -> str:
        lines = []
        for k, (text, rmse, share) in enumerate(
            zip(self.text(), self.rmse, self.relative_error, strict=True)
        ):
            first, *parts = text.split("\n")
            rows = "on the rows that it was fitted to"
            if len(self.held_out_error) == len(self):
                held_out, rows = self.held_out_error[k], "on held-out rows"
                rmse, share = rmse * held_out / share if share else 0.0, held_out
            lines += [f"{first}    (RMSE {rmse:.2g}, {_percent(share)} of the spread, {rows})", *parts]
            lines += [f"  {verdict}" for verdict in self.verdicts[k : k + 1]]
            if constants := [str(each) for each in self.constants if each.output == k]:
                lines.append(f"  Constants: {', '.join(constants)}")
        return "\n".join([*lines, *self._misfit_lines()])

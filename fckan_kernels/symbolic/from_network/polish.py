"""How close a formula is to the data, and the constants that bring it closest."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...training.least_squares.levenberg import Local, minimize
from ..expressions.program import Array, Columns, Program

# Fitted constants absorb the noise of up to about this many rows, so that share of it counts as explainable.
FITTED_ROWS = 40


@dataclass
class Target:
    """What a formula should give on `columns`: `values` (`[outputs, rows]`), each output of some `spread`.

    Errors are mean squares as a share of the spreads. `noise` bounds the part that no formula can explain.
    """

    columns: Columns
    values: Array
    spreads: Array
    noise: float = 0.0

    def __post_init__(self) -> None:
        self._factors = 1 / (self.spreads[:, None] * math.sqrt(self.values.size))

    def first(self, rows: int) -> "Target":
        columns = {symbol: column[:rows] for symbol, column in self.columns.items()}
        return Target(columns, self.values[:, :rows], self.spreads, self.noise)

    @np.errstate(all="ignore")
    def miss(self, outputs: Array) -> float:
        """The error of `outputs`, infinite if any is undefined."""
        error = float((((outputs - self.values) * self._factors) ** 2).sum())
        return math.inf if math.isnan(error) else error

    def error(self, program: Program, constants: Array) -> float:
        return self.miss(program(self.columns, constants))

    def unexplainable(self, *errors: float) -> float:
        """The part of these formulas' errors that is taken for noise."""
        return min(self.noise, *errors) * max(0, 1 - FITTED_ROWS / self.values.size)

    @np.errstate(all="ignore")
    def linearize(self, program: Program, constants: Array, free: Array) -> Local:
        """The error near `constants`, as a function of the `free` ones."""

        def loss(point: Tensor) -> float:
            moved = constants.copy()
            moved[free] = point.numpy()
            return self.error(program, moved)

        outputs, slopes = program.jacobian(self.columns, constants)
        residuals = torch.from_numpy((outputs - self.values) * self._factors).flatten()
        slopes *= self._factors
        jacobian = torch.from_numpy(slopes if free.all() else slopes[free]).flatten(1)
        return Local(self.miss(outputs), jacobian @ residuals, jacobian @ jacobian.T, loss)

    def polish(
        self, program: Program, steps: int, constants: Array | None = None, free: Array | None = None
    ) -> tuple[Array, float]:
        """The best constants within `steps` steps, changing only the `free` ones, and their error."""
        moved = (program.constants if constants is None else constants).copy()
        chosen = np.ones(len(moved), dtype=bool) if free is None else free

        def linearize(point: Tensor) -> Local:
            moved[chosen] = point.numpy()
            return self.linearize(program, moved, chosen)

        if chosen.any() and math.isfinite(self.error(program, moved)):
            start = torch.from_numpy(moved[chosen])
            moved[chosen] = minimize(linearize, start, steps, damping=1e-6, scaled=True, patience=3)[
                0
            ].numpy()
        return moved, self.error(program, moved)

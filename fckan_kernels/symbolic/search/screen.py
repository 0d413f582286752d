"""Trying thousands of columns against a residual with one matrix product."""

import math

import numpy as np
from scipy.linalg import qr

from ..expressions.tree import Array

# Columns are clipped to this size, so that their squares fit float32.
LIMIT = 1e8


class Bank:
    """Candidate columns `[count, rows]` in float32, to be tried all at once against a residual."""

    def __init__(self, values: Array) -> None:
        self.values = np.fmin(np.fmax(values, -LIMIT, dtype=np.float32), LIMIT)
        self.values *= abs(self.values) > 1 / LIMIT  # the squares of the others would be slow denormals
        self.squares = self.values * self.values


class Screen:
    """How much one more column would reduce `residuals`, if the parameters of `jacobian` were refitted."""

    def __init__(self, jacobian: Array, residuals: Array) -> None:
        sizes = np.linalg.norm(jacobian, axis=1)
        usable = (sizes > 0) & np.isfinite(sizes)
        self.basis = np.zeros((len(residuals), 0))
        if usable.any():
            q, r, _ = qr(
                (jacobian[usable] / sizes[usable, None]).T, mode="economic", pivoting=True, check_finite=False
            )
            self.basis = q[:, abs(r.diagonal()) > 1e-7]
        self.residuals = residuals - self.basis @ (residuals @ self.basis)
        self.error = float(self.residuals @ self.residuals) + 1e-300
        self._columns = np.column_stack([self.residuals / math.sqrt(self.error), self.basis])

    def __call__(self, bank: Bank, effect: Array) -> tuple[Array, Array]:
        """For each `effect · column`, the share of the error that it takes away, and its coefficient."""
        size = abs(effect).max() + 1e-300
        effect = np.where(abs(effect) > 1e-6 * size, effect / size, 0)
        products = bank.values @ (self._columns * effect[:, None]).astype(np.float32)
        whole = bank.squares @ (effect * effect).astype(np.float32)
        known = np.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        slopes = products[:, 0] / (np.maximum(whole - known, 0) + 3e-6 * whole + 1e-30)
        return slopes * products[:, 0], slopes.astype(float) * (math.sqrt(self.error) / size)

    def best_pair(self, columns: Array) -> tuple[int, int]:
        """The two of `columns` (`[count, rows]`) that together take the most away."""
        rest = columns - columns @ self.basis @ self.basis.T
        sizes = np.linalg.norm(rest, axis=1, keepdims=True)
        rest *= (sizes > 1e-9 * np.linalg.norm(columns, axis=1, keepdims=True)) / (sizes + 1e-300)
        cosines, alone = rest @ rest.T, rest @ self._columns[:, 0]
        gains = alone[:, None] ** 2 + (alone - cosines * alone[:, None]) ** 2 / (1 + 1e-11 - cosines**2)
        return divmod(int(np.nan_to_num(gains).argmax()), len(columns))

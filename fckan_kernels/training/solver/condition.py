"""One equation on its points: its residuals, their Jacobian, and the checks that both are what was meant."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..least_squares.jacobian import row_gradients, row_jacobian
from .per_row import per_row_parameters, shared_columns

Equation = Callable[[Any, Tensor], Tensor]

# A `[rows, rows]` result with more rows than this is taken for a broadcasting mistake, with no further test.
MAX_SQUARE = 16
# The equation may read data of its own for each row, so it is never given a part of its points. Its
# Jacobian is held whole, 2 GB at this size.
MAX_JACOBIAN = 2**28


def differ(a: Tensor, b: Tensor) -> bool:
    """Whether `a` and `b` differ by more than the rounding of float64 derivatives."""
    return bool((a - b).norm() > 1e-6 * torch.maximum(a.norm(), b.norm()))


class Condition:
    """`equation` on `points`, for a float64 `model` whose trained `parameters` precede the `constants`."""

    def __init__(
        self,
        name: str,
        points: Tensor,
        equation: Equation,
        model: nn.Module,
        parameters: dict[str, Tensor],
        constants: list[Tensor],
    ) -> None:
        self.name, self.points, self.equation, self.model = name, points, equation, model
        self.parameters, self.trained = parameters, [*parameters.values(), *constants]
        self.columns = sum(each.numel() for each in self.trained)
        self.per_row = bool(parameters)
        self._check()

    def residuals(self, points: Tensor | None = None) -> Tensor:
        """`[rows, k]`, with its graph. Other `points` must be as many as its own."""
        x = (self.points if points is None else points).clone().requires_grad_()
        found = self.equation(self.model(x), x)
        if not isinstance(found, Tensor) or not found.is_floating_point():
            got = found.dtype if isinstance(found, Tensor) else type(found).__name__
            raise TypeError(
                f"expected {self.name} to return one real tensor, got {got}; stack residuals along dim 1"
            )
        if found.dim() not in (1, 2) or len(found) != len(x) or not found.numel():
            raise ValueError(
                f"expected {self.name} to return a residual for each row, [{len(x)}] or [{len(x)}, k], got "
                f"shape {list(found.shape)}; a sum or mean mixes rows, and solve takes the mean square itself"
            )
        return found.reshape(len(x), -1).double()

    def _with_copies(self, points: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        if not self.per_row:
            return self.residuals(points), []
        with per_row_parameters(self.model, self.parameters, len(self.points)) as copies:
            return self.residuals(points), list(copies.values())

    def jacobian(self, points: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The residuals, `[rows · k]`, and their derivatives in all trained values, `[rows · k, columns]`."""
        residuals, copies = self._with_copies(points)
        result = row_jacobian(residuals, copies)
        if missing := self.columns - result.shape[2]:
            result = nn.functional.pad(result, (0, missing))
        for place, column in shared_columns(residuals, self.trained):
            result[..., place] += column
        return residuals.detach().flatten(), result.flatten(0, 1)

    def _check(self) -> None:
        try:
            plain = self.residuals()
        except RuntimeError as error:
            if "double" in str(error).lower():
                error.add_note(f"solve works in float64; give {self.name}'s own tensors `.to(x.dtype)`")
            raise
        rows, count = plain.shape
        if rows == count > MAX_SQUARE:
            raise self._broadcast()
        if plain.numel() * self.columns > MAX_JACOBIAN:
            raise ValueError(
                f"expected at most {MAX_JACOBIAN // self.columns:,} residuals from {self.name} for "
                f"{self.columns:,} trained values, got {plain.numel():,}"
            )
        if bad := int((~plain.isfinite()).any(1).sum()):
            raise ValueError(f"expected {self.name} to be finite at the start, got NaN or inf in {bad} rows")
        self.reads = self._read_by(plain)
        if not self.reads:
            raise ValueError(
                f"expected {self.name} to depend on the model; take derivatives with create_graph=True"
            )
        try:
            residuals, copies = self._with_copies()
        except RuntimeError as error:
            self.per_row = False
            warnings.warn(
                f"the model cannot run under torch.func.vmap, so each step of solve takes a backward pass "
                f"for each parameter: {error}",
                stacklevel=5,
            )
            return
        if copies:
            self._check_rows(plain, residuals, copies)

    def _read_by(self, residuals: Tensor) -> set[Tensor]:
        if not residuals.requires_grad:
            return set()
        try:
            found = torch.autograd.grad(residuals.sum(), self.trained, allow_unused=True)
        except RuntimeError as error:
            error.add_note(f"{self.name} must take its derivatives with create_graph=True")
            raise
        return {each for each, gradient in zip(self.trained, found, strict=True) if gradient is not None}

    def _check_rows(self, plain: Tensor, residuals: Tensor, copies: list[Tensor]) -> None:
        """Raise if rows mix. Otherwise a weight on a row's residuals scales only that row's gradient."""
        (rows, count), generator = residuals.shape, torch.Generator().manual_seed(0)
        by_row, by_column = (
            (torch.rand(shape, generator=generator) + 0.5).to(residuals) for shape in ((rows, 1), (1, count))
        )
        even, weighted = (
            row_gradients(residuals, factor * by_column, copies) for factor in (by_row**0, by_row)
        )
        if rows == count > 1:
            first, last = (
                row_gradients(residuals[:, k], torch.ones_like(residuals[:, k]), copies) for k in (0, -1)
            )
            if not differ(first, last):
                raise self._broadcast()
        if differ(even * by_row, weighted):
            raise ValueError(
                f"{self.name} mixes rows: a row's residual must depend on that row alone, so no mean, sum, "
                "difference or roll across rows"
            )
        if differ(plain, residuals) and (plain - residuals).norm() > 1e-9:
            raise ValueError(
                f"the model mixes rows, or {self.name} is random: its residuals change when the model takes "
                "one row at a time"
            )

    def _broadcast(self) -> ValueError:
        rows = len(self.points)
        return ValueError(
            f"{self.name} mixes rows: it returns [{rows}, {rows}], as a [{rows}, 1] tensor such as u gives "
            f"when it meets a [{rows}] one; use u[:, 0]"
        )

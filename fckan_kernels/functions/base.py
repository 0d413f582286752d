"""The kinds of function that an edge can compute. Subclass `Basis` or `Wavelet` to add your own."""

import json
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

BUILT_IN: dict[str, type["Function"]] = {}

# Training does drive scales to 0, where every gradient would turn NaN.
MIN_SCALE = 1e-4


class Function:
    """An immutable description of a family of curves. It owns no tensors."""

    name: ClassVar[str]
    built_in: ClassVar[bool] = False
    """Whether the kernels know this formula. A subclass of a built-in function does not inherit it."""
    any_derivative: ClassVar[bool] = False
    """Whether the kernels take the order of the derivative as an argument."""

    def __init_subclass__(cls, built_in: str | None = None) -> None:
        cls.built_in = built_in is not None
        if "name" not in vars(cls):
            cls.name = built_in or cls.__name__
        if built_in:
            BUILT_IN[built_in] = cls

    def settings(self) -> dict[str, Any]:
        """The JSON-able keywords that rebuild this function."""
        return {}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.settings(), **changes})

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "built_in": self.built_in, "settings": self.settings()}

    def token(self) -> str:
        """This function as an operator's argument, which cannot be an object."""
        return json.dumps(self.to_json())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.settings() == self.settings()

    def __hash__(self) -> int:
        return hash(self.token())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self.settings().items())})"


class Basis(Function):
    """Curves that all edges share: `y[o] = Σ_i Σ_g weight[i, g, o] · φ_g(x[i])`.

    Example:
        class Monomials(Basis):
            coefficients = 3

            def formula(self, x):
                return torch.stack([x, x**2, x**3], dim=-1)
    """

    coefficients: int

    def formula(self, x: Tensor) -> Tensor:
        """`[..., in]` to `[..., in, coefficients]`."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(x)")

    def evaluate(self, x: Tensor, grid: Tensor | None) -> Tensor:
        """`[..., in]` to `[..., in, coefficients]`, on `grid` if this basis has one."""
        return self.formula(x)


class Wavelet(Function):
    """One curve, moved and stretched on each edge: `y[o] = Σ_i weight[i, o] · ψ((x[i] - t) / scale)`.

    Example:
        class Cauchy(Wavelet):
            def formula(self, u):
                return 1 / (1 + u**2)
    """

    reach: ClassVar[float | None] = None
    """`u` is clamped to this size, past which the curve has vanished, so that its powers stay finite."""

    def formula(self, u: Tensor) -> Tensor:
        """ψ, element by element."""
        raise NotImplementedError(f"{type(self).__name__} must define formula(u)")

    def evaluate(self, x: Tensor, scale: Tensor, translation: Tensor) -> Tensor:
        """ψ((x - translation) / scale), broadcast."""
        scale = torch.where(scale < 0, scale.clamp(max=-MIN_SCALE), scale.clamp(min=MIN_SCALE))
        offset = x - translation
        if self.reach is None:
            return self.formula(offset / scale)
        # Selecting before dividing keeps the gradient of the quotient finite for huge inputs.
        beyond = offset.abs() > self.reach * scale.abs()
        return self.formula(torch.where(beyond, self.reach, torch.where(beyond, 0, offset) / scale))

"""The kinds of function that an edge can compute. Subclass `Basis` or `Wavelet` to add your own."""

import copy
import inspect
import json
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

BUILT_IN: dict[str, type["Function"]] = {}

# The least size of a wavelet's scale. Training does drive scales to 0, where every gradient would turn NaN.
MIN_SCALE = 1e-4


def _named_parameters(cls: Any) -> list[inspect.Parameter]:
    """The named parameters of a class's constructor."""
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    return [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


class Function:
    """An immutable description of a family of curves. It owns no tensors."""

    name: ClassVar[str]
    built_in: ClassVar[bool] = False
    """Whether the kernels know this formula. A subclass of a built-in function does not inherit it."""
    base_name: str = "base"
    """The curve that a base weight multiplies in a step with this function: `base` (SiLU) or `gelu`.

    It is no setting of the function. A layer sets it from its own `base`, through `with_base`.
    """

    def __init_subclass__(cls, built_in: str | None = None) -> None:
        cls.built_in = built_in is not None
        if "name" not in vars(cls):
            cls.name = built_in or cls.__name__
        if built_in:
            BUILT_IN[built_in] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if not cls.built_in and (args or kwargs):
            vars(self)["_call"] = args, kwargs
        return self

    def settings(self) -> dict[str, Any]:
        """JSON-able keywords that rebuild this function. They override the constructor's arguments."""
        return {}

    def _arguments(self) -> dict[str, Any]:
        """What a user's constructor was called with, by name, its defaults included."""
        if self.built_in:
            return {}
        args, kwargs = vars(self).get("_call", ((), {}))
        named = _named_parameters(type(self))
        defaults = {each.name: each.default for each in named if each.default is not each.empty}
        positional = [each.name for each in named if each.kind is each.POSITIONAL_OR_KEYWORD]
        return defaults | dict(zip(positional, args, strict=False)) | kwargs

    def _undeclared(self) -> dict[str, Any]:
        settings = self.settings()
        return {name: value for name, value in self._arguments().items() if settings.get(name) is None}

    def keywords(self) -> dict[str, Any]:
        """What files and states keep: `settings()`, and the constructor's other arguments that JSON holds."""
        return self.settings() | {name: value for name, value in self._undeclared().items() if is_json(value)}

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        return cls(**keywords)

    def replace(self, **changes: Any) -> Self:
        return self.from_keywords(self.settings() | self._undeclared() | changes)

    def restored(self, stored: dict[str, Any]) -> Self:
        """This function with the `stored` keywords of a file or state.

        A setting that they lack was added after they were written, so it gets its default.
        """
        return self.from_keywords(self._unrecorded() | stored)

    def _unrecorded(self) -> dict[str, Any]:
        """The constructor's arguments that a file or state may not have recorded, which `restored` keeps."""
        return {name: value for name, value in self._arguments().items() if name not in self.settings()}

    def with_base(self, name: str) -> Self:
        """This function, or a copy of it, whose `base_name` is `name`."""
        if name == self.base_name:
            return self
        other = copy.copy(self)
        vars(other).pop("_token", None)
        vars(other)["base_name"] = name
        return other

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "built_in": self.built_in, "settings": self.keywords()}

    def token(self) -> str:
        """This function as a string, since a registered operator's argument cannot be a Python object."""
        base = {} if self.base_name == type(self).base_name else {"base": self.base_name}
        return json.dumps(self.to_json() | base)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and json.loads(other.token()) == json.loads(self.token())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self.keywords().items())})"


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
        least = torch.full_like(scale, -MIN_SCALE).where(scale < 0, MIN_SCALE)
        scale = least.where(scale.detach().abs() < MIN_SCALE, scale)
        if self.reach is None:
            return self.formula((x - translation) / scale)
        # Clamping `x` to finite values keeps the scale's gradient finite. `hardtanh` is a clamp with a
        # cheaper backward pass. The translation is negated and added, because subtracting it would make the
        # backward pass negate a gradient for every row and edge.
        largest = torch.finfo(x.dtype).max
        u = (hardtanh(x, -largest, largest) + -translation) * scale.reciprocal()
        return self.formula(hardtanh(u, -self.reach, self.reach))

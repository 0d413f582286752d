"""What the bases that live on a grid have in common: its size and range, for each input."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ..limits import MAX_GRID_END, MAX_GRID_SIZE, MAX_SPLINE_ORDER, whole_number
from .base import Basis, is_json

GridSize = int | Sequence[int]
GridRange = Sequence[float] | Sequence[Sequence[float]]
Range = tuple[float, float]

DEFAULT_SIZE = 5
DEFAULT_ORDER = 3
DEFAULT_RANGE = (-1.5, 1.5)


def _plain(value: Any) -> Any:
    """Arrays and tensors as nested lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and len(value) > 0


def _checked_size(size: Any) -> int | tuple[int, ...]:
    if _is_list(size):
        return tuple(whole_number("grid_size", each, 1, MAX_GRID_SIZE) for each in size)
    return whole_number("grid_size", size, 1, MAX_GRID_SIZE)


def _checked_pair(pair: Any) -> Range:
    ends = [_plain(end) for end in pair] if _is_list(pair) else []
    numbers = len(ends) == 2 and all(isinstance(end, int | float) and math.isfinite(end) for end in ends)
    if not numbers or ends[0] >= ends[1]:
        raise ValueError(f"expected grid_range to be finite (low, high) with low < high, got {pair!r}")
    if max(map(abs, ends)) > MAX_GRID_END or ends[1] - ends[0] < 1 / MAX_GRID_END:
        raise ValueError(
            f"expected grid_range to lie within ±{MAX_GRID_END:g} and be at least {1 / MAX_GRID_END:g} wide, "
            f"got {pair!r}; rescale the input"
        )
    return float(ends[0]), float(ends[1])


def _checked_range(bounds: Any) -> Range | tuple[Range, ...]:
    if _is_list(bounds) and _is_list(_plain(bounds[0])):
        return tuple(_checked_pair(_plain(pair)) for pair in bounds)
    return _checked_pair(bounds)


class GridBasis(Basis):
    """A basis of `grid_size + spline_order` curves spread over `grid_range`.

    A setting left as `None` is taken from the layer. `grid_size` and `grid_range` may be lists, one
    for each input. `grid_range` is only where the grid starts: the layer's `grid` tensor says where it is.
    """

    def __init__(
        self,
        grid_size: GridSize | None = None,
        spline_order: int | None = None,
        grid_range: GridRange | None = None,
        learn_grid: bool | None = None,
    ) -> None:
        given = {
            "grid_size": grid_size,
            "spline_order": spline_order,
            "grid_range": grid_range,
            "learn_grid": learn_grid,
        }
        self._unset = tuple(name for name, value in given.items() if value is None)
        order = DEFAULT_ORDER if spline_order is None else spline_order
        self.grid_size = _checked_size(DEFAULT_SIZE if grid_size is None else _plain(grid_size))
        self.spline_order = whole_number("spline_order", order, 1, MAX_SPLINE_ORDER)
        self.grid_range = _checked_range(DEFAULT_RANGE if grid_range is None else _plain(grid_range))
        self.learn_grid = bool(learn_grid)
        self.largest_size = self.grid_size if isinstance(self.grid_size, int) else max(self.grid_size)
        self.coefficients = self.largest_size + self.spline_order

    def settings(self) -> dict[str, Any]:
        return {
            "grid_size": self.grid_size,
            "spline_order": self.spline_order,
            "grid_range": self.grid_range,
            "learn_grid": self.learn_grid,
        }

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Grid settings that a user's constructor does not take are applied after it has run."""
        if cls.built_in:
            return cls(**keywords)
        own = inspect.getfullargspec(cls.__init__)
        base: Any = next(each for each in cls.__mro__ if each.__module__.startswith(f"{__package__}."))
        others = (
            set()
            if own.varkw
            else set(inspect.signature(base.__init__).parameters) - {*own.args, *own.kwonlyargs}
        )
        function = cls(**{name: value for name, value in keywords.items() if name not in others})
        if later := {name: value for name, value in keywords.items() if name in others}:
            base.__init__(function, **(base.settings(function) | later))
        return function

    def _unrecorded(self) -> dict[str, Any]:
        # Version 0.1 recorded only `settings()`, but its layers also dropped every other argument.
        return {name: value for name, value in super()._unrecorded().items() if not is_json(value)}

    def inherit(self, **layer_settings: Any) -> Self:
        """This function, with the layer's settings in place of those that were left as `None`."""
        return self.replace(**{name: layer_settings[name] for name in self._unset if name in layer_settings})

    def for_hidden_inputs(self) -> Self:
        """This function for a later layer: without the lists that describe the network's own inputs."""
        listed = isinstance(self.grid_range[0], tuple)
        return self.replace(
            grid_size=self.largest_size, grid_range=DEFAULT_RANGE if listed else self.grid_range
        )

    def check_width(self, in_features: int) -> None:
        for name, shape, value in (("grid_size", (), self.grid_size), ("grid_range", (2,), self.grid_range)):
            found = torch.tensor(value, device="cpu").shape
            if found not in (shape, (in_features, *shape)):
                raise ValueError(f"expected one {name} for each of the {in_features} inputs, got {found[0]}")

    def sizes(self, in_features: int) -> Tensor:
        """Each input's number of intervals, `[in]`, on the CPU."""
        return torch.tensor(self.grid_size, device="cpu").expand(in_features)

    def initial_grid(self, in_features: int) -> Tensor:
        """The grid over `grid_range`, in float64 on the CPU."""
        bounds = torch.tensor(self.grid_range, dtype=torch.float64, device="cpu")
        return self.grid_over(bounds.expand(in_features, 2))

    @property
    def grid_columns(self) -> int:
        """The grid tensor is `[in, grid_columns]`."""
        raise NotImplementedError

    def grid_over(self, bounds: Tensor) -> Tensor:
        """The evenly spaced grid from `bounds[:, 0]` to `bounds[:, 1]`."""
        raise NotImplementedError

    def bounds(self, grid: Tensor) -> Tensor:
        """The range that `grid` covers for each input, `[in, 2]`."""
        raise NotImplementedError

    def on_grid(self, x: Tensor, grid: Tensor) -> Tensor:
        """`[..., in]` to `[..., in, coefficients]`."""
        raise NotImplementedError

    def evaluate(self, x: Tensor, grid: Tensor | None) -> Tensor:
        assert grid is not None
        return self.on_grid(x, grid)

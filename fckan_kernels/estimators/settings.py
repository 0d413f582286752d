"""An estimator's parameters: checked, and with a value in place of `"auto"`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch

from ..functions.combiners import COMBINERS
from ..nn.layers import Functions
from ..nn.layout import Width
from ..nn.spec import one_of

GRID_SIZE, FUNCTIONS, SPLINE_ORDER = 14, ("dog", "bs"), 3
# A `max_iter` below this asks for a quick fit, so the slow networks of `smooth` are not tried.
PATIENT_ITERATIONS = 200

Rule = tuple[str, type, Callable[[Any], bool]]
COUNT: Rule = ("a whole number of at least 1", Integral, lambda value: value >= 1)
AMOUNT: Rule = ("a finite number of at least 0", Real, lambda value: 0 <= value < math.inf)
# What each parameter must be. The network checks those that describe it.
RULES: dict[str, Rule] = {
    "learning_rate": ("a finite number above 0", Real, lambda value: 0 < value < math.inf),
    "alpha": AMOUNT,
    "sparsity": AMOUNT,
    "batch_size": COUNT,
    "max_iter": COUNT,
    "early_stopping": ("True or False", object, lambda value: isinstance(value, bool | np.bool_)),
    "validation_fraction": ("a number between 0 and 1", Real, lambda value: 0 < value < 1),
    "n_iter_no_change": COUNT,
    "tol": ("at least 0 and below 1", Real, lambda value: 0 <= value < 1),
}
AUTOMATIC = ("alpha", "batch_size")


def _is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def check_settings(settings: Mapping[str, Any]) -> None:
    # `concat` would put out more values than there are targets.
    one_of("combine", settings["combine"], [name for name in COMBINERS if name != "concat"])
    for name, (expected, kind, holds) in RULES.items():
        value = settings[name]
        if not (name in AUTOMATIC and _is_auto(value)) and not (isinstance(value, kind) and holds(value)):
            either = "'auto' or " if name in AUTOMATIC else ""
            raise ValueError(f"expected the {name!r} parameter to be {either}{expected}, got {value!r}")


@dataclass(frozen=True)
class Settings:
    """`FCKANEstimator` describes each field."""

    hidden_layer_sizes: list[Width] | None
    """`None` asks for an ensemble."""
    functions: Functions
    combine: str
    grid_size: int | list[int]
    """One for all columns, or one for each."""
    spline_order: int
    learning_rate: float
    alpha: float | None
    """`None` follows the gap between the training and the held-out loss."""
    sparsity: float
    batch_size: int
    max_iter: int
    validation_fraction: float
    """0 without early stopping."""
    n_iter_no_change: int
    tol: float
    device: str | torch.device
    any_shape: bool
    """Whether the parameters leave the network and its training for the estimator to choose."""

    @classmethod
    def of(cls, params: Mapping[str, Any], rows: int, columns: int, outputs: int) -> Self:
        """For a table of this size. `params` have passed `check_settings`."""
        values = {name: params[name] for name in cls.__dataclass_fields__ if name != "any_shape"}
        values["any_shape"] = (
            all(_is_auto(params[name]) for name in ("hidden_layer_sizes", "grid_size", "alpha"))
            and (params["functions"], params["combine"], params["spline_order"])
            == (FUNCTIONS, "sum", SPLINE_ORDER)
            and params["max_iter"] >= PATIENT_ITERATIONS
            and params["early_stopping"]
            and not params["sparsity"]
        )
        # Larger batches take longer, and cut the log-loss of three or more classes by 1 % over eight tables.
        factor = 2 if outputs > 2 else 1
        automatic = {
            "hidden_layer_sizes": None,
            "grid_size": GRID_SIZE,
            "alpha": None,
            "batch_size": min(max(factor * rows // 8, 32), factor * 256 if rows < 100_000 else 512),
        }
        values |= {name: value for name, value in automatic.items() if _is_auto(values[name])}
        if not _is_auto(sizes := params["hidden_layer_sizes"]):
            values["hidden_layer_sizes"] = list(sizes) if hasattr(sizes, "__len__") else [sizes]
        if np.ndim(grids := values["grid_size"]):
            if len(grids) != columns:
                raise ValueError(f"expected a grid_size for each of {columns} columns, got {grids}")
            values["grid_size"] = np.asarray(grids).tolist()
        values["batch_size"] = int(values["batch_size"])
        values["validation_fraction"] *= params["early_stopping"]
        return cls(**values)

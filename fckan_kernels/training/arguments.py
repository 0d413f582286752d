"""Checks of the models and tables that users hand to `fit`, the analysis and the formulas."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._torch import uncompiled
from ..nn import Network
from ..nn.state.devices import in_float64


def as_network(model: Any, call: str) -> Network:
    """`model` itself, out of its `torch.compile` wrapper, for the calls that need to know its wiring."""
    model = uncompiled(model)
    if not isinstance(model, Network):
        raise TypeError(
            f"expected {call} to get a KAN, an FCKAN, one of their layers or a preset, "
            f"got {type(model).__name__}; pass the part that is one, with its own input"
        )
    return model


def require_finite(values: Tensor, name: str) -> None:
    if values.is_floating_point() and not all(end.isfinite() for end in values.aminmax()):
        raise ValueError(f"expected {name} to be finite, got {int((~values.isfinite()).sum())} NaN or inf")


def cannot_hold(dtype: torch.dtype, call: str) -> ValueError:
    """The error for a result that was found in float64, and is lost in the model's own `dtype`."""
    return ValueError(
        f"the result of {call} is too large, too small or too fine for this {dtype} model, which is left as "
        "it was; rescale the data, or call model.double() first"
    )


def as_rows(values: Any, name: str, width: int, rows: int | None = None) -> Tensor:
    """A tensor or array `[..., width]` as finite `[rows, width]` in float64. A column may be a vector."""
    if not isinstance(values, Tensor):
        masked: Any = np.ma.asarray(values, dtype=float)
        if np.ma.is_masked(masked):
            raise ValueError(
                f"expected {name} to have no missing values, got {np.ma.count_masked(masked)} masked; "
                "drop those rows from every argument, or fill them"
            )
        values = torch.from_numpy(np.array(masked.data))
    table = values.detach()
    shape = list(table.shape)
    if width == 1 and shape[-1:] != [1]:
        table = table[..., None] if table.dim() == 1 or table.numel() == rows else table
    if table.dim() == 0 or table.shape[-1] != width or table.numel() == 0:
        raise ValueError(f"expected {name} to have shape [rows, {width}] and at least one row, got {shape}")
    table = in_float64(table.reshape(-1, width)).clone()  # never an inference tensor
    if rows is not None and len(table) != rows:
        raise ValueError(f"expected {name} to have {rows} rows, one for each row of x, got shape {shape}")
    require_finite(table, name)
    return table


def as_input(model: Network, x: Any) -> Tensor:
    """A tensor or array as finite `[rows, in]`, in the dtype and on the device of `model`."""
    like = next(model.parameters())
    return as_rows(x, "x", model.in_features).to(like.dtype).to(like.device)

"""How a term's weights start. A spec names one of `INITIALIZERS`."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..functions import Basis, Function, GridBasis, Wavelet

if TYPE_CHECKING:
    from .term import Term

# Inputs of this spread give outputs of about the next, so a deep network settles well inside its grids.
INPUT_STD = 0.5
OUTPUT_STD = 0.4
# Below √2, where a chain of SiLU terms would start to grow.
BASE_GAIN = 1.2
# A finer grid starts from as smooth a curve as this many coefficients draw, or its slopes would explode.
SMOOTH_COEFFICIENTS = 8


def _uniform(tensor: Tensor, std: float) -> Tensor:
    return tensor.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std)


@functools.lru_cache(maxsize=256)
def _typical_size(function: Function) -> float:
    """The root mean square of an edge's output when its weights have unit variance."""
    x = INPUT_STD * torch.special.ndtri(torch.linspace(0.01, 0.99, 99, dtype=torch.float32, device="cpu"))
    if isinstance(function, Wavelet):
        return float(function.formula(x).square().mean().sqrt())
    assert isinstance(function, Basis)
    grid = None
    if isinstance(function, GridBasis):
        function = function.for_hidden_inputs()
        grid = function.initial_grid(1).float()
        low, high = function.bounds(grid)[0]
        x = (low + high) / 2 + x * (high - low) / 3
    values = function.evaluate(x[:, None], grid)
    if values.shape != (len(x), 1, function.coefficients):
        raise ValueError(
            f"expected {function.name}'s formula to turn shape {[len(x), 1]} into "
            f"{[len(x), 1, function.coefficients]}, got {list(values.shape)}"
        )
    return float(values.square().sum(-1).mean().sqrt())


def default(term: "Term") -> None:
    """Keep activations inside the grid through a deep network."""
    unit = term.spec.gain / math.sqrt(term.in_features)
    if term.base_weight is not None:
        _uniform(term.base_weight, BASE_GAIN * unit)
    if term.scaler is not None:
        term.scaler.fill_(1)
    weight, function = term.weight, term.function
    if weight is None:
        return
    if function.built_in and function.name == "base":
        _uniform(weight, BASE_GAIN * unit)
        return
    # Beside a base term, which carries the signal, the curves start as a small wobble.
    std = unit * OUTPUT_STD * (0.5 if term.spec.base else 1) / (_typical_size(function) or 1)
    if isinstance(function, GridBasis) and function.coefficients > SMOOTH_COEFFICIENTS:
        coarse = torch.empty(term.in_features, term.out_features, SMOOTH_COEFFICIENTS, device=weight.device)
        fine = nn.functional.interpolate(_uniform(coarse, std), function.coefficients, mode="linear")
        weight.copy_(fine.transpose(1, 2))
    else:
        _uniform(weight, std)


def like_linear(term: "Term") -> None:
    """As `nn.Linear` starts, with a fan-in of inputs times coefficients."""
    for weight in (term.weight, term.base_weight, term.scaler):
        if weight is not None:
            _uniform(weight, term.spec.gain / math.sqrt(3 * weight.numel() / term.out_features))


INITIALIZERS: dict[str, Callable[["Term"], None]] = {"default": default, "linear": like_linear}

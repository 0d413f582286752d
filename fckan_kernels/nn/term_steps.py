"""The steps that sum one function's curves over the inputs."""

from typing import Any

from ..functions import Function, Linear, SiLU, Wavelet
from ..ops.contraction import SILU
from ..plan import Lowering


def lower_curves(
    steps: Lowering,
    function: Function,
    x: int,
    on_grid: int,
    weights: tuple[Any, Any, Any],
    placement: list[Any],
    width: int,
) -> int:
    """Append the steps, and return their sum.

    Args:
        on_grid: The value `x` after a learned grid's affine map, or `x` itself if the grid is fixed.
        weights: The sources of the curves' weight, of the SiLU term's weight and of the bias.
        placement: The sources of a wavelet's scale and translation, or of a basis's grid or `None`.
    """
    weight, base, bias = weights
    if isinstance(function, Wavelet):
        y = steps.emit("edge_sum", [x], [weight, *placement, bias], width, function)
    elif type(function) is Linear:
        y = steps.emit("linear", [x], [weight, bias], width)
    elif type(function) is SiLU:
        y = steps.emit("contraction", [x], [None, weight, bias, None], width, function)
    elif on_grid == x:
        return steps.emit("contraction", [x], [weight, base, bias, *placement], width, function)
    else:
        y = steps.emit("contraction", [on_grid], [weight, None, bias, *placement], width, function)
    if base is None:
        return y
    return steps.add([y, steps.emit("contraction", [x], [None, base, None, None], width, SILU)])

"""The steps that sum one function's curves over the inputs."""

from typing import Any

from ..functions import Function, Linear, Wavelet
from ..functions.series import is_base_curve
from ..ops.contraction import BASES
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
        weights: The sources of the curves' weight, of the base term's weight and of the bias.
        placement: The sources of a wavelet's scale and translation, or of a basis's grid or `None`.
    """
    weight, base, bias = weights
    if isinstance(function, Wavelet):
        y = steps.emit("edge_sum", [x], [weight, *placement, bias], width, function)
    elif type(function) is Linear:
        y = steps.emit("linear", [x], [weight, bias], width)
    elif is_base_curve(function):
        y = steps.emit("contraction", [x], [None, weight, bias, None], width, BASES[function.name])
    elif on_grid == x:
        return steps.emit("contraction", [x], [weight, base, bias, *placement], width, function)
    else:
        y = steps.emit("contraction", [on_grid], [weight, None, bias, *placement], width, function)
    if base is None:
        return y
    curve = BASES[function.base_name]
    return steps.add([y, steps.emit("contraction", [x], [None, base, None, None], width, curve)])

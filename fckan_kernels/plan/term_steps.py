"""Which operators make a term, for a plan and for a term that runs on its own alike."""

from typing import Any

from ..functions import Function, Linear, SiLU, Wavelet
from ..ops.contraction import SILU


def term_steps(
    function: Function, x: Any, on_grid: Any, weight: Any, base: Any, bias: Any, placement: Any
) -> list[tuple[str, Any, list[Any], Any]]:
    """The kind, input, tensors and setting of each step, as in `backends.steps`. The term is their sum.

    The arguments are tensors, or what stands for them in a plan. `on_grid` is `x` as a learned grid reads
    it, or else `None`. `placement` is a wavelet's scale and translation, or a basis's points (or `None`).
    """
    step: tuple[str, Any, list[Any], Any]
    if isinstance(function, Wavelet):
        step = "edge_sum", x, [weight, *placement, bias], function
    elif type(function) is Linear:
        step = "linear", x, [weight, bias], None
    elif type(function) is SiLU:
        step = "contraction", x, [None, weight, bias, None], function
    elif on_grid is None:
        return [("contraction", x, [weight, base, bias, *placement], function)]
    else:
        step = "contraction", on_grid, [weight, None, bias, *placement], function
    return [step] if base is None else [step, ("contraction", x, [None, base, None, None], SILU)]

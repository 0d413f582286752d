"""Showing our operators to PyTorch's `FlopCounterMode`."""

from collections.abc import Callable
from typing import Any

from .._torch import dispatch_mode_stack


def join_flop_counters(operator: Any, formula: Callable[..., int]) -> None:
    """Give `formula` to each counter that is now active.

    Registering it permanently would mean importing `FlopCounterMode`, which loads Triton.
    """
    for mode in dispatch_mode_stack():
        formulas = getattr(getattr(mode, "counter", None), "flop_registry", {})
        formulas.setdefault(operator.overloadpacket, formula)

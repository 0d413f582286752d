"""From a model and a sample of rows to finished expressions."""

import math

import sympy
import torch
from torch import Tensor

from ..nn import Network
from . import graph
from .draft import Draft
from .polish import Target
from .program import Array, Program, finish
from .result import Formulas, Misfit, spreads
from .search import search
from .tidy import tidy

# A column this many standard deviations from 0, such as a date, stays `(t - origin)`: multiplied out, its
# constants would cancel or overflow.
FAR = 100


def _origin(column: Array) -> float:
    mean, deviation = float(column.mean()), float(column.std())
    return round(mean, -math.floor(math.log10(deviation)) - 1) if 0 < FAR * deviation < abs(mean) else 0.0


def solve(
    network: Network,
    x: Tensor,
    names: list[str],
    columns: Array,
    modelled: Array,
    wanted: Array,
    *,
    offsets: Array,
    scales: Array,
    tolerance: float,
) -> Formulas:
    """Formulas for `wanted` in terms of `columns`, which are `x` in the user's units.

    `modelled` is `offsets + scales · network(x)`. All three tables have a row for each variable.
    """
    symbols = list(map(sympy.Symbol, names))
    origins = dict(zip(symbols, map(_origin, columns), strict=True))
    centred = {symbol: column - origins[symbol] for symbol, column in zip(symbols, columns, strict=True)}
    target = Target(centred, wanted, spreads(wanted))
    target.noise = target.miss(modelled)
    with torch.enable_grad():
        inputs, outputs = graph.build(network, x, names)
        outputs = [
            node * a + b for node, a, b in zip(outputs, scales.tolist(), offsets.tolist(), strict=True)
        ]
        draft = Draft(dict(zip(inputs, symbols, strict=True)), outputs, centred, target.spreads, tolerance)
    expressions = tidy(search(draft, target), target, tolerance)

    shifted = {
        s: s - (int(origin) if origin.is_integer() else origin) for s, origin in origins.items() if origin
    }
    program = Program(expressions)
    result = Formulas(program.rebuild(program.constants, finish, shifted))
    nearest = [(slot, min(slot.options, key=lambda each: each.error)) for slot in draft.slots]
    misfits = [
        Misfit(slot.label, each.shape.name, each.error) for slot, each in nearest if each.error > tolerance
    ]
    result.symbols, result.unfitted = symbols, sorted(misfits, key=lambda misfit: -misfit.error)
    return result

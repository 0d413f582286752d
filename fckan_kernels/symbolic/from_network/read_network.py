"""From a model and a sample of rows to finished expressions."""

import torch
from torch import Tensor

from ...nn import Network
from ..expressions.printing import quick_to_print, symbol
from ..expressions.program import Array, Program, finish
from ..result import Formulas, Misfit, origin, shifts, spreads
from . import graph
from .draft import Draft
from .polish import Target
from .shapes import search
from .tidy import tidy


def read_network(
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
    symbols = list(map(symbol, names))
    origins = dict(zip(symbols, map(origin, columns), strict=True))
    centred = {s: column - origins[s] for s, column in zip(symbols, columns, strict=True)}
    target = Target(centred, wanted, spreads(wanted))
    target.noise = target.miss(modelled)
    with torch.enable_grad():
        inputs, outputs = graph.build(network, x, names)
        outputs = [
            node * a + b for node, a, b in zip(outputs, scales.tolist(), offsets.tolist(), strict=True)
        ]
        draft = Draft(dict(zip(inputs, symbols, strict=True)), outputs, centred, target.spreads, tolerance)
    expressions = tidy(search(draft, target), target, tolerance)

    program = Program(expressions)
    result = Formulas(map(quick_to_print, program.rebuild(program.constants, finish, shifts(origins))))
    nearest = [(curve, min(curve.options, key=lambda each: each.error)) for curve in draft.curves]
    misfits = [
        Misfit(curve.label, each.shape.name, each.error) for curve, each in nearest if each.error > tolerance
    ]
    result.symbols, result.unfitted = symbols, sorted(misfits, key=lambda misfit: -misfit.error)
    return result

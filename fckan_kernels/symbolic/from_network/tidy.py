"""Making a network's formula readable, as far as the data allows: 0.9999 becomes 1, and 3.1416 becomes π."""

import math

import numpy as np
import sympy

from ..expressions.convert import to_sympy, to_tree
from ..expressions.program import Program, apply, fewest_digits, finish
from ..expressions.rounding import make_plain, refit, round_terms
from ..expressions.sample import FLOOR, Sample
from ..expressions.simplify import multiplied_out, simplify
from ..expressions.tree import Array, opened
from .polish import Target

# Rounding refits the formula many times, which is only worth it for one that is short enough to read. These
# are the most constants in all outputs together, and the most operations in one that is multiplied out.
MAX_CONSTANTS, MAX_EXPANDED = 60, 40
# A network's misfit is smooth, so it counts for this many independent rows however many there are. Rounding
# one constant may then raise that part of the squared error by 30 %.
MISFIT_ROWS = 30
# Rounding all the constants may multiply that part by this much.
MAX_GROWTH = 2.0


def _plain(expression: sympy.Expr, target: Target, y: Array, noise: float, tolerance: float) -> sympy.Expr:
    """One output's formula, simplified and rounded. `noise` is the share of its error that is noise."""
    if expression.has(sympy.Min, sympy.Max):
        return expression
    symbols, x = list(target.columns), np.array(list(target.columns.values()))
    sample = Sample.of(x, y, np.ones(len(y)), knees=[math.inf])
    sample = sample.with_evidence(MISFIT_ROWS / (1 - noise))
    starts = [opened(simplify(to_tree(expression, symbols), sample))]
    # A network writes x·y as a difference of squares, which only multiplying out reveals.
    if expression.count_ops() <= MAX_EXPANDED:
        starts.append(multiplied_out(starts[0], sample))
    fitted = [refit(root, sample, 0) for root in starts if len(list(root.terms())) <= 2 * MAX_CONSTANTS]
    error = sample.error(Program([expression])(target.columns)[0])[0]
    # A formula that is already off by more than the tolerance may get only 2 % worse.
    ceiling = min(error * (noise + MAX_GROWTH * (1 - noise)), max(1.02 * error, error * noise + tolerance**2))
    plain = (make_plain(make_plain(each, sample), sample) for each in fitted if math.isfinite(each.cost))
    allowed = [round_terms(each, sample) for each in plain if each.error <= ceiling + 10 * FLOOR]
    if not allowed:
        return expression
    return to_sympy(min(allowed, key=lambda each: each.cost).root, symbols, sample.signed)


@np.errstate(all="ignore")
def tidy(expressions: list[sympy.Expr], target: Target, tolerance: float) -> list[sympy.Expr]:
    """The expressions with their constants polished on `target`, and then made as plain as it allows."""
    program = Program(expressions)
    short = len(program.constants) <= MAX_CONSTANTS
    constants, error = target.polish(program, 100 if short else 12)
    noise = target.unexplainable(error) / (error + FLOOR) if math.isfinite(error) else 0.0
    if short and math.isfinite(error):
        outputs = zip(program.rebuild(constants.tolist()), target.values, strict=True)
        program = Program([_plain(each, target, y, noise, tolerance) for each, y in outputs])
        constants = program.constants
    allowed = target.error(program, constants) * (1.02 - 0.02 * noise) + FLOOR / 10
    rounded = fewest_digits(constants, lambda trial: target.error(program, trial) <= allowed)
    return program.rebuild(rounded.tolist(), apply if short else finish)

"""Choosing each curve's shape by the error of the whole formula."""

import math

import sympy

from ..expressions.program import Program
from .curve import EXACT, PRICE, FittedShape
from .draft import Draft, OpenCurve
from .polish import Target

# Each trial builds and polishes the whole formula, so formulas with more curves than this are not searched.
MAX_CURVES = 16
# How many of a curve's best shapes are tried.
RIVALS = 5
# Errors this many times below the tolerance count as equal when the target is data. That is more than
# `EXACT`, since data, unlike a model's outputs, can tell a true formula from one that is merely very close.
EXACT_ON_DATA = 1000
# The rows and polishing steps of one trial, and the most passes over all curves.
ROWS, STEPS, ROUNDS = 1000, 20, 3


def _rivals(curve: OpenCurve, chosen: FittedShape) -> list[FittedShape]:
    rest = curve.options[RIVALS:]
    simplest = [each for each in rest if each.shape.complexity <= 1 and each.error < 5 * chosen.error]
    return [each for each in curve.options[:RIVALS] + simplest if each is not chosen]


def search(draft: Draft, target: Target) -> list[sympy.Expr]:
    """The outputs, after trying each curve's runners-up.

    A trained edge is bent by its neighbours' errors, so the shape nearest to it need not be the true one.
    """
    choices = {curve: curve.options[0] for curve in draft.curves}
    if len(choices) > MAX_CURVES:
        return draft.expressions(choices, merged=False)
    sample, floor = target.first(ROWS), (draft.tolerance / (EXACT_ON_DATA if target.noise else EXACT)) ** 2

    def attempt(chosen: dict[OpenCurve, FittedShape]) -> tuple[float, Program, list[float]]:
        program = Program(draft.expressions(chosen))
        constants, error = sample.polish(program, STEPS)
        return (
            error if math.isfinite(target.error(program, constants)) else math.inf,
            program,
            constants.tolist(),
        )

    def better(error: float, than: float, complexity: float) -> bool:
        noise = sample.unexplainable(error, than)
        if error > max(1.05 * than, noise + draft.tolerance**2):
            return False
        return math.log((error - noise + floor) / (than - noise + floor)) / 2 + PRICE * complexity < -1e-3

    best = attempt(choices)
    for _ in range(ROUNDS if len(choices) <= MAX_CURVES // 2 else 1):
        before = best
        for curve in choices:
            for rival in _rivals(curve, choices[curve]):
                extra = rival.shape.complexity - choices[curve].shape.complexity
                if not better(0, best[0], extra):  # even a perfect fit would not be worth this complexity
                    continue
                trial = attempt(choices | {curve: rival})
                if math.isfinite(trial[0]) and better(trial[0], best[0], extra):
                    best, choices[curve] = trial, rival
        if best is before:
            break
    _, program, constants = best
    return program.rebuild(constants) if math.isfinite(best[0]) else draft.expressions(choices)

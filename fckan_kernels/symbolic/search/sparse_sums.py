"""Sparse regression on the monomials: add the best one by one, then take the least needed away."""

import numpy as np

from ..expressions.tree import SUM, Factor, Term
from . import prices
from .fitting import evaluate
from .moves import Mover
from .rounding import Scored, score
from .screen import Bank, Screen

MAX_TERMS = 12
# So many of the simplest monomials are also tried times the sine or cosine of a variable that could be an
# angle, which spans between so many radians.
WITH_WAVES, ANGLES = 500, (0.5, 30)


def _carriers(mover: Mover) -> list[Term]:
    """1, and the waves."""
    sample = mover.sample
    one = Term.of(1, np.zeros(sample.width))
    return [one] + [
        one.constant(1, Factor(function, [Term.of(1, exponents, exact=True)]))
        for exponents, column in zip(np.eye(sample.width), sample.x, strict=True)
        for function in ("sin", "cos")
        if function in mover.functions and ANGLES[0] < np.ptp(column) < ANGLES[1] and len(set(column)) > 2
    ]


def sparse_sums(mover: Mover, knee: int) -> list[Scored]:
    """A sum of each length."""
    sample, table, carriers = mover.sample, mover.monomials, _carriers(mover)
    outer = sample.sensitivity(sample.y, knee)
    effects = np.array([outer * evaluate(each, sample) for each in carriers])
    banks = [table.bank, *[Bank(table.bank.values[:WITH_WAVES])] * (len(carriers) - 1)]
    target, chosen = outer * sample.y, [(0, 0)]

    def columns(terms: list[tuple[int, int]]) -> np.ndarray:
        exponents = table.exponents[[k for _, k in terms]]
        return sample.monomials(exponents, exponents % 2 == 1, True) * effects[[j for j, _ in terms]]

    def best_added(terms: list[tuple[int, int]]) -> tuple[int, int]:
        screen, options = Screen(columns(terms), target), []
        for j, (bank, effect) in enumerate(zip(banks, effects, strict=True)):
            gains = screen(bank, effect)[0].clip(0, 0.999)
            gains[[k for carrier, k in terms if carrier == j]] = -1
            costs = sample.evidence * np.log1p(-gains) + table.prices[: len(gains)]
            options.append(
                (costs.min() + (j > 0) * (prices.FUNCTION + prices.VARIABLE), j, int(costs.argmin()))
            )
        return min(options)[1:]

    while len(chosen) < min(MAX_TERMS, sample.rows // 3, len(table.prices)):
        chosen.append(best_added(chosen))
    found = []
    while chosen:
        for k in range(len(chosen) if 1 < len(chosen) <= MAX_TERMS // 2 else 0):
            chosen[k] = best_added(chosen[:k] + chosen[k + 1 :])
        if not np.isfinite(values := columns(chosen)).all():
            break
        sizes = np.linalg.norm(values, axis=1) + 1e-300
        inverse = np.linalg.pinv(values.T / sizes, 1e-10)
        slopes = inverse @ target
        terms = [
            Term.of(slope * table.units[k], table.exponents[k], *carriers[j].copy().factors)
            for slope, (j, k) in zip(slopes / sizes, chosen, strict=True)
        ]
        found.append(score(terms[0].constant(1, Factor(SUM, terms), exact=True), sample))
        del chosen[int((slopes**2 / ((inverse**2).sum(1) + 1e-300)).argmin())]
    return found
